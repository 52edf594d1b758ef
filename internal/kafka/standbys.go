package kafka

import (
	"cmp"
	"maps"
	"slices"
)

// Copies are the lanes whose tables a member follows without owning them.
type Copies struct {
	Standby []int32 `json:",omitempty"`
	// Awaited are those among them that become its own once it has caught up, and has joined again to say so.
	Awaited []int32 `json:",omitempty"`
}

// share is one member's part of a plan.
type share struct {
	Planned int32
	Copies
}

// planLanes returns each lane's owner, and each member's copies. A lane that should move stays where its table is
// until the member that should have it has caught up.
func planLanes(preferences map[string]Preferences, lanes int) (owners []string, copies map[string]Copies) {
	p := planner{preferences: settleClaims(preferences), copies: map[string]Copies{}, load: map[string]int{}}
	p.ids = slices.Sorted(maps.Keys(preferences))
	p.owners = shareOut(p.preferences, lanes)
	for _, id := range p.owners {
		p.load[id]++
	}
	for lane := range int32(lanes) {
		p.postponeMove(lane)
	}
	p.placeStandbys()
	for id, c := range p.copies {
		slices.Sort(c.Standby)
		p.copies[id] = c
	}
	return p.owners, p.copies
}

// settleClaims takes from a member that froze the lanes that another has had since. It also puts last, to be given up
// first, the lanes that another member is best prepared for.
func settleClaims(preferences map[string]Preferences) map[string]Preferences {
	since, wanted := map[int32]int32{}, map[int32]int{}
	for _, w := range preferences {
		for _, lane := range w.Owned {
			since[lane] = max(since[lane], w.Since)
		}
		if w.Standbys > 0 && len(w.Owned) == 0 {
			for _, lane := range w.Cached {
				wanted[lane] = max(wanted[lane], 1)
			}
		}
		for _, lane := range w.Awaited {
			wanted[lane] = 2
		}
	}
	settled := map[string]Preferences{}
	for id, w := range preferences {
		w.Owned = slices.DeleteFunc(slices.Clone(w.Owned), func(lane int32) bool { return w.Standbys > 0 && w.Since < since[lane] })
		slices.SortStableFunc(w.Owned, func(a, b int32) int { return cmp.Compare(wanted[a], wanted[b]) })
		settled[id] = w
	}
	return settled
}

// warmth is how much of a lane's table a member has.
type warmth int

const (
	cold warmth = iota
	onDisk
	catchingUp
	warm
	owning
)

func (w *Preferences) warmth(lane int32) warmth {
	switch {
	case slices.Contains(w.Owned, lane):
		return owning
	case slices.Contains(w.Warm, lane):
		return warm
	case slices.Contains(w.Standby, lane):
		return catchingUp
	case slices.Contains(w.Cached, lane):
		return onDisk
	default:
		return cold
	}
}

type planner struct {
	preferences map[string]Preferences
	ids         []string
	owners      []string
	copies      map[string]Copies
	// load counts the lanes that each member owns.
	load map[string]int
}

func (p *planner) warmth(id string, lane int32) warmth {
	w := p.preferences[id]
	return w.warmth(lane)
}

// postponeMove gives a lane to the member that can run it soonest, if that is not the one that should have it.
func (p *planner) postponeMove(lane int32) {
	target := p.owners[lane]
	if p.preferences[target].Standbys == 0 || p.warmth(target, lane) >= warm {
		return
	}
	best := slices.MaxFunc(p.ids, func(a, b string) int {
		return cmp.Or(cmp.Compare(p.warmth(a, lane), p.warmth(b, lane)), cmp.Compare(p.load[b], p.load[a]))
	})
	if p.warmth(best, lane) <= max(p.warmth(target, lane), onDisk) {
		return
	}
	p.owners[lane] = best
	p.load[best]++
	p.load[target]--
	c := p.copies[target]
	p.copies[target] = Copies{Standby: append(c.Standby, lane), Awaited: append(c.Awaited, lane)}
}

// placeStandbys spreads the copies evenly, and moves as few as it can.
func (p *planner) placeStandbys() {
	wanted := 0
	var keepers, isolated []string
	for _, id := range p.ids {
		w := p.preferences[id]
		wanted = max(wanted, w.Standbys)
		if w.Standbys > 0 && len(w.Only) > 0 {
			isolated = append(isolated, id)
		} else if w.Standbys > 0 {
			keepers = append(keepers, id)
		}
	}
	if wanted == 0 {
		return
	}
	lanes := int32(len(p.owners))
	fair := (int(lanes)*wanted + len(keepers) - 1) / max(len(keepers), 1)
	placed, count := make([][]string, lanes), map[string]int{}
	// place gives a lane copies on those that fit, until enough have one.
	place := func(lane int32, candidates []string, have int, fits func(id string) bool) {
		free := slices.DeleteFunc(slices.Clone(candidates), func(id string) bool {
			return id == p.owners[lane] || slices.Contains(p.copies[id].Standby, lane) || !fits(id)
		})
		slices.SortStableFunc(free, func(a, b string) int { return cmp.Compare(count[a], count[b]) })
		for _, id := range free[:min(len(free), max(wanted-have, 0))] {
			c := p.copies[id]
			c.Standby = append(c.Standby, lane)
			p.copies[id], placed[lane] = c, append(placed[lane], id)
			count[id]++
		}
	}
	for _, least := range []warmth{warm, catchingUp, onDisk} {
		for lane := range lanes {
			place(lane, keepers, len(placed[lane]), func(id string) bool { return count[id] < fair && p.warmth(id, lane) >= least })
		}
	}
	for lane := range lanes {
		place(lane, keepers, len(placed[lane]), func(string) bool { return true })
		place(lane, isolated, len(placed[lane]), func(string) bool { return true })
	}
	// A copy that is moving stays in its old place too, until the new one is warm.
	for lane := range lanes {
		isWarm := func(id string) bool { return p.warmth(id, lane) >= warm }
		ready := len(slices.DeleteFunc(slices.Clone(placed[lane]), func(id string) bool { return !isWarm(id) }))
		place(lane, slices.Concat(keepers, isolated), ready, isWarm)
	}
}
