package work_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/testenv"
)

var errDown = errors.New("down")

func TestANewGroupRunsEarlierJobsAndNoAbortedOnes(t *testing.T) {
	r := newRig(t)
	r.transact("aborted", kgo.TryAbort)
	r.transact("committed", kgo.TryCommit)
	r.send(numbered("j", 3000)...)
	r.start(succeed)
	r.start(succeed)
	r.settle()
	if all, aborted := r.count("", "done"), r.count("aborted", "done"); all != 3001 || aborted != 0 {
		t.Errorf("%d jobs ran, %d of them aborted; want 3001 and 0", all, aborted)
	}
}

func TestStartSkipsThePastOnlyOnce(t *testing.T) {
	r := newRig(t)
	r.config.Start = "newest"
	r.send("past")
	r.start(succeed)()
	r.send("new")
	r.start(succeed)
	r.await("new", "done", 1)
	r.settle()
	if r.count("past", "done") != 0 {
		t.Error("a job from before --start ran")
	}
}

func TestRejectReplayAndDiscard(t *testing.T) {
	r := newRig(t)
	var cured atomic.Bool
	r.send("bad", "panic", "good")
	r.Produce(&kgo.Record{Topic: r.config.Source, Value: []byte(`{}`)})
	r.start(func(_ context.Context, j *work.Job) error {
		switch {
		case cured.Load() && len(j.Headers) > 0:
			t.Errorf("the replay has the headers %v", j.Headers)
		case cured.Load():
		case string(j.Key) == "bad":
			return fault.Permanent("declined", errDown)
		case string(j.Key) == "panic":
			panic("oops")
		}
		return nil
	})
	entries := map[string]*formats.Quarantined{}
	for _, entry := range r.awaitQuarantine(3) {
		entries[entry.Reason] = entry
	}
	bad := entries["declined"]
	if bad == nil || entries["handler_panic"] == nil || entries["key_missing"] == nil || string(bad.Record.Value) != string(r.record("bad").Value) ||
		string(bad.Record.Header(work.HeaderSchemaVersion)) != "7" || string(bad.Record.Header(work.HeaderDeliveries)) != "1" {
		t.Fatalf("the quarantine has %+v, with %+v", entries, bad)
	}
	cured.Store(true)
	repair := func(action formats.Action, e *formats.Quarantined) {
		value := (&formats.Repair{Action: action, ID: e.ID, Row: e.Row, Record: e.Record}).Encode()
		r.Produce(&kgo.Record{Topic: catalog.RepairTopic(e.Stage), Value: value})
		r.settle()
	}
	repair(formats.Replay, bad)
	repair(formats.Replay, bad)
	repair(formats.Discard, entries["handler_panic"])
	repair(formats.Replay, entries["handler_panic"])
	if notes := r.quarantine()[3:]; len(notes) != 2 || notes[0].ID != bad.ID || notes[0].Repair != formats.Replay || notes[1].Repair != formats.Discard {
		t.Errorf("the notes are %+v", notes)
	}
	if replayed, discarded := r.count("bad", "done"), r.count("panic", "done"); replayed != 1 || discarded != 0 {
		t.Errorf("the replayed job ran %d times, and the discarded one %d", replayed, discarded)
	}
}

func TestAttemptLimit(t *testing.T) {
	for name, failure := range map[string]error{"while others succeed": errDown, "counted": work.Counted(errDown)} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.config.MaxAttempts, r.config.Backoff = 7, 50*time.Millisecond // more than the broker's limit
			r.send("bad")
			r.start(func(_ context.Context, j *work.Job) error {
				if string(j.Key) == "bad" {
					return failure
				}
				return nil
			})
			testenv.Eventually(t, "the quarantine", func() bool {
				if name != "counted" {
					r.send("other")
				}
				return len(r.quarantine()) > 0
			})
			r.settle()
			entries, failures := r.quarantine(), r.count("bad", "failed")
			if len(entries) != 1 || entries[0].Reason != reasons.Attempts || failures < 7 || name == "counted" && failures != 7 {
				t.Errorf("after %d failures the quarantine has %+v", failures, entries)
			}
		})
	}
}

