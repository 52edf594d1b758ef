package lane

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
)

// This file has event time and named timers as a handler sees them. due.go finds the timers that are due.
//
// A timer fires as a record of its key. So it waits behind the key's other records, and is retried, quarantined and
// repaired as they are.

// ReasonBadTime is the reason code for a record whose event time cannot be read or used.
const ReasonBadTime = "event_time_invalid"

// maxTimerName bounds a name, which is part of a row's key.
const maxTimerName = 255

// Timing is what a graph needs for named timers.
type Timing struct {
	// Input is the one whose topic the timers' records have.
	Input int
	Fire  Handler
	// Describe, if set, gives a timer's record the key and headers that go with its ordering key.
	Describe func(key []byte, r *formats.Record)
}

// timed is what one attempt has to do with time.
type timed struct {
	// eventTime is zero until it is read.
	eventTime time.Time
	// firing is the name of the timer that the attempt is for, or empty.
	firing string
	// earliest is the time of the first timer that it has set, if set is true.
	earliest int64
	set      bool
	shares   []Share
}

// SetTiming gives the graph named timers. All its inputs must be there.
func (g *Graph) SetTiming(timing Timing) {
	g.timing = &timing
	for i := range g.Inputs[:g.repairs()] {
		in, plain := &g.Inputs[i], g.Inputs[i]
		in.Handle = func(t *Task) error {
			if t.Record.Offset == formats.TimerOffset {
				return t.fire()
			}
			t.noteEventTime()
			return plain.Handle(t)
		}
		in.OrderBy = func(dst []byte, r *formats.Record) []byte {
			if r.Offset != formats.TimerOffset {
				return plain.orderingKey(dst, r)
			}
			due, _ := formats.DecodeDue(r.Value) // fire reports the error
			return append(dst, due.Key...)
		}
	}
}

// EventTime returns when the record's event happened, or the time of the timer that fires.
func (t *Task) EventTime() time.Time {
	at, err := t.readEventTime()
	switch {
	case fault.Wait(err) > 0:
		t.Effects.Fail(err)
	case err != nil:
		t.Effects.Fail(fault.Permanent(ReasonBadTime, err))
	}
	return at
}

func (t *Task) readEventTime() (at time.Time, err error) {
	switch in := t.attempt.input; {
	case !t.timed.eventTime.IsZero():
		return t.timed.eventTime, nil
	case in == nil || t.source.kind == inputTask && t.isRepair():
		return t.Now(), nil
	case in.Time != nil:
		at, err = in.Time(t)
	default:
		at = birth(&t.Record)
	}
	if err == nil {
		t.timed.eventTime = at
	}
	return at, err
}

// noteEventTime keeps the latest time of the records that come from Kafka, for TakeNewest.
func (t *Task) noteEventTime() {
	at, err := t.readEventTime()
	if err != nil || !t.Fetched() {
		return // a handler that needs the time fails when it asks
	}
	newest, millis := &t.lane.due.newest, at.UnixMilli()
	for known := newest.Load(); known < millis; known = newest.Load() {
		newest.CompareAndSwap(known, millis)
	}
}

// Firing returns the name of the timer that the task is for, or nothing.
func (t *Task) Firing() string { return t.timed.firing }

func (t *Task) listedTimers() []formats.Timer {
	var buffer [128]byte
	timers, err := formats.DecodeTimers(t.Effects.Get(formats.AppendTimersKey(buffer[:0], t.key)))
	t.Effects.MustRead(err)
	return timers
}

func (t *Task) listTimers(timers []formats.Timer) {
	var buffer [128]byte
	t.SetRow(formats.AppendTimersKey(buffer[:0], t.key), formats.EncodeTimers(timers))
}

func (t *Task) findTimer(name string) (timers []formats.Timer, index int) {
	timers = t.listedTimers()
	return timers, slices.IndexFunc(timers, func(timer formats.Timer) bool { return timer.Name == name })
}

func (t *Task) putDue(due formats.Due, row []byte) {
	var buffer [128]byte
	t.Effects.Put(due.Append(append(buffer[:0], formats.DuePrefix...)), row)
}

