package pipeline

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/lifecycle"
	"github.com/orderly/orderly/pipeline/internal/stats"
	"github.com/orderly/orderly/pipeline/internal/topics"
	"github.com/orderly/orderly/state/store"
)

// ErrNotRunning reports a stage that owns no partitions at the moment.
var ErrNotRunning = errors.New("the stage is starting, stopping or rebalancing")

// Stage is one instance of a graph. Instances with the same group share the partitions.
type Stage struct {
	shape   *shape
	config  Config
	log     *slog.Logger
	options gokabridge.Options
	flow    *kafka.Flow
	monitor *kafka.Monitor

	// Run sets these before it joins the group.
	cluster   *kafka.Cluster
	topics    *topics.Set
	placement kafka.Placement
	// dir is the instance's state directory.
	dir string

	state    lifecycle.Machine
	counters stats.Counters
	standbys standbys
	// current is set while the state is Running.
	current atomic.Pointer[session]
	// restarts is the latest run of errors that ended a session.
	restarts atomic.Pointer[catalog.Failure]
}

// New checks a graph and its configuration. It connects only for a goka application, to create its table.
// Of goka's options it refuses those that replace its storage, its connections or the way it restores rows.
func New(config Config, graph *goka.GroupGraph, options ...goka.ProcessorOption) (*Stage, error) {
	taken, err := config.takeOptions(graph, options)
	if err != nil {
		return nil, err
	}
	if config, err = config.withDefaults(); err != nil {
		return nil, err
	}
	shape, err := shapeOf(config.Name, graph)
	if err != nil {
		return nil, err
	}
	if config.NoTopics && shape.needsTopics() {
		return nil, fmt.Errorf("graph %s cannot run with Config.NoTopics: it has an output, a gate, or an input that is not Stateless", shape.group)
	}
	st := &Stage{shape: shape, config: config, options: taken, log: config.Logger}
	st.flow = kafka.NewFlow(config.TransactionTimeout)
	st.monitor = kafka.NewMonitor(st.log.With("group", shape.group), config.SessionTimeout)
	st.prepareTable()
	return st, nil
}

// Run is [New] and [Stage.Run].
func Run(ctx context.Context, config Config, graph *goka.GroupGraph, options ...goka.ProcessorOption) error {
	st, err := New(config, graph, options...)
	if err != nil {
		return err
	}
	return st.Run(ctx)
}

// Run works until ctx ends, then commits what is finished and returns nil. It rides out broker outages and
// rebalances by itself. An error means that going on could lose or repeat records, and says what to do.
// A Stage runs once.
func (st *Stage) Run(ctx context.Context) error {
	defer st.enter(lifecycle.Stopped, "")
	err := st.run(ctx)
	if kafka.Denied(err) && strings.Contains(err.Error(), "AUTHORIZATION") {
		return fmt.Errorf("%w; `orderly plan` lists the ACLs that a stage needs", err)
	}
	return err
}

func (st *Stage) run(ctx context.Context) error {
	self, err := claimIdentity(st.config.StateDir, st.shape.group)
	if err != nil {
		return err
	}
	defer self.release()
	st.dir = self.dir
	st.cluster, err = st.monitor.Dial(ctx, st.config.Config)
	if err == nil {
		defer st.cluster.Close()
		st.topics, err = topics.Open(ctx, st.cluster, &st.shape.layout, st.topicsConfig(self.dir))
	}
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	st.shape.adoptInputs()
	st.placement = st.topics.Placement.Rule

	member := &kafka.Member{
		Cluster: st.cluster, Group: st.shape.group, Instance: self.id, Topics: st.topics.Subscribed(),
		SessionTimeout: st.config.SessionTimeout, RebalanceTimeout: st.config.DrainTimeout + 35*time.Second,
		Preferences: kafka.Preferences{Cached: st.topics.Rows.OnDisk(), Only: st.config.Isolate, Standbys: st.wantedStandbys()},
	}
	member.Brisk = st.config.Standbys > 0
	err = st.rejoin(ctx, member)
	if errors.Is(err, kafka.ErrRefused) {
		member.Drop()
	} else {
		member.Leave()
		st.topics.Own.Stopped(ctx, err)
	}
	return errors.Join(err, st.topics.Close())
}

func (st *Stage) topicsConfig(dir string) topics.Config {
	c := &st.config
	return topics.Config{
		Creation: catalog.Creation(c.Creation), Start: catalog.Point(c.Start), Retain: c.Retain, AcceptPartitions: c.AcceptPartitions,
		Placement: st.givenPlacement(), NoTopics: c.NoTopics, Dir: dir, CacheBytes: c.CacheMiB << 20, Log: st.log,
		Waiting:    func(topic string) { st.enter(lifecycle.WaitingForTopic, topic) },
		BeforeRead: st.beforeRead,
	}
}

func (st *Stage) beforeRead(ctx context.Context) error {
	for _, hook := range []func(context.Context) error{st.topics.CheckOutlets, st.config.Guard, st.config.BeforeRead} {
		if hook == nil {
			continue
		}
		if err := hook(ctx); err != nil {
			return err
		}
	}
	return nil
}

// enter changes the state. A change that the lifecycle refuses is a bug, but no reason to stop processing.
func (st *Stage) enter(state lifecycle.State, detail string) {
	if err := st.state.Enter(state, detail); err != nil {
		st.log.Error("the stage's status is wrong", "group", st.shape.group, "error", err)
	}
}

// rejoin serves generation after generation.
func (st *Stage) rejoin(ctx context.Context, member *kafka.Member) error {
	backoff := wait.Backoff{First: 20 * time.Millisecond, Max: 2 * time.Second}
	for failures := 0; ctx.Err() == nil; {
		if st.topics.Own.StandsBy() {
			st.standBy(ctx, member)
			continue
		}
		st.enter(lifecycle.Joining, "")
		began := time.Now()
		_, member.Preferences.Warm = st.standbys.status()
		err := member.Serve(ctx, st.serve)
		switch {
		case stopsStage(err):
			return err
		case err == nil || errors.Is(err, context.Canceled) || errors.Is(err, topics.ErrStandby) || errors.Is(err, kafka.ErrRejoin) || ctx.Err() != nil:
			continue
		case time.Since(began) > 5*time.Second:
			failures = 0
		}
		if err := st.topics.Confirm(ctx); err != nil {
			return err
		}
		st.log.Warn("starting over from the last commit", "group", st.shape.group, "error", err)
		st.enter(lifecycle.StartingOver, err.Error())
		st.noteRestart(err)
		_ = wait.Sleep(ctx, backoff.Jittered(failures)) // the loop sees the end
		failures++
	}
	return nil
}

func stopsStage(err error) bool {
	if errors.Is(err, store.ErrDamaged) {
		return false // the next session rebuilds it
	}
	return fault.IsFatal(err) || kafka.Denied(err) ||
		errors.Is(err, kafka.ErrRefused) || errors.Is(err, formats.ErrFormat) || errors.Is(err, store.ErrDisk)
}
