package pipeline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
)

// session is an instance's work in one generation of its group. At any doubt it ends, its uncommitted effects
// are dropped, and the next one starts from what Kafka has committed.
type session struct {
	*Stage
	lanes  map[int32]*lane
	reader *kafka.Reader

	// These end in turn: when no more turns may enter the windows, start, and finish.
	admitting, starting, handlers               context.Context
	stopAdmitting, stopStarting, cancelHandlers context.CancelFunc
	running                                     sync.WaitGroup                // lanes, workers and deferred turns
	limit                                       atomic.Pointer[catalog.Limit] // set while a handback steers the stage to a safe point
	failure                                     atomic.Pointer[error]

	harvestable, drained chan struct{}
	// Sums over the lanes.
	allWindowed, allWindowBytes, unsent, unsentRows, uncommitted, inboxed, lanesBehind atomic.Int64

	usage       usage
	rejections  rejections
	concurrency int
	// failures counts them since the last success. lastGood is the highest ticket of an attempt that succeeded.
	failures, tickets, lastGood atomic.Int64
	complained                  atomic.Int64
}

// serve runs the stage's share of one generation.
func (st *Stage) serve(ctx context.Context, g kafka.Generation) error {
	if err := st.refreshTopics(ctx); err != nil {
		return err
	}
	if g.Planned != st.laneCount() {
		return kafka.ErrStalePlan
	}
	st.setState("waiting for the transactions of the partitions' last owners")
	writer, err := st.cluster.NewWriter(ctx, g, st.written, st.placement, st.config.Compression, st.flow)
	if err != nil {
		return err
	}
	defer writer.Close()

	s := &session{Stage: st, lanes: map[int32]*lane{}, harvestable: make(chan struct{}, 1), drained: make(chan struct{}, 1)}
	s.admitting, s.stopAdmitting = context.WithCancel(ctx)
	s.handlers, s.cancelHandlers = context.WithCancel(context.WithoutCancel(ctx))
	s.starting, s.stopStarting = context.WithCancel(s.handlers)
	defer s.stopAdmitting()
	defer s.cancelHandlers()
	if err := s.restore(ctx, g.Lanes, writer); err != nil {
		return err
	}
	if err := s.followHandback(ctx); err != nil {
		return err
	}
	st.log.Info("running", "group", st.group, "partitions", g.Lanes)
	st.current.Store(s)
	st.setState(running)
	defer st.current.Store(nil)
	return s.run(ctx, writer)
}

func (s *session) restore(ctx context.Context, lanes []int32, writer *kafka.Writer) (err error) {
	offsets := kafka.Offsets{}
	writer.Annotate = s.annotate
	if len(lanes) > 0 {
		if offsets, err = s.resumeOffsets(ctx, lanes, writer); err != nil {
			return err
		}
		if err := s.resumeTracker(ctx, offsets, writer); err != nil {
			return err
		}
	}
	s.setState(restoring)
	if !s.config.Bare {
		if err := s.rows.Restore(ctx, lanes); err != nil {
			return err
		}
	}
	for _, table := range s.foreign {
		held := lanes
		if table.whole {
			held = table.Topic.All()
		}
		if err := table.Restore(ctx, held); err != nil {
			return err
		}
	}
	s.concurrency = max(cmp.Or(s.config.Workers, len(lanes)), 1)
	shared := &pool{session: s, limit: s.config.Workers}
	for _, number := range lanes {
		l := &lane{session: s, number: number, table: s.rows.Table(number), pool: shared, nudged: make(chan struct{}, 1)}
		if s.config.Workers == 0 {
			l.pool = &pool{session: s, limit: 1}
		}
		for _, in := range s.inputs {
			next, ok := offsets[in.Topic][number]
			if !ok {
				next = -1
			}
			l.committed = append(l.committed, next)
		}
		l.ends = make([]int64, len(s.inputs))
		l.busy, l.ready.next, l.stable = map[string]*Context{}, slices.Clone(l.committed), slices.Clone(l.committed)
		if err := l.loadQueues(); err != nil {
			return err
		}
		s.lanes[number] = l
	}
	if len(lanes) > 0 {
		s.reader, err = s.cluster.NewReader(offsets)
	}
	return err
}