// addDue puts a timer in the index. One that a timer sets is as old as that one, since it rests on no new input.
func (t *Task) addDue(due formats.Due) {
	setAt := int64(0)
	if t.timed.firing == "" {
		setAt = t.Now().UnixMilli()
	}
	t.putDue(due, formats.EncodeSetAt(setAt))
	if !t.timed.set || due.At < t.timed.earliest {
		t.timed.earliest, t.timed.set = due.At, true
	}
}

// overdue reports whether a timer's time is before the event's. Had the event come on time, the timer would have fired
// first. So the event leaves it alone, and a backlog gives the same result as live input.
func (t *Task) overdue(timer formats.Timer) bool {
	return t.timed.firing == "" && timer.At < t.EventTime().UnixMilli()
}

// SetTimer has the timer of that name fire for the task's key at a time, in place of an earlier setting.
func (t *Task) SetTimer(name string, at time.Time) {
	switch {
	case t.lane.graph.timing == nil || t.stateless():
		t.Effects.Fail(fault.Fatal(errors.New("SetTimer needs a Timer handler, and an input that is not Stateless")))
	case name == "" || len(name) > maxTimerName:
		t.Effects.Fail(fault.Permanent(ReasonUnencodable, fmt.Errorf("a timer's name must have 1 to %d bytes, and has %d", maxTimerName, len(name))))
	}
	timer := formats.Timer{Name: name, At: at.UnixMilli()}
	timers, i := t.findTimer(name)
	switch {
	case i < 0:
		timers = append(timers, timer)
	case timers[i] == timer:
		return
	default:
		t.putDue(formats.Due{Timer: timers[i], Key: t.key}, nil)
		if t.overdue(timers[i]) {
			t.addDue(formats.Due{Timer: timers[i], Key: t.key, Unlisted: true})
		}
		timers[i] = timer
	}
	t.listTimers(timers)
	t.addDue(formats.Due{Timer: timer, Key: t.key})
}

// CancelTimer removes the key's timer of that name, unless it is overdue, and reports whether it did.
func (t *Task) CancelTimer(name string) bool {
	timers, i := t.findTimer(name)
	if i < 0 || t.overdue(timers[i]) {
		return false
	}
	t.putDue(formats.Due{Timer: timers[i], Key: t.key}, nil)
	t.listTimers(slices.Delete(timers, i, i+1))
	return true
}

// claimTimer takes the timer of a record off its key's list, and reports whether it is still to fire. The key's
// earlier records may have cancelled it since it was admitted.
func (t *Task) claimTimer(r *formats.Record) (timer formats.Timer, pending bool) {
	due, err := formats.DecodeDue(r.Value)
	if err != nil || !bytes.Equal(due.Key, t.key) {
		t.Effects.Fail(fault.Permanent(ReasonUndecodable, errors.New("a timer's record was changed; replay it as it was, or discard it")))
	}
	if due.Unlisted {
		return due.Timer, true
	}
	timers := t.listedTimers()
	i := slices.Index(timers, due.Timer)
	if i >= 0 {
		t.listTimers(slices.Delete(timers, i, i+1))
	}
	return due.Timer, i >= 0
}

func (t *Task) fire() error {
	timer, pending := t.claimTimer(&t.Record)
	if !pending {
		return nil
	}
	t.timed.firing, t.timed.eventTime = timer.Name, time.UnixMilli(timer.At)
	return t.lane.graph.timing.Fire(t)
}

// leavingRecord returns the task's record for the quarantine. A timer goes there whole, off its key's list, so that
// a replay fires it and a discard leaves nothing behind.
func (t *Task) leavingRecord() formats.Record {
	r := t.Record
	if r.Offset != formats.TimerOffset {
		return r
	}
	due, err := formats.DecodeDue(r.Value)
	if err == nil && bytes.Equal(due.Key, t.key) {
		t.claimTimer(&r)
		due.Unlisted = true
		r.Value = due.Append(nil)
	}
	return r
}

// noTime is before every time.
const noTime = math.MinInt64
