package lane

import (
	"bytes"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/internal/scheduler"
)

// start makes one attempt at the task.
func (t *Task) start() error {
	t.attempt.now, t.attempt.handled = time.Time{}, false
	t.lane.set.health.Begin(&t.job.Retry, t.slot.Admitted())
	return t.guard((*Task).dispatch)
}

func (t *Task) dispatch() error {
	switch t.source.kind {
	case inputTask:
		return t.handleInput()
	case resumeTask:
		return t.resume()
	case retrialTask:
		return t.retrial()
	case wakeTask:
		return t.wake()
	case visitTask:
		if t.Blocked() || t.source.gateShut {
			return nil
		}
		return t.source.visit.Handle(t)
	case fedTask:
		t.attempt.replayed = true // a rejection is final at once, since no input flows that could prove it
		return t.source.fed.Visit.Handle(t)
	default:
		return nil
	}
}

func (t *Task) handleInput() error {
	t.attempt.input = &t.lane.graph.Inputs[t.source.input]
	switch {
	case t.isRepair():
		return t.repair()
	case t.stateless():
		return t.handle()
	case t.source.keyErr != nil:
		t.quarantine(ReasonBadKey, t.source.keyErr.Error(), []byte(looseKey))
		return nil
	case t.Blocked():
		t.Queue(formats.Blocked).PushBack(t.blockedEntry(), t.Now())
		return nil
	}
	return t.handle()
}

// resume handles the first record that waits in the key's blocked queue, if its time has come.
func (t *Task) resume() error {
	q := t.Queue(formats.Blocked)
	if q.Len() == 0 || q.Head.ParkedBy != "" || time.UnixMilli(q.Head.WakeAt).After(t.Now()) {
		return nil
	}
	entry, input := t.pop(q)
	t.Record, t.attempt.input = entry.Record, &t.lane.graph.Inputs[input]
	t.attempt.since, t.attempt.replayed = entry.Since, q.Head.Reason == reasonReplaying
	q.Head.Attempts, q.Head.Reason, q.Head.Message = 0, ReasonResuming, ""
	if entry.Offset == formats.BlankOffset {
		return nil
	}
	if t.stateless() {
		return t.handle()
	}
	t.key = t.attempt.input.orderingKey(t.key[:0], &t.Record)
	if !bytes.Equal(t.scope, t.lane.graph.scopeOf(nil, t.key)) {
		t.key = append(t.key[:0], t.scope...)
		t.Quarantine(ReasonBadKey, "the replayed record has another ordering key than the one it waited under; produce it anew instead")
		return nil
	}
	return t.handle()
}

// wake runs the graph's Wake for a held queue that is due.
func (t *Task) wake() error {
	held := t.Queue(formats.Held)
	if held.Len() == 0 || t.lane.graph.Wake == nil {
		return nil
	}
	if t.Blocked() || t.source.gateShut {
		// Try later: Wake must not overtake a failed record, or take a deferred one for missing.
		wait := 200 * time.Millisecond
		if t.Queue(formats.Blocked).Head.ParkedBy != "" {
			wait = scheduler.MaxBackoff
		}
		held.WakeAt(t.Now().Add(wait))
		return nil
	}
	held.Head.WakeAt = 0
	return t.lane.graph.Wake(t)
}

// handle runs the user's handler on the task's record.
func (t *Task) handle() error {
	config := &t.lane.set.config
	if config.Trace != nil {
		t.attempt.traced, t.attempt.endTrace = config.Trace(config.Shutdown.Handlers, config.Graph.Group, &t.Record)
	}
	t.attempt.handled = true
	return t.attempt.input.Handle(t)
}

func (t *Task) endTrace(err error) {
	if t.attempt.endTrace != nil {
		t.attempt.endTrace(err)
		t.attempt.traced, t.attempt.endTrace = nil, nil
	}
}
