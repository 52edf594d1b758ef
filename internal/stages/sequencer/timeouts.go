package sequencer

import (
	"cmp"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/order"
)

// shorter returns the lesser of two timeouts that are on.
func shorter(a, b time.Duration) time.Duration { return min(cmp.Or(a, b), cmp.Or(b, a)) }

func (s *Sequencer) schedule(stream *pipeline.Stream) {
	if wait := shorter(s.FirstWait, s.GapTimeout); wait > 0 {
		stream.Wake, stream.WakeAfter = s.timeOut, wait
	}
	if life := shorter(s.ExpireIdle, s.ExpireFinished); life > 0 {
		stream.Sweep = pipeline.Sweep{Every: min(max(life/4, 100*time.Millisecond), time.Hour), Match: s.expired, Handle: s.expire}
	}
}

// timeOut skips a gap that has stood long enough.
func (s *Sequencer) timeOut(c *pipeline.Context) error {
	var state order.State
	load(c, &state)
	wait := s.GapTimeout
	if len(state.Version) == 0 {
		wait = shorter(wait, s.FirstWait)
	}
	if wait == 0 {
		return nil
	}
	held := c.Held()
	lowest := held.Lowest()
	entry, _ := held.Get(lowest)
	if due := entry.Since.Add(wait); due.After(s.Horizon.Time()) {
		held.WakeAt(c.Now().Add(max(due.Sub(c.Now()), 0) + min(wait, horizonEvery)))
		return nil
	}
	s.skip(c, &state, lowest, fmt.Sprintf("after waiting %v", wait))
	held.WakeAt(c.Now()) // for the next gap, if there is one
	return nil
}

func (s *Sequencer) skip(c *pipeline.Context, state *order.State, next uint64, why string) {
	if from := s.Rules.Next(state); s.Rules.Skip(state, next) {
		c.NoteWith(fmt.Sprintf("skipped versions %d to %d %s", from, next-1, why), topology.Skipped{From: from, To: next - 1}.Encode())
		c.Count(CountSkips)
	}
	s.drain(c, state, !s.OneByOne)
	save(c, state)
}

func (s *Sequencer) expired(row []byte) bool {
	var state order.State
	if state.Decode(row) != nil || state.Held > 0 {
		return false
	}
	life := s.ExpireIdle
	if state.Final {
		life = shorter(life, s.ExpireFinished)
	}
	return life > 0 && time.UnixMilli(state.ReleasedAt).Add(life).Before(s.Horizon.Time())
}

func (s *Sequencer) expire(c *pipeline.Context) error {
	if row := c.Row(); row == nil || !s.expired(row) {
		return nil
	}
	var state order.State
	load(c, &state)
	s.Rules.Expire(&state)
	c.SetSideRow(nil, state.Append(nil)) // first, so that another partition's check always finds one of the two
	c.SetRow(nil)
	c.Count(CountExpired)
	return nil
}
