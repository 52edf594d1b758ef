package query

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/state/store"
)

// replica is the copy of one stage's table. Its methods belong to the refresh.
type replica struct {
	*mirror.Mirror
	stage    *catalog.Stage
	releases *releases
	// taking is held while new records go into the table and the index.
	taking sync.Mutex

	cancel context.CancelFunc // nil unless it follows
	ended  chan struct{}
	err    error // why it has ended
}

// follow applies new records in the background. With orders set, the table is the sequencer's.
func (r *replica) follow(ctx context.Context, orders bool, queues *queueIndexer) {
	ctx, r.cancel = context.WithCancel(ctx)
	r.ended = make(chan struct{})
	go func() {
		defer close(r.ended)
		r.err = r.Tap(ctx, func(p int32, records []*kgo.Record, load func() error) error {
			r.taking.Lock()
			defer r.taking.Unlock()
			if orders {
				r.releases.see(p, records)
			}
			if err := load(); err != nil {
				return err
			}
			return queues.readChanges(p, r.Table(p), records)
		})
	}()
}

func (r *replica) stop() {
	if r.cancel != nil {
		r.cancel()
		<-r.ended
		r.cancel = nil
	}
}

// await returns once a replica that follows has all that its topic has now.
func (r *replica) await(ctx context.Context, cluster *kafka.Cluster) error {
	spans, err := cluster.Spans(ctx, r.Topic.Name)
	if err != nil {
		return err
	}
	for p, span := range spans {
		for {
			select {
			case <-r.ended:
				if fault.Wait(r.err) > 0 {
					r.stop() // the schema registry gave no answer, so the next refresh follows anew
				}
				return fmt.Errorf("follow %s: %w", r.Topic.Name, r.err)
			default:
			}
			if r.Table(p) == nil || max(r.position(p), span.From) >= span.To {
				break
			}
			if err := wait.Sleep(ctx, 5*time.Millisecond); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *replica) position(p int32) (next int64) {
	r.taking.Lock()
	defer r.taking.Unlock()
	if t := r.Table(p); t != nil {
		next, _ = t.Position()
	}
	return next
}

// loaded is a replica with how far it was at a refresh.
type loaded struct {
	*replica
	next []int64
}

func (r *replica) loaded() *loaded {
	l := &loaded{replica: r}
	for _, p := range r.Topic.All() {
		l.next = append(l.next, r.position(p))
	}
	return l
}

// part returns a partition, unless it has been emptied since the refresh.
func (l *loaded) part(p int32) (*store.Table, error) {
	if t := l.Table(p); t != nil {
		if next, _ := t.Position(); next >= l.next[p] {
			return t, nil
		}
	}
	return nil, fmt.Errorf("%w: %s/%d is being read again", ErrNotReady, l.Topic.Name, p)
}

// home returns the partition of a Kafka key, by the placement that the stage has recorded.
func (r *replica) home(key []byte) int32 {
	if r.stage.Placement == "fnv" {
		return kafka.FNV.Partition(key, r.Topic.Partitions)
	}
	return kafka.Murmur2.Partition(key, r.Topic.Partitions)
}

func isRuntime(key []byte) bool { return bytes.HasPrefix(key, []byte(formats.RuntimePrefix)) }

// scanRows is [store.Table.Scan] without the runtime's own rows.
func scanRows(t *store.Table, prefix, from []byte, visit func(key, value []byte) bool) error {
	var met bool
	err := t.Scan(prefix, from, func(key, value []byte) bool {
		met = isRuntime(key)
		return !met && visit(key, value)
	})
	if err != nil || !met {
		return err
	}
	past := []byte(formats.RuntimePrefix)
	past[len(past)-1]++
	return t.Scan(prefix, past, visit)
}
