package simulation

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/committer"
	"github.com/orderly/orderly/pipeline/internal/lane"
	"github.com/orderly/orderly/pipeline/internal/lifecycle"
	"github.com/orderly/orderly/pipeline/internal/stats"
	"github.com/orderly/orderly/state/store"
)

const (
	// heartbeat is how long a zombie goes on before it hears that it was dropped.
	heartbeat = time.Second
	// drainTimeout is short, so that handlers often outlive their sessions.
	drainTimeout = 100 * time.Millisecond
)

// instance is a state directory, and the process that runs on it.
type instance struct {
	world *world
	name  string
	// disk has real tables that never save. What they hold as committed stands for the files.
	disk    map[int32]*store.Table
	process *process
}

// process is one life of an instance.
type process struct {
	instance     *instance
	dead, frozen bool
	session      *session

	// The group coordinator's view of it.
	joining    bool
	generation int
	assigned   []int32
}

func (p *process) String() string { return p.instance.name }

func (w *world) instance(name string) *instance {
	i := slices.IndexFunc(w.instances, func(in *instance) bool { return in.name == name })
	if i < 0 {
		i, w.instances = len(w.instances), append(w.instances, &instance{world: w, name: name, disk: map[int32]*store.Table{}})
	}
	return w.instances[i]
}

func (in *instance) start() {
	p := &process{instance: in}
	in.process = p
	in.world.spawn(p, func() {
		for !p.dead {
			p.serve()
		}
	})
}

// kill ends the process where it is. Its threads unwind with Kafka and the destination out of their reach.
func (in *instance) kill() {
	p := in.process
	if p == nil {
		return
	}
	p.dead, in.process = true, nil
	if p.session != nil {
		p.session.shutdown.CancelHandlers()
	}
	in.world.unwind(p)
	in.world.kafka.lostHeartbeats(p)
}

func (in *instance) freeze() {
	in.process.frozen = true
	in.world.kafka.lostHeartbeats(in.process)
}

// session follows pipeline's session step by step, with threads for goroutines.
type session struct {
	world    *world
	process  *process
	writer   *writer
	shutdown *lifecycle.Shutdown
	backlog  *committer.Backlog
	lanes    *lane.Set
	// running counts the threads that the lanes have started.
	running int
	drained bool
}

func (p *process) serve() {
	w := p.instance.world
	generation, partitions := w.kafka.join(p)
	if p.dead {
		return
	}
	s := &session{
		world: w, process: p, writer: w.kafka.newWriter(p, generation),
		shutdown: lifecycle.NewShutdown(context.Background()), backlog: committer.NewBacklog(w.settings.allowance),
	}
	p.session = s
	stable := func() bool {
		return !slices.ContainsFunc(partitions, func(n int32) bool { return !w.kafka.partitions[n].settled() })
	}
	if !stable() {
		w.event("%s waits for the last owner's transaction", p)
	}
	w.awaitTrue(stable)
	if p.dead {
		return
	}
	w.event("%s runs partitions %v", p, partitions)
	counters := new(stats.Counters)
	s.restore(partitions, counters)
	s.spawn(func() { s.followGroup(generation) })
	s.spawn(s.drain)
	if w.shop != nil {
		s.spawn(func() { w.shop.keepTime(s) })
	}
	for _, l := range s.lanes.Lanes() {
		next := slices.Clone(w.kafka.partitions[l.Partition()].offsets)
		s.spawn(func() { s.fetch(l, next) })
		s.lanes.Go(func() { s.admit(l) })
	}
	err := s.commit(counters)
	if err != nil {
		s.shutdown.Fail(err)
	}
	w.awaitTrue(func() bool { return s.drained })
	if !p.dead && !s.writer.broken {
		s.writer.end(false) // as closing the writer does
	}
	if cause := s.shutdown.Cause(); fault.IsFatal(cause) {
		w.violate("the stage stopped: %v", cause)
	}
	if err != nil && !p.dead {
		w.event("%s starts over: %v", p, err)
	}
}

func (s *session) spawn(run func()) *thread { return s.world.spawn(s.process, run) }

func (s *session) stopping() bool { return s.shutdown.Admitting.Err() != nil }

func (s *session) restore(numbers []int32, counters *stats.Counters) {
	w := s.world
	var partitions []lane.Partition
	for _, n := range numbers {
		offsets := slices.Clone(w.kafka.partitions[n].offsets)
		partitions = append(partitions, lane.Partition{Number: n, Table: s.restoreTable(n), Next: offsets})
	}
	graph := w.workload.graph()
	if w.shop != nil {
		graph = w.shop.graph()
	}
	lanes, err := lane.NewSet(lane.Config{
		Graph: graph, Workers: w.settings.workers, WindowRecords: w.settings.window, WindowBytes: math.MaxInt32,
		Env: s.env(), Shutdown: s.shutdown, Backlog: s.backlog, Counters: counters, Log: slog.New(slog.DiscardHandler),
	}, partitions)
	if err != nil {
		panic(err)
	}
	s.lanes = lanes
}

