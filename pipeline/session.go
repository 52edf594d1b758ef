package pipeline

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/parallel"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/internal/aggregate"
	"github.com/orderly/orderly/pipeline/internal/committer"
	"github.com/orderly/orderly/pipeline/internal/lane"
	"github.com/orderly/orderly/pipeline/internal/lifecycle"
	"github.com/orderly/orderly/pipeline/internal/topics"
)

// session is an instance's work in one generation of its group. At any doubt it ends, its uncommitted effects
// are dropped, and the next one starts from what Kafka has committed.
type session struct {
	stage      *Stage
	partitions []int32
	outputs    []lane.Output
	shutdown   *lifecycle.Shutdown
	backlog    *committer.Backlog
	lanes      *lane.Set
	writer     *kafka.Writer
	// reader is nil in a session with no partitions.
	reader *kafka.Reader
	// bridges run plain goka callbacks, by partition.
	bridges map[int32]*gokabridge.Runner
	plain   plainSession
	// host is set when goka's own processor runs the handler.
	host goka.Context
	// lookup is set in a Tester, and stands in for the tables of joins and lookups.
	lookup func(topic string, key []byte) []byte

	aggregates aggregate.Set
	// erased is fixed for the session, which ends at the next erasure.
	erased *erasure.Set
	// timeStatus is nil in a stage with no timers or windows.
	timeStatus atomic.Pointer[TimeStatus]
}

// serve runs the stage's share of one generation.
func (st *Stage) serve(ctx context.Context, g kafka.Generation) error {
	ctx = pprof.WithLabels(ctx, pprof.Labels("stage", st.shape.group))
	parallel.Name(ctx, "session")
	if err := st.topics.Refresh(ctx); err != nil {
		return err
	}
	if g.Planned != st.topics.Lanes() {
		return kafka.ErrStalePlan
	}
	st.standbys.assign(g, st.topics.Partitioned())
	st.enter(lifecycle.Fencing, "")
	reportRunning, stopReports := st.reportVitals(ctx, g)
	defer stopReports()
	defer st.abortOrphans(ctx, g)()
	writer, err := st.cluster.NewWriter(ctx, g, st.topics.Written, st.placement, st.config.Compression, st.flow)
	if err != nil {
		return err
	}
	defer writer.Close()

	s := &session{
		stage: st, partitions: slices.Sorted(slices.Values(g.Lanes)), outputs: st.outputs(), writer: writer,
		shutdown: lifecycle.NewShutdown(ctx), backlog: committer.NewBacklog(st.flow.Allowance()),
	}
	defer s.shutdown.CancelHandlers()
	writer.Annotate = s.annotate
	st.announce(s.partitions)
	defer st.topics.EndCopy()
	offsets, err := s.restore(ctx)
	if err != nil {
		return err
	}
	if err := s.followHandback(ctx); err != nil {
		return err
	}
	if len(s.partitions) > 0 {
		if s.reader, err = st.cluster.NewBatchReader(offsets, s.selectFrom); err != nil {
			return err
		}
		defer s.reader.Close()
	}
	st.log.Info("running", "group", st.shape.group, "partitions", g.Lanes)
	st.standbys.running(g)
	st.current.Store(s)
	defer st.current.Store(nil)
	st.enter(lifecycle.Running, "")
	reportRunning()
	return s.run(ctx)
}

func (st *Stage) outputs() (outputs []lane.Output) {
	for _, t := range st.topics.Written {
		outputs = append(outputs, lane.Output{Topic: t.Name, Partitions: t.Partitions, Limit: t.MaxBytes(), Compacted: t.Compacted()})
	}
	if len(outputs) == 0 {
		// With no topics there is no table. A handler that uses a row must be told that, and not that the row is too large.
		return []lane.Output{{Partitions: 1, Limit: math.MaxInt32}}
	}
	outputs[lane.TableOutput].Limit = min(outputs[lane.TableOutput].Limit, st.topics.RowLimit())
	return outputs
}

