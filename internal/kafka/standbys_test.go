package kafka

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/IBM/sarama"
)

// crew is the members of a group, as they go from plan to plan.
type crew struct {
	t          *testing.T
	members    map[string]Preferences
	lanes      int
	generation int32
}

// rebalance makes a plan, and fails if a lane goes to a member without its table while another has that.
func (c *crew) rebalance() (awaited int) {
	c.generation++
	owners, copies := planLanes(c.members, c.lanes)
	next := map[string]Preferences{}
	for id, was := range c.members {
		now := Preferences{Standbys: was.Standbys, Copies: copies[id], Since: c.generation}
		for lane := range int32(c.lanes) {
			owns, follows := owners[lane] == id, slices.Contains(now.Standby, lane)
			if owns && follows {
				c.t.Fatalf("%s both owns and follows lane %d", id, lane)
			} else if owns {
				now.Owned = append(now.Owned, lane)
			} else if follows && was.warmth(lane) >= warm {
				now.Warm = append(now.Warm, lane)
			}
			if owns && was.warmth(lane) < warm && c.holders(lane) > 0 {
				c.t.Fatalf("lane %d went cold to %s, of %+v", lane, id, c.members)
			}
		}
		next[id], awaited = now, awaited+len(now.Awaited)
	}
	before := c.members
	for lane := range int32(c.lanes) {
		c.members = before
		had := c.holders(lane)
		c.members = next
		if has := c.holders(lane); has < min(had, 1+next[owners[lane]].Standbys) {
			c.t.Fatalf("lane %d had %d warm copies, and has %d: %+v became %+v", lane, had, has, before, next)
		}
	}
	return awaited
}

func (c *crew) holders(lane int32) (n int) {
	for _, w := range c.members {
		if w.warmth(lane) >= warm {
			n++
		}
	}
	return n
}

func (c *crew) catchUp() {
	for id, w := range c.members {
		w.Warm = w.Standby
		c.members[id] = w
	}
}

func TestALaneMovesOnlyToAWarmCopyAndTheGroupSettlesEvenly(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, lanes := range []int{1, 5, 24} {
		for standbys := 1; standbys <= 2; standbys++ {
			c := &crew{t: t, lanes: lanes, members: map[string]Preferences{"0": {Standbys: standbys}}}
			for range 150 {
				id := fmt.Sprint(random.IntN(7))
				if _, present := c.members[id]; !present {
					c.members[id] = Preferences{Standbys: standbys}
				} else if len(c.members) > 1 {
					delete(c.members, id)
				}
				awaited := c.rebalance()
				if random.IntN(3) == 0 {
					continue // the next change comes before anything is warm
				}
				for round := 0; awaited > 0; round++ {
					if round == 3 {
						t.Fatalf("no end of moves: %+v", c.members)
					}
					c.catchUp()
					awaited = c.rebalance()
				}
				c.catchUp()
				for id, w := range c.members {
					if n := len(w.Owned); n < lanes/len(c.members) || n > lanes/len(c.members)+1 {
						t.Fatalf("%s has %d lanes of %d, among %v", id, n, lanes, slices.Collect(maps.Keys(c.members)))
					}
				}
				for lane := range int32(lanes) {
					if c.holders(lane) < min(1+standbys, len(c.members)) {
						t.Fatalf("lane %d lacks copies: %+v", lane, c.members)
					}
				}
			}
		}
	}
}

// An earlier release reads and writes an assignment's data as a bare number.
func TestOnlyAMemberWithStandbysIsToldOfCopies(t *testing.T) {
	leader := new(assignor)
	plan, err := leader.Plan(map[string]sarama.ConsumerGroupMemberMetadata{
		"old": {UserData: []byte(`{"Owned":[0],"Cached":null,"Only":null}`)},
		"new": {UserData: []byte(`{"Owned":[1],"Standbys":1}`)},
	}, map[string][]int32{"t": {0, 1}})
	if err != nil {
		t.Fatal(err)
	}
	for id, want := range map[string]string{"old": "2 2 [0] []", "new": `{"Planned":2,"Standby":[0]} 2 [1] [0]`} {
		data, err := leader.AssignmentData(id, nil, 1)
		var member assignor
		member.OnAssignment(&sarama.ConsumerGroupMemberAssignment{Topics: plan[id], UserData: data}, 1)
		got := fmt.Sprintf("%s %d %v %v", data, member.planned, member.preferences.Owned, member.preferences.Standby)
		if err != nil || got != want {
			t.Errorf("%s is told %s, want %s: %v", id, got, want, err)
		}
	}
}

func TestStandbyPlans(t *testing.T) {
	both := []int32{0, 1}
	for want, preferences := range map[string]map[string]Preferences{
		// A member without the flag, as of an earlier release, gets its lanes at once and keeps no copy.
		"[a b] map[a:{[1] []}]": {"a": {Standbys: 1, Owned: both}, "b": {}},
		// A member that froze does not get its lanes back before it has caught up.
		"[b b] map[a:{[0 1] [1]}]": {"a": {Standbys: 1, Owned: both, Since: 1}, "b": {Standbys: 1, Owned: both, Since: 2}},
		// A member that restarts waits for what its disk has.
		"[a a] map[b:{[0 1] [0]}]": {"a": {Standbys: 1, Owned: both}, "b": {Standbys: 1, Cached: []int32{0}}},
	} {
		if got := fmt.Sprint(planLanes(preferences, 2)); got != want {
			t.Errorf("%+v gave %s, want %s", preferences, got, want)
		}
	}
}
