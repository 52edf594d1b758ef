package ingest

import (
	"cmp"
	"log/slog"

	"github.com/orderly/orderly/state/order"
)

// WarnOfExpired logs that some orders may wait for a first version that the source no longer has. Call it at
// the start of a stage that has no timeout to end that wait. A nil logger is the default one.
func (s *Source) WarnOfExpired(logger *slog.Logger) {
	if s.recorded.Expired && s.Rules().Mode == order.Dense {
		cmp.Or(logger, slog.Default()).Warn("the source had lost records before the first start, so an order whose earlier events have all expired "+
			"is held for its first version; --first-wait DURATION lets it go on, and `orderly orders --stuck` lists it", "source", s.recorded.Original())
	}
}
