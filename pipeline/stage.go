package pipeline

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/state/store"
)

// ErrNotRunning reports a stage that owns no partitions at the moment.
var ErrNotRunning = errors.New("the stage is starting, stopping or rebalancing")

// Stage is one instance of a graph. Instances with the same group share the partitions.
type Stage struct {
	*shape
	config    Config
	log       *slog.Logger
	placement kafka.Placement
	flow      *kafka.Flow
	monitor   *kafka.Monitor

	cluster *kafka.Cluster
	catalog *catalog.Catalog
	topics  map[string]*kafka.Topic
	// written and limits describe the outputs.
	written []*kafka.Topic
	limits  []int
	rows    *mirror.Mirror
	foreign map[string]*foreignTable

	current    atomic.Pointer[session]
	delivering atomic.Int64 // nanoseconds
	statusMu   sync.Mutex
	state      string
	counts     map[string]int64
	records    map[int32]int64
}

// New checks a graph and its configuration. It does not connect.
func New(config Config, graph *goka.GroupGraph) (*Stage, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	shape, err := shapeOf(config.Name, graph)
	if err != nil {
		return nil, err
	}
	if config.Bare && (len(shape.outputs) > graphOutputs || slices.ContainsFunc(shape.inputs[:shape.repairs()], func(in *Stream) bool { return !in.Stateless || in.Gate != nil })) {
		return nil, fmt.Errorf("graph %s cannot run with Config.Bare: it has an output, a gate, or an input that is not Stateless", shape.group)
	}
	st := &Stage{shape: shape, config: config, log: config.Logger, placement: kafka.Murmur2, state: "starting", counts: map[string]int64{}, records: map[int32]int64{}}
	st.flow = kafka.NewFlow(config.TransactionTimeout)
	st.monitor = kafka.NewMonitor(st.log.With("group", st.group), config.SessionTimeout)
	if config.FNV {
		st.placement = kafka.FNV
	}
	return st, nil
}

// Run is [New] and [Stage.Run].
func Run(ctx context.Context, config Config, graph *goka.GroupGraph) error {
	st, err := New(config, graph)
	if err != nil {
		return err
	}
	return st.Run(ctx)
}

// Run works until ctx ends, then commits what is finished and returns nil. It rides out broker outages and
// rebalances by itself. An error means that going on could lose or repeat records, and says what to do.
// A Stage runs once.
func (st *Stage) Run(ctx context.Context) (err error) {
	defer func() {
		if st.setState("stopped"); kafka.Denied(err) && strings.Contains(err.Error(), "AUTHORIZATION") {
			err = fmt.Errorf("%w; `orderly plan` lists the ACLs that a stage needs", err)
		}
	}()
	self, err := claimIdentity(st.config.StateDir, st.group)
	if err != nil {
		return err
	}
	defer self.release()
	if st.cluster, err = st.monitor.Dial(ctx, st.config.Config); err == nil {
		defer st.cluster.Close()
		err = st.prepare(ctx, self.dir)
	}
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}

	member := &kafka.Member{
		Cluster: st.cluster, Group: st.group, Instance: self.id, Topics: st.subscribed(),
		SessionTimeout: st.config.SessionTimeout, RebalanceTimeout: st.config.DrainTimeout + 35*time.Second,
		Preferences: kafka.Preferences{Cached: st.rows.OnDisk(), Only: st.config.Isolate},
	}
	if err = st.rejoin(ctx, member); errors.Is(err, kafka.ErrRefused) {
		member.Drop()
	} else {
		member.Leave()
		st.keepPosition()
		st.publishStop(ctx, err)
	}
	err = errors.Join(err, st.rows.Close())
	for _, table := range st.foreign {
		err = errors.Join(err, table.Close())
	}
	return err
}

// rejoin serves generation after generation.
func (st *Stage) rejoin(ctx context.Context, member *kafka.Member) error {
	for failures := 0; ctx.Err() == nil; {
		if st.standsBy() {
			st.standBy(ctx, member)
			continue
		}
		st.setState("joining the group")
		began := time.Now()
		err := member.Serve(ctx, st.serve)
		switch {
		case stopsStage(err):
			return err
		case err == nil || errors.Is(err, context.Canceled) || errors.Is(err, errStandby) || ctx.Err() != nil:
			continue
		case time.Since(began) > 5*time.Second:
			failures = 0
		}
		if err := st.confirmTopics(ctx); err != nil {
			return err
		}
		st.log.Warn("starting over from the last commit", "group", st.group, "error", err)
		st.setState("starting over: " + err.Error())
		_ = wait.Sleep(ctx, min(backoff(failures, nil), 2*time.Second)) // the loop sees the end
		failures++
	}
	return nil
}

// standBy stays out of the group for as long as the mark stands, so that its offsets are final.
func (st *Stage) standBy(ctx context.Context, member *kafka.Member) {
	member.Leave()
	st.setState("standing by, for a handback")
	st.log.Warn("standing by, for a handback", "group", st.group)
	for ok := true; ok; {
		ok = wait.Sleep(ctx, 500*time.Millisecond) == nil && st.stillStandsBy(ctx)
	}
}

func stopsStage(err error) bool {
	if errors.Is(err, store.ErrDamaged) {
		return false // the next session rebuilds it
	}
	return fault.IsFatal(err) || kafka.Denied(err) ||
		errors.Is(err, kafka.ErrRefused) || errors.Is(err, formats.ErrFormat) || errors.Is(err, store.ErrDisk)
}
