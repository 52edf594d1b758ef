package lane

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/scheduler"
)

// dueBatch is how many timers one scan of the index takes. It is all that a lane keeps of them in memory.
const dueBatch = 2048

// Time says which named timers may fire. Its times are in Unix milliseconds.
type Time struct {
	// Complete is the event time up to which the stage has handled all its input.
	Complete int64
	// Asked is when, by the clock, the search for Complete began. A timer that was set later waits for the next
	// Time, since its record may be the first of a backlog.
	Asked int64
	// Waiting has the ordering keys with records that still wait in an earlier stage. It must not change.
	Waiting map[string]bool
	// Fired, if set, is how far the timers of all partitions have fired, with their partial sums merged.
	Fired *Horizon
}

// holdsWindow reports whether an entry of the index closes a window that a timer may still add to.
func (t *Time) holdsWindow(due *formats.Due, setAt int64) bool {
	return t.Fired != nil && (due.At > t.Fired.Complete || setAt >= t.Fired.Asked) && formats.IsWindowKey(due.Key)
}

// dueTimers walks the index of a lane's named timers, in one pass for each Time.
type dueTimers struct {
	// newest is the latest event time that was handled since TakeNewest.
	newest atomic.Int64
	// plausible is the latest event time that is known not to be far ahead of the clock.
	plausible atomic.Int64

	// The lane's lock guards these. No timer is earlier than lowest, but those of the pass and the withheld ones.
	time   Time
	wanted bool
	lowest int64
	fired  fired

	// Only the lane's goroutine uses these. from is where the pass goes on, and nil when it has ended.
	pass  Time
	from  []byte
	batch [][]byte
	// withheld has the earliest timer of each key that was due while it was Waiting.
	withheld map[string]int64
}

func (d *dueTimers) init() {
	d.newest.Store(noTime)
	d.time.Complete, d.lowest, d.withheld = noTime, noTime, map[string]int64{}
	d.fired.reached, d.fired.committing = NoHorizon, NoHorizon
}

// refuseStrandedTimers fails if the table has timers that this graph would never fire.
func (l *Lane) refuseStrandedTimers() error {
	if l.table == nil || l.graph.timing != nil {
		return nil
	}
	var stranded error
	err := l.table.Scan([]byte(formats.DuePrefix), nil, func(_, _ []byte) bool {
		stranded = fault.Fatal(fmt.Errorf("partition %d has pending timers or open windows, but graph %s has no Timer handler and no aggregate; "+
			"keep those until nothing is pending", l.partition, l.graph.Group))
		return false
	})
	return cmp.Or(err, stranded)
}

// SetTime lets the lanes fire the timers that are due by now.
func (s *Set) SetTime(now Time) {
	for _, l := range s.lanes {
		l.mu.Lock()
		l.due.time, l.due.wanted = now, l.table != nil
		l.mu.Unlock()
		l.Nudge()
	}
}

// TakeNewest returns the latest event time of the records that were handled since the last call, if there were any.
func (s *Set) TakeNewest() (at time.Time, ok bool) {
	newest := int64(noTime)
	for _, l := range s.lanes {
		newest = max(newest, l.due.newest.Swap(noTime))
	}
	return time.UnixMilli(newest), newest != noTime
}

// NextDue returns a time that is not after the lane's earliest named timer, while no pass is under way.
func (l *Lane) NextDue() (millis int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.due.lowest
}

// noteTimers takes in the timers that a task has set. The lane is locked.
func (l *Lane) noteTimers(t *Task) {
	d := &l.due
	d.lowest = min(d.lowest, t.timed.earliest)
	if t.timed.firing != "" || t.source.timer {
		d.fired.owed = min(d.fired.owed, t.timed.earliest)
	}
	if t.timed.firing != "" && t.timed.earliest <= d.time.Complete {
		d.wanted = true
		l.Nudge()
	}
}

// namedTimers admits some of the timers that are due. None may pass a record that waits at a gate.
func (a *admission) namedTimers() {
	l, before := a.lane, a.admitted
	if l.graph.timing == nil || l.deferring() {
		return
	}
	for a.admitted-before < scheduler.Burst && a.open() {
		key, err := l.nextDue()
		var t *Task
		if key != nil && err == nil {
			t, err = l.takeDue(key)
		}
		if err != nil {
			l.set.config.Shutdown.Fail(fault.Fatal(fmt.Errorf("read the timers of partition %d: %w", l.partition, err)))
		}
		if t == nil {
			break
		}
		a.admit(t)
	}
	a.startSince(before)
}

