package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/store"
)

// outcome is what became of the events, as read back from the broker.
type outcome struct {
	released            []release
	held, quarantined   []finding
	duplicates, skipped int
}

type release struct {
	// after is the index of the last event that had to arrive before this one could go.
	after   int
	payload []byte
}

type finding struct {
	index int
	text  string
}

func indexOf(r *codecs.Record) int {
	index, _ := strconv.Atoi(string(r.Header(indexHeader))) // produce wrote it
	return index
}

func (c *Command) collect(ctx context.Context, cluster *kafka.Cluster, duplicates, skipped int) (*outcome, error) {
	o := &outcome{duplicates: duplicates, skipped: skipped}
	records, err := topology.Open(ctx, cluster, c.Name)
	if err != nil {
		return nil, err
	}
	err = records.ReadQuarantine(ctx, func(q *formats.Quarantined) error {
		if q.Repair == "" {
			o.quarantined = append(o.quarantined, finding{indexOf(&q.Record), fmt.Sprintf("quarantined (%s): %s", q.Reason, q.Message)})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, group := range []string{topology.SequenceGroup(c.Name), topology.ApplyGroup(c.Name, "main")} {
		if err := o.findWaiting(ctx, cluster, group); err != nil {
			return nil, err
		}
	}
	undelivered := map[int]bool{}
	for _, list := range [][]finding{o.held, o.quarantined} {
		slices.SortFunc(list, func(a, b finding) int { return cmp.Compare(a.index, b.index) })
		for _, f := range list {
			undelivered[f.index] = true
		}
	}
	topic := outputTopic
	if c.Sink.URL != "" {
		topic = topology.SequencedTopic(c.Name)
	}
	latest := map[string]int{}
	var key []byte
	err = cluster.ReadAll(ctx, topic, func(r *codecs.Record) error {
		if index := indexOf(r); !undelivered[index] {
			key = orderkey.Of(key[:0], r)
			after := max(latest[string(key)], index)
			latest[string(key)] = after
			payload, err := c.shown(r)
			if err != nil {
				return err
			}
			o.released = append(o.released, release{after, payload})
		}
		return nil
	})
	// This keeps each order's own sequence, and merges the partitions the same way on every run.
	slices.SortStableFunc(o.released, func(a, b release) int { return cmp.Compare(a.after, b.after) })
	return o, err
}

func (o *outcome) findWaiting(ctx context.Context, cluster *kafka.Cluster, group string) error {
	why := map[formats.QueueKind]string{formats.Held: "an earlier version is missing", formats.Blocked: "an earlier event of the order was refused"}
	return mirror.Whole(ctx, cluster, catalog.TableTopic(group), func(tables []*store.Table) (err error) {
		for _, t := range tables {
			for kind, because := range why {
				err = errors.Join(err, mirror.Entries(t, kind, nil, func(_ uint64, entry formats.Entry) bool {
					var e codecs.Event
					e.Read(&entry.Record)
					o.held = append(o.held, finding{indexOf(&entry.Record), fmt.Sprintf("held: version %s of order %q, because %s", e.Version, e.Order, because)})
					return true
				}))
			}
		}
		return err
	})
}