// restoreTable reads the table's log on from where the disk is, as a mirror does.
func (s *session) restoreTable(number int32) *store.Table {
	disk, p := s.process.instance.disk, s.world.kafka.partitions[number]
	if disk[number] == nil {
		table, err := store.Open(store.Options{CacheBytes: math.MaxInt32})
		if err != nil {
			panic(err)
		}
		disk[number] = table
	}
	table := disk[number]
	table.Rollback()
	next, _ := table.Position()
	for _, r := range p.table[next:] {
		if r.transaction.committed {
			table.Load(r.record.Key, r.record.Value)
		}
	}
	if err := table.Loaded(int64(len(p.table)), s.world.now); err != nil {
		panic(err)
	}
	s.world.checkRestored(table, p)
	return table
}

func (s *session) env() lane.Env {
	w := s.world
	return lane.Env{
		Now:    func() time.Time { return w.now },
		Random: w.random.Int64N,
		Go: func(run func()) {
			s.running++
			s.spawn(func() {
				run()
				s.running--
			})
		},
		AfterFunc: func(delay time.Duration, run func()) {
			t := s.spawn(run)
			t.until, t.deadline = nil, w.now.Add(delay)
		},
		Sleep: func(ctx context.Context, d time.Duration) error {
			w.await(func() bool { return ctx.Err() != nil }, w.now.Add(d))
			return ctx.Err()
		},
	}
}

// followGroup ends the session when its generation does.
func (s *session) followGroup(generation int) {
	c := s.world.kafka
	s.world.awaitTrue(func() bool { return s.stopping() || c.rebalancing || c.generation != generation })
	if c.generation != generation {
		s.world.await(s.stopping, s.world.now.Add(heartbeat))
	}
	s.shutdown.Stop(errors.New("rebalance"))
}

func (s *session) fetch(l *lane.Lane, next []int64) {
	w := s.world
	inputs := w.kafka.partitions[l.Partition()].inputs
	unread := func(input int) int { return len(inputs[input]) - int(next[input]) }
	for {
		w.awaitTrue(func() bool { return s.stopping() || unread(sourceInput)+unread(1) > 0 })
		if s.stopping() {
			return
		}
		input := sourceInput
		if unread(1) > 0 {
			input = 1 // repairs, or the shop's partial sums
		}
		n := unread(input)
		if !w.ordered {
			n = 1 + w.random.IntN(n)
		}
		var records []*kgo.Record
		for _, r := range inputs[input][next[input]:][:n] {
			records = append(records, &kgo.Record{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value})
		}
		next[input] += int64(n)
		l.Receive(input, records, int64(len(inputs[input])))
	}
}

// admit sleeps unless it is nudged or has a timer, so a lost wake-up leaves work undone and fails the run.
func (s *session) admit(l *lane.Lane) {
	for !s.stopping() {
		if l.Admit() {
			s.world.awaitTrue(always)
			continue
		}
		at, ok := l.NextTimer()
		if !ok {
			at = time.Time{}
		}
		s.world.await(func() bool { return s.stopping() || len(l.Nudged()) > 0 }, at)
		take(l.Nudged())
	}
}

func take(signal <-chan struct{}) {
	select {
	case <-signal:
	default:
	}
}

func (s *session) commit(counters *stats.Counters) error {
	w := s.world
	c := committer.New(committer.Config{
		Writer: s.writer, Flow: flow(w.settings.allowance), Backlog: s.backlog, Lanes: s.lanes.Committables(),
		Inputs: w.inputs, Counters: counters, Now: func() time.Time { return w.now },
	})
	for {
		w.awaitTrue(func() bool { return s.drained || len(s.backlog.Woken()) > 0 })
		if s.drained || s.process.dead {
			_, err := c.Flush(time.Hour)
			return err
		}
		take(s.backlog.Woken())
		w.point("snapshot")
		for !w.ordered && w.oneIn(3) {
			if err := c.WriteAhead(); err != nil {
				return err
			}
			w.awaitTrue(always)
		}
		if err := c.Commit(); err != nil {
			return err
		}
	}
}

func (s *session) drain() {
	w := s.world
	w.awaitTrue(s.stopping)
	s.lanes.StartWorkers()
	w.await(func() bool {
		return s.lanes.Failing() || s.shutdown.Starting.Err() != nil || !slices.ContainsFunc(s.lanes.Lanes(), (*lane.Lane).HasHoles)
	}, w.now.Add(drainTimeout))
	s.lanes.StopStarting()
	w.await(func() bool { return s.running == 0 }, w.now.Add(drainTimeout))
	if s.running > 0 && !s.process.dead {
		w.event("%s cancels its handlers", s.process)
	}
	s.lanes.CancelHandlers()
	s.drained = true
}
