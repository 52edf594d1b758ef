package run

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
)

// outcome is what became of the events, as read back from the broker.
type outcome struct {
	released          []release
	held, quarantined []finding
	duplicates        int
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

func (c *Command) collect(ctx context.Context, cluster *kafka.Cluster, dir string, duplicates int) (*outcome, error) {
	o := &outcome{duplicates: duplicates}
	records := &catalog.Catalog{Name: c.Name, Cluster: cluster}
	err := records.ReadQuarantine(ctx, func(q *codecs.Quarantined) error {
		if q.Repair == "" {
			o.quarantined = append(o.quarantined, finding{indexOf(&q.Record), fmt.Sprintf("quarantined (%s): %s", q.Reason, q.Message)})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, group := range []string{catalog.SequenceGroup(c.Name), catalog.ApplyGroup(c.Name, "main")} {
		if err := o.findWaiting(ctx, cluster, dir, group); err != nil {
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
		topic = catalog.SequencedTopic(c.Name)
	}
	latest := map[string]int{}
	var key []byte
	err = cluster.ReadAll(ctx, topic, func(r *codecs.Record) error {
		if index := indexOf(r); !undelivered[index] {
			key = codecs.OrderOf(key[:0], r)
			after := max(latest[string(key)], index)
			latest[string(key)] = after
			o.released = append(o.released, release{after, r.Value})
		}
		return nil
	})
	// This keeps each order's own sequence, and merges the partitions the same way on every run.
	slices.SortStableFunc(o.released, func(a, b release) int { return cmp.Compare(a.after, b.after) })
	return o, err
}

func (o *outcome) findWaiting(ctx context.Context, cluster *kafka.Cluster, dir, group string) error {
	topic, err := cluster.Describe(ctx, catalog.TableTopic(group))
	if err != nil {
		return err
	}
	// The stage has stopped, so its own copy of the table is free, and current.
	table := mirror.New(cluster, topic, catalog.InstanceDir(dir, group, 0), 16<<20)
	defer func() { _ = table.Discard() }() // the whole directory goes anyway
	if err := table.Hold(ctx, topic.All()); err != nil {
		return err
	}
	why := [codecs.Lines]string{codecs.Held: "an earlier version is missing", codecs.Blocked: "an earlier event of the order was refused"}
	for _, p := range topic.All() {
		for line := range codecs.Lines {
			err := mirror.Entries(table.Table(p), line, nil, func(_ uint64, entry codecs.Entry) bool {
				var e codecs.Event
				e.Read(&entry.Record)
				o.held = append(o.held, finding{indexOf(&entry.Record), fmt.Sprintf("held: version %s of order %q, because %s", e.Version, e.Order, why[line])})
				return true
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}
