package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/store"
)

// readQueues notes the records that wait in a stage's table.
//
// The table's end can fall inside a transaction, between a record leaving one queue and entering another.
// That transaction has ended once its first part is read, so a second round that takes no deletions finds the rest.
func (p *pass) readQueues(ctx context.Context, group string) error {
	topic := catalog.TableTopic(group)
	p.step("reading %s", topic)
	tables := map[int32]*store.Table{}
	defer func() {
		for _, t := range tables {
			_ = t.Destroy() // the whole directory goes anyway
		}
	}()
	prefixes := [][]byte{formats.Held.AllEntries(), formats.Blocked.AllEntries(), formats.Deferred.AllEntries(), formats.Blocked.AppendQueueKey(nil, nil)}
	var read map[int32]kafka.Span
	for _, deletions := range []bool{true, false} {
		spans, err := p.spans(ctx, topic)
		if err != nil {
			return err
		}
		for partition, span := range read {
			spans[partition] = kafka.Span{From: span.To, To: spans[partition].To}
		}
		changed := map[int32]bool{}
		err = p.cluster.LendChunks(ctx, topic, spans, func(partition int32, records []*kgo.Record, next int64) (err error) {
			t := tables[partition]
			for _, r := range records {
				wanted := slices.ContainsFunc(prefixes, func(prefix []byte) bool { return bytes.HasPrefix(r.Key, prefix) })
				if !wanted || r.Value == nil && !deletions {
					continue
				}
				if t == nil {
					if t, err = store.Open(store.Options{Dir: filepath.Join(p.dir, topic, fmt.Sprint(partition)), CacheBytes: 1 << 20}); err != nil {
						return err
					}
					tables[partition] = t
				}
				t.Load(r.Key, r.Value)
				changed[partition] = true
			}
			if t == nil {
				return nil
			}
			return t.Loaded(next, time.Now())
		})
		if err != nil {
			return err
		}
		for partition := range changed {
			if err := p.readEntries(tables[partition]); err != nil {
				return err
			}
		}
		read = spans
	}
	return nil
}

func (p *pass) readEntries(t *store.Table) (err error) {
	read := func(queueKind formats.QueueKind, prefix []byte, fate kind) error {
		return mirror.Entries(t, queueKind, prefix, func(_ uint64, entry formats.Entry) bool {
			p.saw(&entry.Record, fate)
			return true
		})
	}
	for queueKind, fate := range [formats.QueueKinds]kind{formats.Held: held, formats.Blocked: parked, formats.Deferred: deferred} {
		err = errors.Join(err, read(formats.QueueKind(queueKind), nil, fate))
	}
	// These fates take precedence over parked.
	return errors.Join(err, mirror.Queues(t, formats.Blocked, func(key []byte, head formats.Queue) error {
		switch prefix := formats.Blocked.AppendEntryPrefix(nil, key); {
		case head.ParkedBy != "":
		case head.Reason == reasons.LowPriority || head.Reason == reasons.Coalescing:
			return read(formats.Blocked, prefix, deferred)
		case head.Reason == pipeline.ReasonResuming:
			return read(formats.Blocked, prefix, resuming)
		}
		return nil
	}))
}