func (s *session) run(generation context.Context, writer *kafka.Writer) error {
	var helpers sync.WaitGroup
	help := func(work func() error) {
		helpers.Go(func() {
			if err := work(); err != nil && s.admitting.Err() == nil {
				s.stop(err)
			}
		})
	}
	help(s.watch)
	if !s.config.Bare {
		help(s.publishFailures)
	}
	if !s.config.Bare && s.lanes[0] != nil {
		help(s.trim)
	}
	if s.reader != nil {
		defer s.reader.Close()
		help(s.fetch)
	}
	if s.main.Tracker != nil && len(s.lanes) > 0 {
		help(func() error { return s.main.Tracker.Watch(s.admitting) })
	}
	if s.main.Sweep.Handle != nil {
		help(s.sweep)
	}
	for _, table := range s.foreign {
		help(func() error { return table.Follow(s.admitting) })
	}
	c := newCommitter(s, writer)
	for _, l := range s.lanes {
		s.running.Go(l.loop)
	}
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		<-s.admitting.Done()
		s.drain(generation)
	}()

	err := c.loop(drained)
	if err == nil {
		err = c.flush()
	}
	if err != nil {
		s.fail(err)
	}
	<-drained
	helpers.Wait()
	if err == nil {
		s.reportSettled()
	}
	if failure := s.failure.Load(); failure != nil && !errors.Is(*failure, err) {
		return errors.Join(*failure, err)
	}
	return err
}

// drain lets running handlers end, and then makes sure that nothing more finishes.
func (s *session) drain(generation context.Context) {
	s.closeHoles(generation)
	s.stopStarting()
	for _, l := range s.lanes {
		l.pool.start() // once it has had the lock, the pool starts no more workers
	}
	ended := make(chan struct{})
	go func() {
		s.running.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(s.config.DrainTimeout):
		s.log.Warn("handlers are still running; their records will be read again", "waited", s.config.DrainTimeout)
	}
	s.cancelHandlers()
	for _, l := range s.lanes {
		l.mu.Lock()
		l.mu.Unlock() //nolint:staticcheck // waits for a finish that began before the cancellation
	}
}

// closeHoles waits for the watermarks to pass all that has started. It waits briefly, since the next owner is
// waiting too, unless that is a consumer that would not know a repeat.
func (s *session) closeHoles(generation context.Context) {
	patience := min(500*time.Millisecond, s.config.DrainTimeout)
	if s.config.Bare || s.handsBackWithHoles() {
		patience = s.config.DrainTimeout
	}
	deadline := time.Now().Add(patience)
	waits := func() bool { return time.Now().Before(deadline) && s.failures.Load() == 0 }
	if failure := s.failure.Load(); failure != nil && errors.Is(*failure, errStandby) {
		// A handback goes on only once the group is empty, so staying in it makes that refuse.
		waits = func() bool { return generation.Err() == nil && s.stillStandsBy(generation) }
	}
	for _, l := range s.lanes {
		for pause := time.Millisecond; l.hasHoles() && waits() && wait.Sleep(s.starting, pause) == nil; pause = min(2*pause, 20*time.Millisecond) {
			l.pool.start()
		}
	}
}

func (l *lane) hasHoles() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.first == nil {
		return false
	}
	_, permanent := fault.Reason(l.first.lastErr)
	return l.first.sequence <= l.furthest.Load() && (!permanent || !l.config.Bare) // a bad record there never finishes
}

// stop ends the session with an error, after what has finished is committed.
func (s *session) stop(err error) {
	s.failure.CompareAndSwap(nil, &err)
	s.stopAdmitting()
}

// fail is stop without waiting for handlers to finish their work.
func (s *session) fail(err error) {
	s.stop(err)
	s.cancelHandlers()
}