// nextDue returns the table key of the next timer that is due, or nil.
func (l *Lane) nextDue() ([]byte, error) {
	d := &l.due
	for len(d.batch) == 0 {
		if d.from == nil {
			l.beginPass()
		}
		if d.from == nil {
			return nil, nil
		}
		if err := l.scanDue(); err != nil {
			return nil, err
		}
	}
	key := d.batch[0]
	d.batch = d.batch[1:]
	return key, nil
}

// beginPass follows the end of a pass, and begins the next if one is wanted.
func (l *Lane) beginPass() {
	l.mu.Lock()
	defer l.mu.Unlock()
	d := &l.due
	if d.wanted {
		d.begin()
	}
	if d.from == nil && d.fired.passing {
		d.fired.passing = false
		l.settleFired()
	}
}

func (d *dueTimers) begin() {
	d.pass, d.wanted = d.time, false
	d.fired.begin(d.pass)
	for key, at := range d.withheld {
		if !d.pass.Waiting[key] {
			d.lowest = min(d.lowest, at)
			delete(d.withheld, key)
		}
	}
	if d.lowest <= d.pass.Complete {
		d.from, d.lowest = formats.AppendMillis([]byte(formats.DuePrefix), d.lowest), math.MaxInt64
	}
}

// scanDue fills the batch, or ends the pass.
func (l *Lane) scanDue() error {
	d := &l.due
	from, left, owed := d.from, int64(math.MaxInt64), int64(math.MaxInt64)
	d.from, d.batch = nil, nil
	var unreadable error
	err := l.table.Scan([]byte(formats.DuePrefix), from, func(key, row []byte) bool {
		due, errKey := formats.DecodeDue(key[len(formats.DuePrefix):])
		setAt, errRow := formats.DecodeSetAt(row)
		unreadable = cmp.Or(errKey, errRow)
		switch {
		case unreadable != nil:
			return false
		case due.At > d.pass.Complete:
			left = min(left, due.At)
			return false
		case len(d.batch) == dueBatch:
			d.from = bytes.Clone(key)
			return false
		case d.pass.holdsWindow(&due, setAt):
			left = min(left, due.At)
		case setAt >= d.pass.Asked:
			left = min(left, due.At)
			if !formats.IsWindowKey(due.Key) {
				owed = min(owed, due.At)
			}
		case d.pass.Waiting[string(due.Key)]:
			earlier, known := d.withheld[string(due.Key)]
			if !known || due.At < earlier {
				d.withheld[string(due.Key)] = due.At
			}
		default:
			d.batch = append(d.batch, bytes.Clone(key))
		}
		return true
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	d.lowest, d.fired.owed = min(d.lowest, left), min(d.fired.owed, owed)
	return cmp.Or(unreadable, err)
}

// takeDue moves a timer from the index to a task. As at a gate, those writes show at once, outlast a retry, and
// commit with the task. It returns nil if the session has ended.
func (l *Lane) takeDue(indexKey []byte) (*Task, error) {
	timing, value := l.graph.timing, indexKey[len(formats.DuePrefix):]
	due, _ := formats.DecodeDue(value) // the scan has read it
	t := l.newTask(inputTask)
	t.source.input = timing.Input
	t.Record = formats.Record{Key: due.Key, Value: value, Position: formats.Position{
		Topic: l.graph.Inputs[timing.Input].Topic, Partition: l.partition, Offset: formats.TimerOffset, Timestamp: time.UnixMilli(due.At),
	}}
	t.setKey(append(t.key[:0], due.Key...))
	t.Effects.Put(indexKey, nil)
	if window, ok := formats.WindowOf(due.Key); ok {
		if err := t.markClosed(window); err != nil {
			return nil, err
		}
	} else if timing.Describe != nil {
		timing.Describe(due.Key, &t.Record)
	}
	if !l.carry(t) {
		return nil, nil
	}
	t.source.timer = !formats.IsWindowKey(due.Key)
	if t.source.timer {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.due.fired.running++
	}
	return t, nil
}

// markClosed raises the mark by which a late event is known once its window is gone. All the lane's windows share
// the row, so only the lane's goroutine may write it.
func (t *Task) markClosed(window formats.Window) error {
	key := formats.AppendClosedKey(nil, window.Aggregate)
	row, err := t.lane.table.Get(key)
	if err != nil {
		return err
	}
	closed, err := formats.DecodeClosed(row)
	if window.End > closed {
		t.Effects.Put(key, formats.EncodeClosed(window.End))
	}
	return err
}