func TestAnOutageWithRestartsQuarantinesNothing(t *testing.T) {
	r := newRig(t)
	r.config.Workers, r.config.MaxAttempts = 2, 2
	r.send(numbered("j", 200)...)
	for range 7 { // more than the broker's limit
		before := r.count("", "failed")
		stop := r.start(func(context.Context, *work.Job) error { return errDown })
		r.await("", "failed", before+60)
		stop()
	}
	if r.count("j199", "failed") > 0 {
		t.Error("the workers kept acquiring while nothing succeeded")
	}
	r.start(succeed)
	r.await("", "done", 200)
	r.settle()
	if r.count("", "done") != 200 || len(r.quarantine()) > 0 {
		t.Errorf("%d jobs are done, and %d quarantined", r.count("", "done"), len(r.quarantine()))
	}
}

func TestALongJobKeepsItsLockAndHoldsUpNothing(t *testing.T) {
	r := newRig(t)
	reader := sdkmetric.NewManualReader()
	r.config.Meter = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)).Meter("test")
	r.send(append([]string{"long"}, numbered("j", 500)...)...)
	r.start(func(ctx context.Context, j *work.Job) error {
		if string(j.Key) != "long" {
			return nil
		}
		r.await("", "done", 500)
		select {
		case <-time.After(lock * 5 / 2):
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	r.await("long", "done", 1)
	want := map[string]float64{"acquired": 501, "acknowledged": 501, "attempts": 501, "lock.timeouts": 0, "released": 0, "locks": 0}
	testenv.Eventually(t, "the metrics", func() bool {
		got := collect(t, reader)
		for name, value := range want {
			if have, ok := got[name]; !ok || have != value {
				return false
			}
		}
		return got["lock.use"] > 2
	})
}

func collect(t *testing.T, reader sdkmetric.Reader) map[string]float64 {
	var data metricdata.ResourceMetrics
	must(t, reader.Collect(t.Context(), &data))
	values := map[string]float64{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		name := strings.TrimPrefix(m.Name, "orderly.work.")
		switch d := m.Data.(type) {
		case metricdata.Sum[int64]:
			values[name] = float64(d.DataPoints[0].Value)
		case metricdata.Gauge[int64]:
			values[name] = float64(d.DataPoints[0].Value)
		case metricdata.Gauge[float64]:
			values[name] = d.DataPoints[0].Value
		}
	}
	return values
}

// hangOnce waits for its cancellation at the first attempt, and reports the cause.
func hangOnce(started func(), causes chan<- error) work.Handler {
	return func(ctx context.Context, j *work.Job) error {
		if j.Attempt > 1 {
			return nil
		}
		started()
		<-ctx.Done()
		causes <- context.Cause(ctx)
		return ctx.Err()
	}
}

func TestTheCapCancelsAJob(t *testing.T) {
	r := newRig(t)
	r.config.MaxJobTime = 100 * time.Millisecond
	r.send("j")
	causes := make(chan error, 1)
	r.start(hangOnce(func() {}, causes))
	r.await("j", "done", 1)
	if cause := <-causes; !errors.Is(cause, work.ErrTooLong) {
		t.Errorf("the cause is %v", cause)
	}
}

func TestALostLockCancelsItsJob(t *testing.T) {
	r := newRig(t)
	if r.Real {
		t.Skip("injects a fault")
	}
	r.send("j")
	causes := make(chan error, 1)
	r.start(hangOnce(func() {
		r.Fake.ControlKey(kmsg.ShareAcknowledge.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) { return nil, errDown, true })
	}, causes))
	r.await("j", "done", 1)
	if cause := <-causes; !errors.Is(cause, work.ErrLockLost) || r.count("j", "lock_lost") != 1 {
		t.Errorf("the cause is %v", cause)
	}
}

func TestEightWorkersTakeOnlyWhatTheyCanRun(t *testing.T) {
	r := newRig(t)
	r.config.Workers = 2
	r.send(numbered("j", 16)...)
	var running sync.WaitGroup
	running.Add(16)
	for range 8 {
		r.start(func(context.Context, *work.Job) error {
			running.Done()
			running.Wait() // a job that waits in some worker's queue would stop this
			return nil
		})
	}
	r.await("", "done", 16)
}
