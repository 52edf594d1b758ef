package work_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/testenv"
	"github.com/orderly/orderly/test/worktest"
)

const lock = 2 * time.Second

type rig struct {
	*testenv.Cluster
	t      *testing.T
	config work.Config

	mu       sync.Mutex
	attempts []work.Attempt
}

// newRig has one partition and short locks. Every other setting of the broker is its default.
func newRig(t *testing.T) *rig {
	t.Parallel()
	c := testenv.Kafka(t)
	if !c.Real {
		c = testenv.Embedded(t, kfake.BrokerConfigs(worktest.ShortLocks(lock)))
	}
	r := &rig{Cluster: c, t: t}
	name := c.Name("work")
	r.config = work.Config{Backoff: 10 * time.Millisecond, MaxBackoff: 100 * time.Millisecond, KeyFields: []string{"id"}}
	r.config.Config, r.config.Name, r.config.Group, r.config.Source = c.Conn, name, name+"-g", name+".jobs"
	r.config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	r.config.OnAttempt = func(a work.Attempt) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.attempts = append(r.attempts, a)
	}
	c.CreateTopic(r.config.Source, 1, nil)
	worktest.SetGroup(t, c, r.config.Group, "share.record.lock.duration.ms", fmt.Sprint(lock.Milliseconds()))
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) record(id string) *kgo.Record {
	return &kgo.Record{Topic: r.config.Source, Key: []byte(id), Value: fmt.Appendf(nil, `{"id":%q,"schema_version":7}`, id)}
}

func (r *rig) send(ids ...string) {
	var records []*kgo.Record
	for _, id := range ids {
		records = append(records, r.record(id))
	}
	r.Produce(records...)
}

func (r *rig) transact(id string, end kgo.TransactionEndTry) {
	producer, err := r.Conn.Franz(kgo.TransactionalID(r.config.Name + id))
	must(r.t, err)
	defer producer.Close()
	must(r.t, producer.BeginTransaction())
	must(r.t, producer.ProduceSync(r.t.Context(), r.record(id)).FirstErr())
	must(r.t, producer.EndTransaction(r.t.Context(), end))
}

func numbered(prefix string, n int) (ids []string) {
	for i := range n {
		ids = append(ids, fmt.Sprint(prefix, i))
	}
	return ids
}

// start runs a worker until stop is called or the test ends.
func (r *rig) start(handler work.Handler) (stop func()) {
	config := r.config
	config.Handler = handler
	w, err := config.Open(r.t.Context())
	must(r.t, err)
	return r.run(w.Run)
}

func (r *rig) run(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error)
	go func() { result <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil {
			r.t.Error(err)
		}
	})
	r.t.Cleanup(stop)
	return stop
}

// count returns the attempts with an outcome, for one id or with an empty one for all.
func (r *rig) count(id, outcome string) (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, a := range r.attempts {
		if a.Outcome == outcome && (id == "" || a.Key == r.config.Group+":"+id) {
			n++
		}
	}
	return n
}

func (r *rig) await(id, outcome string, n int) {
	r.t.Helper()
	testenv.Eventually(r.t, fmt.Sprintf("%d attempts of %q that are %s", n, id, outcome), func() bool { return r.count(id, outcome) >= n })
}

func (r *rig) quarantine() (entries []*formats.Quarantined) {
	var reader formats.QuarantineReader
	for _, record := range r.Read(catalog.QuarantineTopic(r.config.Name)) {
		entry, err := reader.Read(new(formats.FromKafka(record)))
		must(r.t, err)
		if entry != nil {
			entries = append(entries, entry)
		}
	}
	return entries
}

func (r *rig) awaitQuarantine(n int) (entries []*formats.Quarantined) {
	r.t.Helper()
	testenv.Eventually(r.t, "the quarantine", func() bool {
		entries = r.quarantine()
		return len(entries) >= n
	})
	return entries
}

// settle waits until the broker has nothing left to deliver.
func (r *rig) settle() {
	r.t.Helper()
	worktest.Settle(r.t, r.Cluster, r.config.Team, r.config.Source)
}

func succeed(context.Context, *work.Job) error { return nil }
