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

// maxAhead is how far ahead of the clock an event may be, and still show that the source is live. One producer's
// wrong clock would otherwise end a replay.
const maxAhead = time.Minute

// maxTimerName bounds a name, which is part of a row's key.
const maxTimerName = 255

// Timing is what a graph needs for named timers.
type Timing struct {
	// Input is the one whose topic the timers' records have.
	Input int
	Fire  Handler
	// Describe, if set, gives a timer's record the key and headers that go with its ordering key.
	Describe func(key []byte, r *formats.Record)
	// AddsToWindows is true if the graph has both windows and timers of its own. The lanes then keep [Lane.Fired].
	AddsToWindows bool
}

// timed is what one attempt has to do with time.
type timed struct {
	// eventTime is zero until it is read.
	eventTime time.Time
	// firing is the name of the timer that the attempt is for, or empty.
	firing string
	// since is the event time at which that timer counts as firing. It is later than its own if it was set too late.
	since int64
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
	newest, plausible, millis := &t.lane.due.newest, &t.lane.due.plausible, at.UnixMilli()
	if millis > plausible.Load() {
		plausible.Store(t.Now().Add(maxAhead).UnixMilli())
	}
	if millis > plausible.Load() {
		return
	}
	for known := newest.Load(); known < millis; known = newest.Load() {
		newest.CompareAndSwap(known, millis)
	}
}

// Firing returns the name of the timer that the task is for, or nothing.
func (t *Task) Firing() string { return t.timed.firing }

func (t *Task) listedTimers() settings {
	var buffer [128]byte
	list, err := formats.DecodeSettings(t.Effects.Get(formats.AppendTimersKey(buffer[:0], t.key)))
	t.Effects.MustRead(err)
	return list
}

func (t *Task) listTimers(list settings) {
	var buffer [128]byte
	t.SetRow(formats.AppendTimersKey(buffer[:0], t.key), formats.EncodeSettings(list))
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
	t.indexDue(due, setAt)
}

func (t *Task) indexDue(due formats.Due, setAt int64) {
	t.putDue(due, formats.EncodeSetAt(setAt))
	if !t.timed.set || due.At < t.timed.earliest {
		t.timed.earliest, t.timed.set = due.At, true
	}
}

// SetTimer has the timer of that name fire for the task's key at a time, in place of an earlier setting.
func (t *Task) SetTimer(name string, at time.Time) {
	switch {
	case t.lane.graph.timing == nil || t.stateless():
		t.Effects.Fail(fault.Fatal(errors.New("SetTimer needs a Timer handler, and an input that is not Stateless")))
	case name == "" || len(name) > maxTimerName:
		t.Effects.Fail(fault.Permanent(ReasonUnencodable, fmt.Errorf("a timer's name must have 1 to %d bytes, and has %d", maxTimerName, len(name))))
	}
	t.changeTimer(t.listedTimers(), formats.Timer{Name: name, At: at.UnixMilli()})
}

// CancelTimer removes the key's timer of that name, unless it is overdue, and reports whether it did.
func (t *Task) CancelTimer(name string) bool {
	list := t.listedTimers()
	return len(list) > 0 && t.changeTimer(list, formats.Timer{Name: name, At: formats.Cancelled})
}

// changeTimer sets or cancels a timer, and reports whether that has taken the place of one.
func (t *Task) changeTimer(list settings, timer formats.Timer) (replaced bool) {
	if t.timed.firing != "" {
		return t.changeByTimer(list, timer)
	}
	if len(list) == 1 && list[0].Timer == timer {
		return true
	}
	// Had the event come on time, the timers before it would have fired first. So it leaves them alone.
	at := t.changeTime(list)
	replaced = t.unschedule(list, func(s formats.Setting) bool { return s.Name == timer.Name && s.At >= at })
	list = t.schedule(list, formats.Setting{Timer: timer, Since: list.latest(at)}).pruned()
	if i := list.spare(); i >= 0 {
		t.unlist(list[i].Timer)
		list = slices.Delete(list, i, i+1)
	}
	t.listTimers(list)
	return replaced
}

