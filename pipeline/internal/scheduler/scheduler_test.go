package scheduler

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/outage"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/lifecycle"
)

var (
	start        = time.UnixMilli(1_000_000)
	errTransient = errors.New("try again")
)

func newHealth() *Health { return &Health{Workers: 1, Random: func(int64) int64 { return 0 }} }

func TestAPoolRotatesLanesAndOnlyClosesHolesWhileStopping(t *testing.T) {
	spawned := 0
	pool := &Pool[string]{Limit: 2, Batch: 1, Health: newHealth(), Shutdown: lifecycle.NewShutdown(t.Context()), Spawn: func() { spawned++ }}
	var a, b RunQueue[string]
	add := func(q *RunQueue[string], name string, sequence int64) {
		pool.Add(q, &Job[string]{Task: name, Sequence: sequence}, sequence)
	}
	add(&a, "a4", 4)
	add(&a, "a3", 3)
	add(&a, "a2", 2)
	add(&b, "b1", 1)
	pool.Start()
	got := []string{pool.Next(true).Task, pool.Next(true).Task, pool.Next(false).Task}
	pool.Shutdown.Stop(errTransient)
	add(&a, "a1", 1)
	for job := pool.Next(false); job != nil; job = pool.Next(false) {
		got = append(got, job.Task)
	}
	if want := []string{"a2", "b1", "a3", "a1"}; spawned != 2 || !slices.Equal(got, want) {
		t.Errorf("%d workers ran %v, want 2 and %v", spawned, got, want)
	}
}

func TestWhatFollowsAFailure(t *testing.T) {
	bad := fault.Permanent("bad", errTransient)
	for name, c := range map[string]struct {
		failure       Failure
		attempts      int
		othersSucceed bool
		pausedFor     time.Duration
		want          Action
	}{
		"a first failure":                   {failure: Failure{Err: errTransient, HasRecord: true}, othersSucceed: true, want: RetryInMemory},
		"a key that fails alone":            {failure: Failure{Err: errTransient, HasRecord: true}, attempts: 4, othersSucceed: true, want: RetryFromTable},
		"a destination that is down":        {failure: Failure{Err: errTransient, HasRecord: true}, attempts: 40, want: RetryInMemory},
		"a key that fills the window":       {failure: Failure{Err: errTransient, HasRecord: true, OnlyKey: true, InputWaits: true}, attempts: 4, want: RetryFromTable},
		"a stateless input":                 {failure: Failure{Err: errTransient, HasRecord: true, Stateless: true}, attempts: 9, othersSucceed: true, want: RetryInMemory},
		"a record from the queue":           {failure: Failure{Err: errTransient, HasRecord: true, FromQueue: true}, want: RetryFromTable},
		"a bad record":                      {failure: Failure{Err: bad, HasRecord: true}, want: Park},
		"a bad record with no quarantine":   {failure: Failure{Err: bad, HasRecord: true, NoQuarantine: true}, want: BlockPartition},
		"a timer that fails for good":       {failure: Failure{Err: bad}, want: StopStage},
		"a rejection without proof":         {failure: Failure{Err: judged{bad, outage.Presumed}, HasRecord: true}, want: ParkUnproven},
		"a rejection early in a pause":      {failure: Failure{Err: judged{bad, outage.Retry}, HasRecord: true, InputWaits: true}, pausedFor: time.Second, want: RetryInMemory},
		"a rejection late in a full window": {failure: Failure{Err: judged{bad, outage.Retry}, HasRecord: true, InputWaits: true}, pausedFor: time.Minute, want: RetryFromTable},
	} {
		h, retry, other := newHealth(), Retry{Attempts: c.attempts}, Retry{}
		h.Begin(&retry, true)
		if c.othersSucceed {
			h.Begin(&other, true)
			h.Succeeded(&other)
		}
		if c.pausedFor > 0 {
			h.paused.Store(&Pause{Since: start})
		}
		if got := h.Decide(&retry, c.failure, start.Add(c.pausedFor)); got != c.want {
			t.Errorf("%s: got action %d, want %d", name, got, c.want)
		}
	}
}

func TestAFiredTimerIsArmedOnlyByItsLastTask(t *testing.T) {
	var timers Timers
	key, head := []byte("k"), &formats.Queue{Len: 1000, WakeAt: start.UnixMilli()}
	if earliest := timers.Arm(formats.Blocked, key, head, false); !earliest || timers.Fire(start.Add(-time.Millisecond)) != nil {
		t.Fatal("the timer is not armed, or fires early")
	}
	if timer := timers.Fire(start); timer == nil || timer.Tasks != Burst {
		t.Fatalf("fired %+v", timer)
	}
	timers.Arm(formats.Blocked, key, head, false)
	if timers.Pending() || timers.Idle() {
		t.Error("a task that is not the last has armed or dropped the timer")
	}
	head.Attempts = 1
	timers.Arm(formats.Blocked, key, head, true)
	if timer := timers.Fire(start); timer == nil || timer.Tasks != 1 {
		t.Errorf("a record that has failed should be tried alone, not by %+v", timer)
	}
	head.ParkedBy = "entry"
	timers.Arm(formats.Blocked, key, head, true)
	if !timers.Idle() {
		t.Error("a parked key has a timer")
	}
}

func TestAnOutagePausesAndItsEndRetriesWhatWasQuarantinedWithoutProof(t *testing.T) {
	h, changes := newHealth(), 0
	r := NewRejections(h, 0, false, func(*Pause) { changes++ })
	r.Remember(Parked{Partition: 7}, start)
	now := start
	for _, key := range []string{"a", "b", "c", "a", "b"} {
		now = now.Add(600 * time.Millisecond)
		if err := r.Judge(key, false, r.Begin(now), errTransient, now); !hasVerdict(err, outage.Retry) {
			t.Fatalf("key %s is blamed in an outage", key)
		}
	}
	if h.Paused() == nil {
		t.Fatal("delivery is not paused")
	}
	now = now.Add(time.Hour)
	retrials := r.Accepted(slices.Values([][]byte{[]byte("a")}), r.Begin(now), now)
	if h.Paused() != nil || changes != 2 || len(retrials) != 1 || retrials[0].Event.Partition != 7 {
		t.Errorf("pause %v, %d changes, retrials %v", h.Paused(), changes, retrials)
	}
}
