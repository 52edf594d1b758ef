package replay

import (
	"regexp"

	"github.com/orderly/orderly/internal/topology"
)

// Kind says what a replay does to a destination.
type Kind string

// The kinds of destination. Those of SQL are the values of --sql-mode.
const (
	Topic     Kind = "topic"
	Compacted Kind = "compacted_topic"
	Latest    Kind = "latest"
	Columns   Kind = "columns"
	Events    Kind = "events"
	Statement Kind = "statement"
	// Calls is HTTP, or a sink of the user's own.
	Calls Kind = "calls"
)

var sqlMode = regexp.MustCompile(`^(?:postgres|mysql|sqlite).* mode=(latest|columns|events|statement)(?: table=.*)?$`)

func kindOfSink(applier *topology.Applier) Kind {
	if found := sqlMode.FindStringSubmatch(applier.Sink); found != nil {
		return Kind(found[1])
	}
	return Calls
}

// Repeats reports whether each event of a replay is a new effect. Any other destination keeps a state, which a replay
// restores.
func (k Kind) Repeats() bool { return k == Topic || k == Statement || k == Calls }

// ByOrder reports whether an order's events must be written at once, since the destination would be wrong in between.
func (k Kind) ByOrder() bool { return k == Compacted || k == Columns || k == Events }
