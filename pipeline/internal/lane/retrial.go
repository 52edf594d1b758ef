package lane

import (
	"bytes"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/scheduler"
)

// awaitRetrial has the task's record, which is quarantined as entry id without proof, tried again later.
func (t *Task) awaitRetrial(id string) {
	s := t.lane.set
	replay := formats.Repair{Action: formats.Replay, ID: id, Row: t.key, Record: t.Record}
	parked := scheduler.Parked{Partition: t.lane.partition, Key: bytes.Clone(t.key), Replay: replay.Encode()}
	s.startRetrialsAfter(s.rejections.Remember(parked, s.config.Env.Now()))
}

// startRetrialsAfter does nothing if wait is zero.
func (s *Set) startRetrialsAfter(wait time.Duration) {
	if wait > 0 {
		s.config.Env.AfterFunc(wait, func() { s.startRetrials(s.rejections.Due(s.config.Env.Now())) })
	}
}

func (s *Set) startRetrials(due []*scheduler.Retrial) {
	for _, r := range due {
		l := s.Lane(r.Event.Partition)
		t := l.newTask(retrialTask)
		t.source.retrial = r
		t.setKey(append(t.key[:0], r.Event.Key...))
		l.inject(t)
	}
}

// retrial closes the entry and handles its record in one attempt, so a failure leaves the entry as it was.
// The record does not count as replayed, since no operator has vouched for it.
func (t *Task) retrial() error {
	r, err := formats.DecodeRepair(t.source.retrial.Event.Replay)
	if err != nil {
		return err
	}
	q := t.Queue(formats.Blocked)
	if q.Head.ParkedBy != r.ID {
		return nil // an operator came first
	}
	t.Record, t.attempt.input = r.Record, &t.lane.graph.Inputs[t.lane.graph.Input(r.Record.Topic)]
	t.Effects.Put(formats.AppendRepairedKey(nil, r.ID), []byte(r.Action))
	t.Count("repairs")
	t.note(r.ID, r.Action, "", nil)
	t.unpark(q)
	return t.handle()
}

func (l *Lane) retrialFailed(t *Task, err error) {
	s := l.set
	s.startRetrialsAfter(s.rejections.RetrialFailed(t.source.retrial, fault.IsRejected(err), s.config.Env.Now()))
	l.finishWith(t, func() {})
}