// restore reads the committed offsets, then the tables that go with them, and makes the lanes.
func (s *session) restore(ctx context.Context) (offsets kafka.Offsets, err error) {
	st := s.stage
	if len(s.partitions) > 0 {
		if offsets, err = st.topics.Resume(ctx, s.partitions, s.writer.Commit); err != nil {
			return nil, err
		}
		if err := s.resumeTracker(ctx, offsets); err != nil {
			return nil, err
		}
	}
	st.enter(lifecycle.Restoring, "")
	if err := st.topics.BeginCopy(ctx, s.partitions, s.writer, st.flow, offsets); err != nil {
		return nil, err
	}
	if err := st.topics.Restore(ctx, s.partitions); err != nil {
		return nil, err
	}
	if err := s.erase(ctx, offsets); err != nil {
		return nil, err
	}
	var partitions []lane.Partition
	for _, number := range s.partitions {
		p := lane.Partition{Number: number, Table: st.topics.Rows.Table(number)}
		for _, in := range st.shape.layout.Inputs {
			next, ok := offsets[in.Topic][number]
			if !ok {
				next = -1
			}
			p.Next = append(p.Next, next)
		}
		partitions = append(partitions, p)
	}
	return offsets, s.makeLanes(partitions, !st.topics.Own.Exists(), lane.RealEnv())
}

func (s *session) makeLanes(partitions []lane.Partition, noQuarantine bool, env lane.Env) (err error) {
	s.bridges = map[int32]*gokabridge.Runner{}
	for _, p := range partitions {
		s.bridges[p.Number] = new(gokabridge.Runner)
	}
	config := &s.stage.config
	s.lanes, err = lane.NewSet(lane.Config{
		Graph: s.laneGraph(), Workers: config.Workers, NoQuarantine: noQuarantine, OutageLimit: config.OutageLimit, Erased: s.erased,
		WindowRecords: int64(config.WindowRecords), WindowBytes: int64(config.WindowMiB) << 20,
		Env: env, Shutdown: s.shutdown, Backlog: s.backlog, Counters: &s.stage.counters, Log: s.stage.log,
		SetPaused: s.setPaused, Trace: config.Observer.Trace, Latency: config.Observer.Latency,
	}, partitions)
	return err
}

// run starts the session's goroutines, and commits on this one until the session has drained.
func (s *session) run(generation context.Context) error {
	var background sync.WaitGroup
	for _, job := range s.backgroundJobs() {
		background.Go(func() {
			err := job(s.shutdown.Admitting)
			if err != nil && s.shutdown.Admitting.Err() == nil {
				s.shutdown.Stop(err)
			}
		})
	}
	for _, l := range s.lanes.Lanes() {
		s.lanes.Go(func() { s.admit(l) })
	}
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		<-s.shutdown.Admitting.Done()
		s.drain(generation)
	}()

	parallel.Name(generation, "committer")
	err := s.commit(drained)
	if err != nil {
		s.shutdown.Fail(err)
	}
	<-drained
	background.Wait()
	if err == nil {
		s.reportSettled()
	}
	if cause := s.shutdown.Cause(); cause != nil && !errors.Is(cause, err) {
		return errors.Join(cause, err)
	}
	return err
}

// backgroundJobs run beside the lanes. An error from one ends the session.
func (s *session) backgroundJobs() []func(context.Context) error {
	st := s.stage
	jobs := append(st.topics.Own.Upkeep(s.partitions, s.lanes.NoteHoldups), s.watch, st.topics.FollowCopy)
	if len(s.partitions) > 0 {
		jobs = append(jobs, s.fetch)
	}
	if tracker := st.shape.main.Tracker; tracker != nil && len(s.partitions) > 0 {
		jobs = append(jobs, tracker.Watch)
	}
	if st.shape.main.Feed != nil && len(s.partitions) > 0 {
		jobs = append(jobs, s.feedJob())
	}
	if st.shape.timed() && len(s.partitions) > 0 {
		jobs = append(jobs, s.keepTime)
	}
	if st.shape.main.Sweep.Handle != nil {
		jobs = append(jobs, s.sweep)
	}
	if s.erased != nil {
		jobs = append(jobs, s.reportErased, s.keepCompacting)
	}
	for _, table := range st.topics.Foreign {
		jobs = append(jobs, table.Follow)
	}
	return append(jobs, s.standbyJobs()...)
}

