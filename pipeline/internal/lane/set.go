package lane

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/pipeline/internal/committer"
	"github.com/orderly/orderly/pipeline/internal/scheduler"
	"github.com/orderly/orderly/pipeline/internal/stats"
	"github.com/orderly/orderly/state/store"
)

// Set is the lanes of one session, and what they share.
type Set struct {
	config      Config
	lanes       []*Lane // in the order of their partitions
	byPartition map[int32]*Lane

	health     scheduler.Health
	rejections *scheduler.Rejections
	usage      stats.Usage
	// running counts the goroutines that may run a handler, and the tasks that wait for DeferCommit.
	running sync.WaitGroup

	// load sums the windows, and inboxed the bytes in the inboxes of the lanes that are not paused.
	load    load
	inboxed atomic.Int64
	// consumed has a value when an inbox has shrunk.
	consumed chan struct{}
	// warned is the second of the last warning about a record.
	warned atomic.Int64
}

// Partition is where a lane starts from.
type Partition struct {
	Number int32
	// Table holds all that is committed, and nothing else. It is nil if only a Stateless input has the partition.
	Table *store.Table
	// Next has the committed offset of each input, and is negative for an input that lacks the partition.
	Next []int64
}

// NewSet makes the lanes, and sets their timers from the queues in their tables.
func NewSet(config Config, partitions []Partition) (*Set, error) {
	s := &Set{config: config, byPartition: map[int32]*Lane{}, consumed: make(chan struct{}, 1)}
	s.health.Workers, s.health.Random = max(cmp.Or(config.Workers, len(partitions)), 1), config.Env.Random
	s.rejections = scheduler.NewRejections(&s.health, config.OutageLimit, config.NoQuarantine, s.pauseChanged)
	shared := s.newPool(config.Workers)
	for _, p := range partitions {
		l := &Lane{
			set: s, graph: &s.config.Graph, partition: p.Number, table: p.Table, pool: shared, nudged: make(chan struct{}, 1),
			timers:      scheduler.Timers{Wakes: config.Graph.Wake != nil, WakeAfter: config.Graph.WakeAfter},
			committable: committer.NewCommittable(config.Backlog, p.Table, p.Next),
			committed:   p.Next,
			cohorts:     map[cohort]int64{},
			fed:         make(chan *Task, feedAhead),
			inbox:       inbox{ends: slices.Clone(p.Next), stable: slices.Clone(p.Next)},
		}
		l.due.init()
		if config.Workers == 0 {
			l.pool = s.newPool(1)
		}
		if err := cmp.Or(l.loadQueues(), l.refuseStrandedTimers()); err != nil {
			return nil, err
		}
		s.lanes, s.byPartition[p.Number] = append(s.lanes, l), l
	}
	slices.SortFunc(s.lanes, func(a, b *Lane) int { return cmp.Compare(a.partition, b.partition) })
	return s, nil
}

func (s *Set) newPool(limit int) *scheduler.Pool[*Task] {
	pool := &scheduler.Pool[*Task]{Limit: limit, Batch: max(s.config.Graph.Batch, 1), Health: &s.health, Shutdown: s.config.Shutdown}
	work := func() {
		defer s.running.Done()
		s.work(pool)
	}
	pool.Spawn = func() {
		s.running.Add(1)
		s.config.Env.Go(work)
	}
	return pool
}

func (l *Lane) loadQueues() error {
	if l.table == nil {
		return nil
	}
	for kind := range formats.QueueKinds {
		err := mirror.Queues(l.table, kind, func(key []byte, head formats.Queue) error {
			l.countQueue(kind, &head, 1)
			l.moveCohort(kind, new(formats.Queue), &head)
			l.arm(kind, key, &head, false)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Lanes returns the lanes in the order of their partitions. The caller must not change the slice.
func (s *Set) Lanes() []*Lane { return s.lanes }

// Lane returns the lane of a partition, or nil.
func (s *Set) Lane(partition int32) *Lane { return s.byPartition[partition] }

// Committables returns the lanes as the committer sees them.
func (s *Set) Committables() (lanes []committer.Lane) {
	for _, l := range s.lanes {
		lanes = append(lanes, l)
	}
	return lanes
}

// Go runs a lane's loop, which calls [Lane.Admit], in a goroutine that Wait waits for.
func (s *Set) Go(loop func()) {
	s.running.Add(1)
	s.config.Env.Go(func() {
		defer s.running.Done()
		loop()
	})
}

// StartWorkers starts workers for whatever may run.
func (s *Set) StartWorkers() {
	for _, l := range s.lanes {
		l.pool.Start()
	}
}

// StopStarting lets no more tasks start. Once it returns, no worker is added, so Wait may be called.
func (s *Set) StopStarting() {
	s.config.Shutdown.StopStarting()
	s.StartWorkers() // starts none, but waits for a call that began earlier
}

// Wait returns when no handler runs any more.
func (s *Set) Wait() { s.running.Wait() }

// CancelHandlers lets no more tasks finish. Once it returns, no watermark moves but over tasks that have finished.
func (s *Set) CancelHandlers() {
	s.config.Shutdown.CancelHandlers()
	for _, l := range s.lanes {
		l.mu.Lock()
		l.mu.Unlock() //nolint:staticcheck // waits for a finish that began before the cancellation
	}
}

// Failing reports whether an attempt has failed since the last one that succeeded.
func (s *Set) Failing() bool { return s.health.Failing() }

// PauseCause returns the rejection for which delivery is paused, or nil.
func (s *Set) PauseCause() error {
	if pause := s.health.Paused(); pause != nil {
		return pause.Cause
	}
	return nil
}

// Report returns where the instance's time has gone, for the metadata of a commit.
func (s *Set) Report(instance string) string {
	return s.usage.Report(instance, s.health.Workers, s.config.Counters.Delivering(), s.config.Env.Now())
}

func (s *Set) pauseChanged(ended *scheduler.Pause) {
	if ended == nil {
		s.config.Counters.Add("sink_pauses")
		s.config.Log.Warn("the destination rejects one key after another, so delivery is paused until a probe succeeds", "error", s.PauseCause())
	} else {
		s.config.Log.Warn("delivery resumes", "paused", s.config.Env.Now().Sub(ended.Since).Round(time.Millisecond))
	}
	for _, l := range s.lanes {
		l.pool.Rerank(&l.runnable)
		l.pool.Start()
	}
}

// warn logs a task's failure, at most once a second.
func (s *Set) warn(what string, t *Task, err error) {
	now := s.config.Env.Now().Unix()
	last := s.warned.Swap(now)
	if last != now {
		s.config.Log.Warn(what, "record", t.Record.Position, "key", string(t.key), "attempts", t.job.Retry.Attempts, "error", err)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
