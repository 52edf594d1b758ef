// Package mirror keeps local copies of a Kafka table's partitions.
package mirror

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/state/store"
)

// Mirror holds some partitions of one table. Only Table and Unread may be called concurrently.
type Mirror struct {
	Topic *kafka.Topic

	cluster    *kafka.Cluster
	dir        string
	cacheBytes int
	tables     []atomic.Pointer[store.Table]
	unread     atomic.Int64
	// standby are the partitions that only KeepWarm reads.
	standby []int32
}

// New returns a mirror that holds no partition yet. Its files go in a folder of dir, and all the partitions
// together cache about cacheBytes.
func New(cluster *kafka.Cluster, topic *kafka.Topic, dir string, cacheBytes int) *Mirror {
	return &Mirror{
		Topic: topic, cluster: cluster, dir: filepath.Join(dir, topic.Name), cacheBytes: cacheBytes,
		tables: make([]atomic.Pointer[store.Table], topic.Partitions),
	}
}

// Table returns a partition that is held, or nil.
func (m *Mirror) Table(partition int32) *store.Table {
	if int(partition) >= len(m.tables) {
		return nil
	}
	return m.tables[partition].Load()
}

// Unread returns how many offsets a running [Mirror.Restore] has still to read.
func (m *Mirror) Unread() int64 { return m.unread.Load() }

// OnDisk returns the partitions that have files from an earlier run.
func (m *Mirror) OnDisk() []int32 {
	return slices.DeleteFunc(m.Topic.All(), func(p int32) bool {
		_, err := os.Stat(m.path(p))
		return err != nil
	})
}

func (m *Mirror) path(partition int32) string {
	return filepath.Join(m.dir, strconv.Itoa(int(partition)))
}

// Restore makes the mirror hold exactly these partitions, with all that was committed to them before the call
// and nothing that was not.
func (m *Mirror) Restore(ctx context.Context, partitions []int32) error {
	began := time.Now()
	spans, err := m.cluster.Spans(ctx, m.Topic.Name)
	if err != nil {
		return err
	}
	err = m.each(func(p int32) error {
		if slices.Contains(m.standby, p) {
			return nil
		} else if !slices.Contains(partitions, p) {
			return m.close(p)
		}
		return m.open(p, spans[p])
	})
	if err != nil {
		return err
	}
	m.narrow(spans)
	defer m.unread.Store(0)
	for _, span := range spans {
		m.unread.Add(span.To - span.From)
	}
	return m.cluster.LendChunks(ctx, m.Topic.Name, spans, func(p int32, records []*kgo.Record, next int64) error {
		was, _ := m.Table(p).Position()
		m.unread.Add(max(was, spans[p].From) - next)
		return m.load(p, records, next, began)
	})
}

// Follow applies new records to the held partitions until ctx ends or reading fails.
func (m *Mirror) Follow(ctx context.Context) error {
	return m.Tap(ctx, func(_ int32, _ []*kgo.Record, load func() error) error { return load() })
}

// Tap is [Mirror.Follow] that hands new records to around, which calls load to put them in the table.
func (m *Mirror) Tap(ctx context.Context, around func(partition int32, records []*kgo.Record, load func() error) error) error {
	spans, err := m.cluster.Spans(ctx, m.Topic.Name)
	if err != nil {
		return err
	}
	m.narrow(spans)
	for p, span := range spans {
		spans[p] = kafka.Span{From: span.From, To: kafka.Forever}
	}
	return m.cluster.ReadChunks(ctx, m.Topic.Name, spans, func(p int32, records []*kgo.Record, next int64) error {
		return around(p, records, func() error { return m.load(p, records, next, time.Now()) })
	})
}

// narrow cuts spans down to what the held partitions have not read.
func (m *Mirror) narrow(spans map[int32]kafka.Span) {
	for p, span := range spans {
		if t := m.Table(p); t == nil || slices.Contains(m.standby, p) {
			delete(spans, p)
		} else {
			next, _ := t.Position()
			spans[p] = span.Since(next)
		}
	}
}

func (m *Mirror) load(p int32, records []*kgo.Record, next int64, since time.Time) error {
	t := m.Table(p)
	for _, r := range records {
		t.Load(r.Key, r.Value)
	}
	if err := t.Loaded(next, since); err != nil {
		return err
	}
	return scrub(t)
}

func (m *Mirror) open(p int32, span kafka.Span) (err error) {
	options := store.Options{Dir: m.path(p), TopicID: m.Topic.ID, CacheBytes: m.evenShare()}
	t := m.Table(p)
	if t == nil {
		if t, err = store.Open(options); err != nil {
			return err
		}
	}
	t.Rollback()
	t.ResizeCache(options.CacheBytes)
	if !m.usable(t, span) {
		m.tables[p].Store(nil)
		if err := t.Destroy(); err != nil {
			return err
		}
		if t, err = store.Open(options); err != nil {
			return err
		}
	}
	m.tables[p].Store(t)
	return scrub(t)
}

// usable reports whether reading on from the table's position gives the table that Kafka has.
func (m *Mirror) usable(t *store.Table, span kafka.Span) bool {
	next, current := t.Position()
	const marker = 1 // ends the transaction of the table's last write
	mayMissDeletes := span.To > next+marker && time.Since(current) > m.Topic.KeepsTombstones()/2
	return t.Err() == nil && (next == 0 || next >= span.From && next <= span.To && !mayMissDeletes)
}

func (m *Mirror) close(p int32) error {
	if t := m.tables[p].Swap(nil); t != nil {
		if err := t.Close(); err != nil {
			return fmt.Errorf("save %s/%d: %w", m.Topic.Name, p, err)
		}
	}
	return nil
}

func (m *Mirror) each(do func(partition int32) error) error {
	var group errgroup.Group
	group.SetLimit(8) // they mostly wait for the disk
	for _, p := range m.Topic.All() {
		group.Go(func() error { return do(p) })
	}
	return group.Wait()
}

// Close saves and closes every partition.
func (m *Mirror) Close() error { return m.each(m.close) }

// Discard closes every partition without saving it, and removes the files.
func (m *Mirror) Discard() error {
	err := m.each(func(p int32) error {
		if t := m.tables[p].Swap(nil); t != nil {
			return t.Destroy()
		}
		return nil
	})
	return errors.Join(err, os.RemoveAll(m.dir))
}