// admit is a lane's goroutine.
func (s *session) admit(l *lane.Lane) {
	parallel.Name(s.shutdown.Admitting, fmt.Sprint("lane ", l.Partition()))
	timer := time.NewTimer(0)
	defer timer.Stop()
	for s.shutdown.Admitting.Err() == nil {
		busy := l.Admit()
		if busy {
			continue
		}
		if at, ok := l.NextTimer(); ok {
			timer.Reset(time.Until(at))
		}
		select {
		case <-l.Nudged():
		case <-timer.C:
		case <-s.shutdown.Admitting.Done():
		}
	}
}

// commit runs the committer until the session has drained, and then commits what is left.
func (s *session) commit(drained <-chan struct{}) error {
	st := s.stage
	caches := st.topics.Rows.ShareCaches(s.partitions)
	config := committer.Config{
		Writer: s.writer, Flow: st.flow, Backlog: s.backlog, Lanes: s.lanes.Committables(), Counters: &st.counters, Now: time.Now,
		BeforeCommit: func() {
			caches.Divide(time.Now())
			s.writer.Note = s.lanes.Report(s.writer.Instance())
		},
		AfterCommit: s.track,
		Width:       s.writer.Width,
	}
	for _, in := range st.shape.layout.Inputs {
		config.Inputs = append(config.Inputs, in.Topic)
	}
	c := committer.New(config)
	if err := c.Run(drained); err != nil {
		return err
	}
	complete, err := c.Flush(st.config.DrainTimeout)
	if err == nil && !complete {
		st.log.Warn("Kafka is throttled or slow; finished records that are not committed will be read again", "group", st.shape.group)
	}
	return err
}

// annotate returns the metadata of an offset. Queries find there a failure that is being retried in memory, which no
// table shows, and the tracker finds its mark.
func (s *session) annotate(topic string, partition int32, note string) string {
	if s.lanes != nil { // first offsets are committed before there are lanes
		note = s.annotateFired(topic, partition, note)
		if h, ok := s.lanes.Lane(partition).Holdup(); ok {
			note = catalog.WithFailure(note, catalog.Failure{Since: h.Since.UTC(), At: h.At.UTC(), Error: h.Err.Error()})
		}
	}
	if main := s.stage.shape.main; main.Tracker != nil && topic == main.Topic {
		note = catalog.WithMark(note, main.Tracker.Mark(partition))
	}
	return note
}

// drain lets running handlers end, and then makes sure that nothing more finishes.
func (s *session) drain(generation context.Context) {
	s.closeHoles(generation)
	s.lanes.StopStarting()
	ended := make(chan struct{})
	go func() {
		s.lanes.Wait()
		close(ended)
	}()
	timeout := s.stage.config.DrainTimeout
	select {
	case <-ended:
	case <-time.After(timeout):
		s.stage.log.Warn("handlers are still running; their records will be read again", "waited", timeout)
	}
	s.lanes.CancelHandlers()
}

// closeHoles waits for the watermarks to pass all that has started. It waits briefly, since the next owner is
// waiting too. It waits longer if the next reader may be a plain consumer, which would not recognize a repeat.
func (s *session) closeHoles(generation context.Context) {
	st := s.stage
	patience := min(500*time.Millisecond, st.config.DrainTimeout)
	if !st.topics.Own.Exists() || slices.ContainsFunc(s.lanes.Lanes(), (*lane.Lane).HasHoles) && s.handsBack() {
		patience = st.config.DrainTimeout
	}
	deadline := time.Now().Add(patience)
	worthWaiting := func() bool { return time.Now().Before(deadline) && !s.lanes.Failing() }
	if errors.Is(s.shutdown.Cause(), topics.ErrStandby) {
		// Stay in the group until these records finish: `orderly handback` refuses while the group has members.
		worthWaiting = func() bool { return generation.Err() == nil && st.stillStandsBy(generation) }
	}
	poll := wait.Backoff{First: time.Millisecond, Max: 20 * time.Millisecond}
	for _, l := range s.lanes.Lanes() {
		for range poll.Attempts(s.shutdown.Starting) {
			if !l.HasHoles() || !worthWaiting() {
				break
			}
			s.lanes.StartWorkers()
		}
	}
}
