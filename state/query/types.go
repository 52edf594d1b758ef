package query

import (
	"context"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/kafka"
)

// filtered says what an applier that has had --types has made of an order's last release, which it has committed.
// The table keeps no types, so this reads the source record.
func (db *DB) filtered(ctx context.Context, s *snapshot, a *reader, o *stored) Delivery {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	at, state := s.origin(o), Unknown
	span := map[int32]kafka.Span{at.Partition: {From: at.Offset, To: at.Offset + 1}}
	_ = db.cluster.Read(ctx, at.Topic, span, func(r *codecs.Record) error { // a record that cannot be read is no evidence
		kind, err := s.identify.parser.ReadType(r)
		switch leaves, delivers := a.applier.Filtering(kind, time.UnixMilli(o.state.ReleasedAt)); {
		case err != nil || leaves && delivers:
		case leaves:
			state = LeftOut
		default:
			state = a.delivered
		}
		return nil
	})
	return state
}