// changeTime returns the event's time. A key's first timer can do without one.
func (t *Task) changeTime(list settings) int64 {
	if _, err := t.readEventTime(); err != nil && len(list) == 0 {
		return t.Now().UnixMilli()
	}
	return t.EventTime().UnixMilli()
}

// changeByTimer takes effect at the time of the timer that fires, before what later events have done.
func (t *Task) changeByTimer(list settings, timer formats.Timer) (replaced bool) {
	since := t.timed.since
	replaced = t.unschedule(list, func(s formats.Setting) bool { return s.Name == timer.Name && s.Since <= since })
	if timer.At < list.nextChange(timer.Name, since) {
		list = t.schedule(list, formats.Setting{Timer: timer, Since: since})
	}
	t.listTimers(list) // fire prunes it, since the handler may set more
	return replaced
}

// unschedule cancels the timers that match, and reports whether there were any.
func (t *Task) unschedule(list settings, match func(formats.Setting) bool) (found bool) {
	for i, s := range list {
		if s.At != formats.Cancelled && match(s) {
			t.putDue(formats.Due{Timer: s.Timer, Key: t.key}, nil)
			list[i].At, found = formats.Cancelled, true
		}
	}
	return found
}

// schedule adds a setting. If the same timer is pending already, it fires once.
func (t *Task) schedule(list settings, s formats.Setting) settings {
	if list.index(s.Timer) >= 0 {
		s.At = formats.Cancelled
	}
	if s.At != formats.Cancelled {
		t.addDue(formats.Due{Timer: s.Timer, Key: t.key})
	}
	return append(list, s)
}

// unlist has a timer fire without being on its key's list.
func (t *Task) unlist(timer formats.Timer) {
	if timer.At != formats.Cancelled {
		t.putDue(formats.Due{Timer: timer, Key: t.key}, nil)
		t.addDue(formats.Due{Timer: timer, Key: t.key, Unlisted: true})
	}
}

// claimTimer takes a timer off its key's list, and reports whether it is still to fire. The key's earlier records may
// have cancelled it since it was admitted.
func (t *Task) claimTimer(list settings, due formats.Due) (since int64, pending bool) {
	i := list.index(due.Timer)
	if due.Unlisted || i < 0 {
		return due.At, due.Unlisted
	}
	since = max(due.At, list[i].Since)
	t.listTimers(slices.Delete(list, i, i+1))
	return since, true
}

func (t *Task) fire() error {
	due, err := formats.DecodeDue(t.Record.Value)
	if err != nil || !bytes.Equal(due.Key, t.key) {
		return fault.Permanent(ReasonUndecodable, errors.New("a timer's record was changed; replay it as it was, or discard it"))
	}
	list := t.listedTimers()
	if first := list.earliest(); first.At < due.At && list.index(due.Timer) >= 0 && !due.Unlisted {
		t.giveWay(due, first)
		return nil
	}
	others := len(list) > 1 || due.Unlisted
	since, pending := t.claimTimer(list, due)
	if !pending {
		return nil
	}
	t.timed.firing, t.timed.since, t.timed.eventTime = due.Name, since, time.UnixMilli(due.At)
	err = t.lane.graph.timing.Fire(t)
	if err == nil && (others || t.timed.set) {
		t.pruneTimers()
	}
	return err
}

// giveWay puts a timer back in the index, behind an earlier one of its key that was set after the scan.
func (t *Task) giveWay(due formats.Due, earlier formats.Timer) {
	t.indexDue(due, 0)
	// A repair may have dropped the earlier one's record, and then nothing else would fire it.
	first := formats.Due{Timer: earlier, Key: t.key}
	if t.Effects.Get(first.Append([]byte(formats.DuePrefix))) == nil {
		t.addDue(first)
	}
}

func (t *Task) pruneTimers() {
	list := t.listedTimers()
	if kept := list.pruned(); len(kept) < len(list) {
		t.listTimers(kept)
	}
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
		t.claimTimer(t.listedTimers(), due)
		due.Unlisted = true
		r.Value = due.Append(nil)
	}
	return r
}

// noTime is before every time.
const noTime = math.MinInt64
