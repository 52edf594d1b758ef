package work

import (
	"context"
	"errors"
	"fmt"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/receipts"
)

// Seek moves a team of stopped workers to a point of source. Going forward gives up the jobs before the point, and
// going back runs those after it again, with their keys.
//
// Moving only the share group's offsets skips nothing, since the sweep cannot tell that from a loss.
func (t Team) Seek(ctx context.Context, source string, to Point) error {
	if err := errors.Join(t.Validate(), to.Validate()); err != nil {
		return err
	} else if to == "" {
		return errors.New("--to is required")
	}
	records, err := catalog.Dial(ctx, t.Config, t.Pipeline())
	if err != nil {
		return err
	}
	cluster := records.Cluster
	defer cluster.Close()
	topic, err := cluster.Describe(ctx, source)
	if err != nil {
		return fmt.Errorf("--source: %w", err)
	}
	f, err := t.recordedSubscription(records.Settings, topic)
	if err != nil {
		return err
	} else if f == nil {
		return fmt.Errorf("no worker of group %s has read %s; give the first one --start", t.Group, source)
	}
	if err := cluster.RequireStopped(ctx, t.Group); err != nil {
		return err
	}
	log := receipts.New(cluster, t.receiptsTopic())
	was, err := locate(ctx, cluster, t.Group, source)
	if err = errors.Join(err, log.Refresh(ctx)); err != nil {
		return err
	}
	offsets, err := catalog.Point(to).Resolve(ctx, cluster, topic)
	if err != nil {
		return err
	}
	// Or the next --start could undo the move.
	if err := t.recordUse(ctx, records.Settings); err != nil {
		return err
	}
	if err := moveGroup(ctx, cluster, t.Group, topic, offsets); err != nil {
		return err
	}
	next := newBaseline(topic, offsets)
	for p, offset := range offsets {
		if offset < was.passed[p] {
			// What the sweep has yet to find before the point is still owed.
			next.Excused[p] = f.settled(log, p).Missing(0, offset).Missing(0, offset)
		}
	}
	_, err = kafka.Update(ctx, records.Settings, t.baselineKey(source), func(*baseline) (*baseline, error) { return next, nil })
	return err
}

// Point is a place in a topic, in the words of --start: oldest, newest, group:GROUP or time:TIME.
type Point string

// Validate reports a point that cannot be read.
func (p Point) Validate() error { return catalog.Point(p).Validate() }
