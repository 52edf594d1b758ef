package share

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/test/testenv"
)

// taker always has room, and notes what it is told.
type taker struct {
	mu       sync.Mutex
	records  []*Record
	finished []receipts.Span
	settled  [marker + 1]int
	lost     int
	failure  error
}

func (k *taker) locked(do func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	do()
}

func (*taker) Reserve() int  { return 100 }
func (*taker) Unreserve(int) {}
func (k *taker) Take(records []*Record, _ int) {
	k.locked(func() { k.records = append(k.records, records...) })
}
func (k *taker) Settled(ack Ack, n int) { k.locked(func() { k.settled[ack] += n }) }
func (k *taker) Lost(n int)             { k.locked(func() { k.lost += n }) }
func (k *taker) fail(err error)         { k.locked(func() { k.failure = err }) }
func (k *taker) Finished(_ int32, spans []receipts.Span) {
	k.locked(func() { k.finished = append(k.finished, spans...) })
}

// rig is a member of a share group on a topic of one partition, on an embedded broker.
type rig struct {
	*testenv.Cluster
	t      *testing.T
	taker  *taker
	member *Member
}

const topicName, groupName = "jobs", "workers"

func newRig(t *testing.T, opts ...kfake.Opt) *rig {
	t.Helper()
	configs := kfake.BrokerConfigs(map[string]string{"group.share.heartbeat.interval.ms": "50", "share.record.lock.sweep.interval.ms": "50"})
	r := &rig{Cluster: testenv.Embedded(t, append([]kfake.Opt{configs}, opts...)...), t: t, taker: new(taker)}
	r.CreateTopic(topicName, 1, nil)
	r.Fake.SetGroupConfigs(groupName, map[string]string{"share.auto.offset.reset": "earliest"})
	cluster, err := kafka.Dial(t.Context(), r.Conn)
	r.must(err)
	t.Cleanup(cluster.Close)
	topic, err := cluster.Describe(t.Context(), topicName)
	r.must(err)
	r.member, err = Join(cluster, groupName, topic, r.taker, slog.New(slog.DiscardHandler))
	r.must(err)
	t.Cleanup(r.member.client.Close)
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// run starts the member, and returns what stops it.
func (r *rig) run() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.member.Run(ctx, r.taker.fail) })
	stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(stop)
	return stop
}

func (r *rig) produce(n int) {
	r.t.Helper()
	for i := range n {
		r.Produce(&kgo.Record{Topic: topicName, Value: fmt.Append(nil, i)})
	}
}

// await waits for a condition on the taker.
func (r *rig) await(what string, cond func(k *taker) bool) {
	r.t.Helper()
	testenv.Eventually(r.t, what, func() (ok bool) {
		r.taker.locked(func() { ok = cond(r.taker) })
		return ok
	})
}

// take returns the next record that the member has acquired.
func (r *rig) take() (record *Record) {
	r.t.Helper()
	r.await("a record", func(k *taker) bool {
		if len(k.records) > 0 {
			record, k.records = k.records[0], k.records[1:]
		}
		return record != nil
	})
	return record
}

// finish accepts a record, and checks that the broker confirms it and that the member has not given up.
func (r *rig) finish(record *Record) {
	r.t.Helper()
	var before int
	r.taker.locked(func() { before = r.taker.settled[Accept] })
	record.Settle(Accept)
	r.await("the acceptance", func(k *taker) bool {
		r.must(k.failure)
		return k.settled[Accept] > before
	})
}

func faultOf(key kmsg.Key, whole bool, code *kerr.Error, count int) kfake.Fault {
	fault := kfake.Fault{Keys: []kmsg.Key{key}, TopLevel: whole, Err: code, Count: count}
	if !whole {
		fault.Topic = topicName
	}
	return fault
}

// fail answers the next request of a kind with an error, as a whole or for its partition.
func (r *rig) fail(key kmsg.Key, whole bool, code *kerr.Error) (await func()) {
	handle := r.Fake.Fault(faultOf(key, whole, code, 1))
	return func() {
		r.t.Helper()
		testenv.Eventually(r.t, "the injected error", func() bool { return handle.Hits() > 0 })
	}
}

// guard returns a context that ends when the record's lock is lost.
func (r *rig) guard(record *Record) context.Context {
	r.t.Helper()
	ctx, cancel := context.WithCancelCause(context.Background())
	if !record.Guard(cancel) {
		r.t.Fatal("the lock is lost already")
	}
	return ctx
}
