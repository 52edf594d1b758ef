package sequencer

import (
	"fmt"
	"strconv"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/order"
)

// command carries out a [topology.SkipCommand] or a [topology.Lowered].
func (s *Sequencer) command(c *pipeline.Context) error {
	if lowered, ok := topology.DecodeLowered(c.Record().Value); ok {
		s.lower(c, lowered)
		return nil
	}
	var state order.State
	load(c, &state)
	if next, ok := topology.DecodeSkipCommand(c.Record().Value); !ok {
		ignore(c, "unknown command "+strconv.Quote(string(c.Record().Value)))
	} else if state.Held == 0 || next <= s.Rules.Next(&state) || c.Blocked() {
		ignore(c, fmt.Sprintf("the order does not wait for a version below %d, or is parked", next))
	} else {
		s.skip(c, &state, min(next, c.Held().Lowest()), "by an operator")
	}
	return nil
}

func (s *Sequencer) lower(c *pipeline.Context, l topology.Lowered) {
	var state order.State
	load(c, &state)
	if !s.Rules.Lower(&state, []byte(l.From), []byte(l.To), l.Era) {
		ignore(c, fmt.Sprintf("the order is at version %.80q, and not %.80s", string(state.Version), l.From))
		return
	}
	save(c, &state)
	l.Era = state.Era
	c.NoteWith(fmt.Sprintf("lowered the version from %.80s to %.80s", l.From, l.To), l.Encode())
}

func ignore(c *pipeline.Context, why string) {
	c.NoteWith("ignored: "+why, []byte(formats.IgnoredValue))
}
