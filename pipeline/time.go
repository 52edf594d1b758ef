package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/aggregate"
	"github.com/orderly/orderly/pipeline/internal/eventtime"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// Clock says how an input tells time. The zero value suits most.
type Clock struct {
	// Time returns the event time of c's record, and does nothing else. The default is the timestamp of the source
	// record that it descends from. An error is permanent unless it is a fault.RetryAfter.
	Time func(c *Context) (time.Time, error)
	// Delay is how long an event may take from its time to the source topic. The default is 1s.
	Delay time.Duration
	// Idle is how long a source of old events, as in a replay, must be silent to count as caught up with the present.
	// The default is 5s.
	Idle time.Duration

	// Holder is the group of an earlier stage with the same ordering keys and partitions. A key's timers wait while
	// that stage has records of the key in a queue.
	Holder string
	// Describe gives the record of a timer the key and headers that go with an ordering key. By default its key is that.
	Describe func(orderingKey []byte, r *formats.Record)
}

// EventTime returns when the event happened, as [Clock.Time] says. In a timer's handler it is the timer's time.
// Unlike [Context.Timestamp], it is the same in every stage and after any delay.
func (c *Context) EventTime() time.Time { return c.task.EventTime() }

// SetTimer has [Stream.Timer] run for the ordering key once the input is complete up to an event time. It replaces the
// key's timer of that name. If that one's time is before this event's, it fires all the same, as it would have
// without a backlog.
func (c *Context) SetTimer(name string, at time.Time) {
	if c.shape().main.Timer == nil {
		c.Fail(fault.Fatal(fmt.Errorf("graph %s sets a timer, but has no Timer handler", c.shape().group)))
	}
	c.task.SetTimer(name, at)
}

// CancelTimer removes the key's timer of that name, and reports whether it did. An event that happened after the
// timer's time is too late for that.
func (c *Context) CancelTimer(name string) bool { return c.task.CancelTimer(name) }

// Timer returns the name of the timer that fires, and is empty in any other handler.
func (c *Context) Timer() string { return c.task.Firing() }

// timed reports whether the graph has timers, its own or those of windows.
func (s *shape) timed() bool { return s.main.Timer != nil || len(s.aggregates) > 0 }

// addsToWindows reports whether windows must wait for the graph's own timers, which may add to them.
func (s *shape) addsToWindows() bool {
	return s.main.Timer != nil && slices.ContainsFunc(s.aggregates, func(a aggregate.Spec) bool { return a.Size > 0 })
}

// annotateFired adds to the metadata of an offset in the regroup topic how far the partition's timers have fired.
func (s *session) annotateFired(topic string, partition int32, note string) string {
	if shape := s.stage.shape; !shape.addsToWindows() || topic != aggregate.RegroupTopic(shape.group) {
		return note
	}
	return catalog.WithMark(note, eventtime.Mark(s.lanes.Lane(partition).Fired()))
}

func (s *shape) checkTime() error {
	switch main := s.main; {
	case main.Clock.Delay < 0 || main.Clock.Idle < 0:
		return errors.New("a Clock's Delay and Idle cannot be negative")
	case s.timed() && main.Stateless:
		return errors.New("a graph with timers or aggregates cannot have a Stateless input")
	}
	return nil
}

// addTime gives a session's graph its event times, timers and aggregates.
func (s *session) addTime(g *lane.Graph) {
	shape := s.stage.shape
	for i, in := range shape.inputs {
		if read := in.Clock.Time; read != nil {
			g.Inputs[i].Time = func(t *lane.Task) (time.Time, error) { return read(s.contextOf(t)) }
		}
	}
	if len(shape.aggregates) > 0 {
		regroup := shape.layout.Output(aggregate.RegroupTopic(shape.group))
		s.aggregates = aggregate.Set{Specs: shape.aggregates, Output: regroup, Limit: s.outputs[regroup].Limit}
		g.Combine = s.aggregates.Combine
	}
	if !shape.timed() {
		return
	}
	own := s.adapt(shape.main.Timer)
	fire := func(t *lane.Task) error {
		if window, ok := formats.WindowOf(t.Key()); ok {
			return s.aggregates.Close(t, window)
		}
		if own == nil {
			return fault.Fatal(fmt.Errorf("the timer %q is due, but graph %s has no Timer handler; keep one until no timer is pending", t.Firing(), shape.group))
		}
		t.Count("timers_fired")
		return own(t)
	}
	g.SetTiming(lane.Timing{
		Input: slices.Index(shape.inputs, shape.main), Fire: fire, Describe: shape.main.Clock.Describe, AddsToWindows: shape.addsToWindows(),
	})
}

// TimeStatus is how far event time has got in a stage with timers or windows.
type TimeStatus struct {
	// Complete is the event time up to which the input is known to be complete. It is zero until that is known.
	Complete time.Time `json:"complete,omitzero"`
	// Checked is when the instance last found all earlier stages, and its own, to have caught up, or else began to look.
	Checked time.Time `json:"checked"`
	// Group and Topic say whose reading of what it waits for, or waited for last.
	Group string `json:"group"`
	Topic string `json:"topic"`
}

// timeWarning is how long event time may stand still before the log says why.
const timeWarning = 30 * time.Second

// keepTime moves the lanes' event time until ctx ends. After an error it stands still, which is safe.
func (s *session) keepTime(ctx context.Context) error {
	st, settings := s.stage, s.stage.shape.main.Clock
	status := TimeStatus{Checked: time.Now()}
	publish := func() { s.timeStatus.Store(new(status)) }
	publish()
	upstream := eventtime.Upstream{
		Cluster: st.cluster, Pipeline: st.config.Name, Group: st.shape.group, Partitions: s.partitions,
		Awaiting: func(hop kafka.Hop) {
			status.Group, status.Topic = hop.Group, hop.Topic
			publish()
		},
	}
	if st.shape.main.Timer != nil {
		upstream.Holder = settings.Holder // windows do not wait for one key
	}
	if st.shape.addsToWindows() {
		upstream.Fired = new(lane.NoHorizon)
	}
	defer upstream.Close()
	clock := eventtime.Clock{
		Delay: cmp.Or(settings.Delay, time.Second), Idle: cmp.Or(settings.Idle, 5*time.Second), Lanes: s.lanes, Now: time.Now,
		Await: func() (map[string]bool, error) { return upstream.Await(ctx) }, Fired: upstream.Fired,
	}
	var warnings wait.Throttle
	for {
		slow := time.AfterFunc(timeWarning, s.warnOfTime)
		complete, err := clock.Round()
		slow.Stop()
		switch {
		case err == nil:
			status.Complete, status.Checked = cmp.Or(complete, status.Complete), time.Now()
			publish()
		case kafka.Denied(err):
			return fmt.Errorf("timers and windows need Describe on the topics and groups of earlier stages, and timers Read on the order table: %w", err)
		case ctx.Err() == nil && warnings.Allow(timeWarning):
			st.log.Warn("timers and windows wait, since it is not known how complete the input is", "group", st.shape.group, "error", err)
		}
		if err := wait.Sleep(ctx, eventtime.Every); err != nil {
			return err
		}
	}
}

func (s *session) warnOfTime() {
	now := s.timeStatus.Load()
	s.stage.log.Warn("timers and windows wait for a group to catch up", "group", s.stage.shape.group, "waits_for", now.Group, "topic", now.Topic)
}
