package sequence

import (
	"fmt"
	"strconv"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/order"
)

// SkipCommand returns the repair that gives up an order's missing versions below next. It stops at a held one.
func SkipCommand(next uint64) []byte { return fmt.Appendf(nil, "skip-to %d", next) }

// command carries out a [SkipCommand] or a [codecs.Lowered].
func (s *Sequencer) command(c *pipeline.Context) error {
	if lowered, ok := codecs.DecodeLowered(c.Record().Value); ok {
		s.lower(c, lowered)
		return nil
	}
	var next uint64
	var state order.State
	load(c, &state)
	if _, err := fmt.Sscanf(string(c.Record().Value), "skip-to %d", &next); err != nil {
		c.Note("ignored: unknown command " + strconv.Quote(string(c.Record().Value)))
	} else if state.Held == 0 || next <= s.Rules.Next(&state) || c.Blocked() {
		c.Note(fmt.Sprintf("ignored: the order does not wait for a version below %d, or is parked", next))
	} else {
		s.skip(c, &state, min(next, c.Held().Lowest()), "by an operator")
	}
	return nil
}

func (s *Sequencer) lower(c *pipeline.Context, l codecs.Lowered) {
	var state order.State
	load(c, &state)
	if !s.Rules.Lower(&state, []byte(l.From), []byte(l.To), l.Era) {
		c.Note(fmt.Sprintf("ignored: the order is at version %.80q, and not %.80s", string(state.Version), l.From))
		return
	}
	save(c, &state)
	l.Era = state.Era
	c.NoteWith(fmt.Sprintf("lowered the version from %.80s to %.80s", l.From, l.To), l.Encode())
}
