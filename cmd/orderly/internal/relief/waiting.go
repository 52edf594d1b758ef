package relief

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/store"
)

// waiting is the source records that the pipeline has read and not delivered.
type waiting struct {
	records *topology.Catalog
	source  *topology.Source
	// offsets are by partition of the source.
	offsets map[int32]map[int64]struct{}
	// held counts those that wait for a missing version.
	held int
	// parkers are the ids of the quarantine entries that park an order.
	parkers map[string]bool
}

func newWaiting(records *topology.Catalog, source *topology.Source) *waiting {
	return &waiting{records: records, source: source, offsets: map[int32]map[int64]struct{}{}, parkers: map[string]bool{}}
}

// originOf returns where a record stands in the source. It reports false for one from before the start, which the
// old group has had.
func originOf(source *topology.Source, r *codecs.Record) (codecs.Position, bool) {
	at := r.Position
	if r.Topic != source.Topic {
		var err error
		if at, err = formats.ParseOrigin(formats.OriginOf(r)); err != nil {
			return at, false
		}
	}
	return at, at.Topic == source.Topic && source.Seed(&at) == ""
}

func (w *waiting) add(r *codecs.Record) bool {
	at, counts := originOf(w.source, r)
	if !counts {
		return false
	}
	if w.offsets[at.Partition] == nil {
		w.offsets[at.Partition] = map[int64]struct{}{}
	}
	w.offsets[at.Partition][at.Offset] = struct{}{}
	return true
}

func (w *waiting) count() (n int) {
	for _, offsets := range w.offsets {
		n += len(offsets)
	}
	return n
}

func (w *waiting) refusal(why string) error {
	return fmt.Errorf("%d events wait, and the old group would never see them: %s; `orderly orders --stuck` lists their orders. %s",
		w.count()+len(w.parkers), why, orRepeat)
}

// addTable adds the records in a stage's queues.
func (w *waiting) addTable(ctx context.Context, group string) error {
	return mirror.Whole(ctx, w.records.Cluster, catalog.TableTopic(group), func(tables []*store.Table) (err error) {
		for _, t := range tables {
			for kind := range formats.QueueKinds {
				err = errors.Join(err, mirror.Entries(t, kind, nil, func(_ uint64, entry formats.Entry) bool {
					if w.add(&entry.Record) && kind == formats.Held {
						w.held++
					}
					return true
				}))
			}
			err = errors.Join(err, mirror.Queues(t, formats.Blocked, func(_ []byte, head formats.Queue) error {
				if head.ParkedBy != "" {
					w.parkers[head.ParkedBy] = true
				}
				return nil
			}))
		}
		return err
	})
}

// addBacklog adds what a stopped stage has not read of its input.
func (w *waiting) addBacklog(ctx context.Context, hop kafka.Hop) error {
	cluster := w.records.Cluster
	spans, err := backlog(ctx, cluster, hop)
	if err != nil {
		return err
	}
	return cluster.Read(ctx, hop.Topic, spans, func(r *codecs.Record) error {
		w.add(r)
		return nil
	})
}

// backlog returns what a stage has yet to commit of its input.
func backlog(ctx context.Context, cluster *kafka.Cluster, hop kafka.Hop) (map[int32]kafka.Span, error) {
	topic, err := cluster.Describe(ctx, hop.Topic)
	if err != nil {
		return nil, err
	}
	committed, errCommitted := cluster.CommittedIn(ctx, hop.Group, topic)
	spans, err := cluster.SpansSince(ctx, topic.Name, committed)
	return spans, errors.Join(err, errCommitted)
}

// addParkers adds the quarantined events that park an order, since its later events must not overtake them.
func (w *waiting) addParkers(ctx context.Context) error {
	if len(w.parkers) == 0 {
		return nil
	}
	return w.records.ReadQuarantine(ctx, func(q *formats.Quarantined) error {
		if q.Repair == "" && w.parkers[q.ID] {
			w.add(&q.Record)
		}
		return nil
	})
}

// rewind returns offsets that go back to each partition's oldest waiting record.
func (w *waiting) rewind(reached map[int32]int64) map[int32]int64 {
	from := maps.Clone(reached)
	for partition, offsets := range w.offsets {
		for offset := range offsets {
			from[partition] = min(from[partition], offset)
		}
	}
	return from
}

// repeats counts the source records between two points that do not wait.
func (w *waiting) repeats(ctx context.Context, cluster *kafka.Cluster, source string, from, to map[int32]int64) (repeats int64, err error) {
	spans := map[int32]kafka.Span{}
	for partition := range to {
		spans[partition] = kafka.Span{From: from[partition], To: to[partition]}
	}
	err = cluster.LendChunks(ctx, source, spans, func(partition int32, records []*kgo.Record, _ int64) error {
		for _, r := range records {
			if _, waits := w.offsets[partition][r.Offset]; !waits {
				repeats++
			}
		}
		return nil
	})
	return repeats, err
}
