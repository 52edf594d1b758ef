package catalog

import (
	"context"
	"errors"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// ExpiredKey names the mark that repairs have expired, after which the audit cannot explain every old output.
const ExpiredKey = "quarantine/expired"

// expiry decides which repairs are no longer needed. The audit and a replay need one as long as its record can be read,
// in the source or in the input of the stage that quarantined it.
type expiry struct {
	catalog *Catalog
	before  time.Time
	// starts has each topic's oldest offsets, and nil for one that is deleted.
	starts map[string]map[int32]int64
}

func (e *expiry) due(ctx context.Context, r *formats.Record, repairedAt time.Time) (bool, error) {
	if !repairedAt.Before(e.before) {
		return false, nil
	}
	gone, err := e.gone(ctx, r.Position)
	if origin, errOrigin := formats.ParseOrigin(formats.OriginOf(r)); gone && errOrigin == nil {
		gone, err = e.gone(ctx, origin)
	}
	if !gone || err != nil {
		return false, err
	}
	return true, e.catalog.Settings.Mark(ctx, true, ExpiredKey)
}

func (e *expiry) gone(ctx context.Context, at formats.Position) (bool, error) {
	starts, known := e.starts[at.Topic]
	if !known {
		found, err := e.catalog.Cluster.Find(ctx, at.Topic)
		var offsets kafka.Offsets
		if len(found) > 0 {
			offsets, err = e.catalog.Cluster.Starts(ctx, at.Topic)
		}
		starts = offsets[at.Topic]
		if kafka.Denied(err) {
			starts = map[int32]int64{} // it may still have everything
		} else if err != nil {
			return false, err
		}
		e.starts[at.Topic] = starts
	}
	return starts == nil || at.Offset < starts[at.Partition], nil
}

// ExpireQuarantine deletes the entries that were repaired before a time, and whose records Kafka no longer has.
func (c *Catalog) ExpireQuarantine(ctx context.Context, before time.Time) error {
	var ledger Ledger
	err := c.ReadQuarantine(ctx, func(q *formats.Quarantined) error {
		ledger.Add(q)
		return nil
	})
	if err != nil {
		return err
	}
	e := expiry{c, before, map[string]map[int32]int64{}}
	_, err = c.PruneQuarantine(ctx, false, func(q *formats.Quarantined) (_ *formats.Quarantined, err error) {
		due := false
		switch repaired := ledger.Repaired(q.ID); {
		case closes(q):
			// A note goes in a later round than its entry, which would otherwise be open if the round were cut short.
			due = repaired.Action != "" && repaired.At.Before(before) && !ledger.hasEntry(q.ID)
		case q.Repair == "" && repaired.Action != "":
			due, err = e.due(ctx, &q.Record, repaired.At)
		}
		if due {
			return nil, err
		}
		return q, err
	})
	return err
}

// ExpireRepairs does the same for a stage's repair topic.
func (c *Catalog) ExpireRepairs(ctx context.Context, group string, before time.Time) error {
	e := expiry{c, before, map[string]map[int32]int64{}}
	_, err := c.PruneRepairs(ctx, group, false, func(r *formats.Repair, at time.Time) (bool, error) {
		if r.Action != formats.Replay {
			return at.Before(before), nil
		}
		return e.due(ctx, &r.Record, at)
	})
	if errors.Is(err, ErrUnread) {
		return nil // the next round does it
	}
	return err
}
