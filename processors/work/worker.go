package work

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/work/internal/share"
)

// lastWrites is how long a stop waits, after cancelling the handlers, for their jobs to be given back.
const lastWrites = 3 * time.Second

// Worker is one member of a share group.
type Worker struct {
	*runner
	dispatcher dispatcher
	// subscriptions are the source and the repair topic, each with its member. They are in two groups, since within one the
	// broker would divide the workers between the topics.
	subscriptions [2]*subscription
	members       [2]*share.Member

	// A stop ends these in turn: running at once, handlers after the drain, and writes last.
	running, handlers, writes context.Context
	fail                      context.CancelCauseFunc
}

// Open checks the cluster as [Queue.Inspect] does, makes the topics, sets up the groups and waits for the sink.
func (c Config) Open(ctx context.Context) (*Worker, error) {
	r, err := c.open(ctx, Shared)
	if err != nil {
		return nil, err
	}
	w := &Worker{runner: r}
	if err := w.join(ctx); err != nil {
		r.Close()
		return nil, err
	}
	return w, nil
}

func (w *Worker) join(ctx context.Context) (err error) {
	w.dispatcher = dispatcher{limits: w.limits, startSlot: w.serve, wake: func() {
		w.members[0].Wake()
		w.members[1].Wake()
	}}
	start, err := w.resolveStart(ctx)
	if err != nil {
		return err
	}
	for _, group := range []string{w.Group, w.Stage()} {
		if err := configureGroup(ctx, w.cluster, group); err != nil {
			return err
		}
	}
	if err := w.recordRules(ctx); err != nil {
		return err
	}
	pinned, err := w.pin(ctx, w.migration)
	if err != nil {
		return err
	}
	if start != nil && pinned.Unused {
		if err := w.startAt(ctx, start); err != nil {
			return err
		}
	}
	if w.subscriptions[0], err = w.openSubscription(ctx, w.source); err != nil {
		return err
	}
	if w.subscriptions[1], err = w.openSubscription(ctx, w.repairs); err != nil {
		return err
	}
	if err := w.checkDatabaseOnce(ctx); err != nil {
		return err
	}
	for i, f := range w.subscriptions {
		if w.members[i], err = share.Join(w.cluster, f.group, f.topic, intake{w, f}, w.Logger); err != nil {
			return err
		}
	}
	return nil
}

// Run works until ctx ends, then finishes or gives back what it holds, and returns nil. It can be called once.
func (w *Worker) Run(ctx context.Context) error {
	defer w.Close()
	unwatch, err := w.metrics.watch(w.members[:])
	if err != nil {
		return err
	}
	defer unwatch()
	var stopHandlers, stopWrites context.CancelFunc
	w.running, w.fail = context.WithCancelCause(ctx)
	w.handlers, stopHandlers = context.WithCancel(context.WithoutCancel(ctx))
	w.writes, stopWrites = context.WithCancel(context.WithoutCancel(ctx))

	defer runtime.KeepAlive(make([]byte, min(w.limits.Workers, maxBallast/slotBallast)*slotBallast))

	var background sync.WaitGroup
	for _, m := range w.members {
		background.Go(func() { m.Run(w.writes, w.fail) })
	}
	background.Go(func() { w.watchSlots(w.writes) })
	background.Go(func() { w.writeReceipts(w.writes) })
	background.Go(func() { w.rescue(w.running) })
	background.Go(func() { w.failOn(w.watchSource(w.running)) })
	background.Go(func() { w.failOn(w.watchDatabase(w.running)) })
	background.Go(func() { w.followErasures(w.running) })
	background.Go(func() { w.watchPace(w.running) })
	reporter := &reporter{Worker: w}
	background.Go(func() { reporter.run(w.writes) })
	if w.migration != nil && w.migration.WorkTopic == w.Source {
		background.Go(func() { w.publish(w.writes, Shared, w.Status) })
	}
	<-w.running.Done()
	err = context.Cause(w.running)

	for _, j := range w.dispatcher.close() {
		w.background(func() { w.giveBack(j) })
	}
	w.drain(w.DrainTimeout)
	stopHandlers()
	w.drain(lastWrites)
	stopWrites()
	background.Wait()
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWrites)
	defer cancel()
	if err := w.receipts.Flush(last); err != nil {
		w.Logger.Warn("the last jobs have no receipts, and will run again", "error", err)
	}
	asked := ctx.Err() != nil && errors.Is(err, context.Cause(ctx))
	reporter.stopped(last, asked, err)
	if asked {
		// So that a backup of the idle database does not need the last jobs again.
		_ = w.checkDatabaseOnce(last) // the next start reports it
		return nil
	}
	return err
}

func (w *Worker) failOn(err error) {
	if err != nil {
		w.fail(err)
	}
}

func (w *Worker) drain(limit time.Duration) {
	for deadline := time.Now().Add(limit); !w.dispatcher.empty() && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
}

// Status is "running" once the broker has answered a fetch, unless every job fails.
func (w *Worker) Status() pipeline.Status {
	status := w.health.status(w.Group, w.dispatcher.holdsFailed())
	if w.members[0].Lock() == 0 {
		status.State = joining
	}
	return status
}

// watchPace warns when jobs depend on renewals, which a broker's restart or a long pause would cut short.
func (w *Worker) watchPace(ctx context.Context) {
	var warnings wait.Throttle
	for wait.Sleep(ctx, time.Second) == nil {
		p99, lock := w.metrics.handlerP99(), w.members[0].Lock()
		if lock > 0 && p99 > lock*8/10 && warnings.Allow(10*time.Minute) {
			w.Logger.Warn("p99 handler time is near or over the lock duration; locks are renewed, but a lost renewal repeats the job",
				"p99", p99.Round(time.Millisecond), "lock", lock, "remedy", fmt.Sprintf("raise share.record.lock.duration.ms of group %s", w.Group))
		}
	}
}
