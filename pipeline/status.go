package pipeline

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
)

const running, restoring = "running", "restoring state"

// Status is a stage instance at one moment.
type Status struct {
	Group string `json:"group"`
	// State is "running", or says what the instance waits for.
	State string `json:"state"`
	// Counts are totals since the start: records, commits, aborts, retries, quarantined, parked, repairs,
	// and the names given to [Context.Count].
	Counts map[string]int64 `json:"counts"`
	// Delivering is the total time spent in [Stream.Deliver].
	Delivering time.Duration `json:"delivering_ns"`
	// Throttled is the total time for which a Kafka quota has delayed the instance's reads or writes.
	Throttled time.Duration `json:"throttled_ns"`
	// Paused is the rejection for which delivery is paused, and empty while it is not.
	Paused string `json:"paused,omitempty"`
	// Restoring is how many offsets of the table are still to be read before the instance runs.
	Restoring int64        `json:"restoring"`
	Lanes     []LaneStatus `json:"lanes"`
}

// LaneStatus is one partition number that an instance owns.
type LaneStatus struct {
	Partition int32 `json:"partition"`
	// Records counts the input records that this instance has committed, since its start.
	Records int64 `json:"records"`
	// Lag is how many offsets of the inputs are known to be readable and are not committed.
	Lag int64 `json:"lag"`
	// InFlight counts the records that are started and not behind the watermark.
	InFlight int64 `json:"in_flight"`
	// Held and Blocked count the records in the durable queues, and BlockedKeys the keys behind a failure.
	Held        int64 `json:"held"`
	Blocked     int64 `json:"blocked"`
	BlockedKeys int64 `json:"blocked_keys"`
	// Deferred counts the records that wait at a gate.
	Deferred int64 `json:"deferred"`
	// Oldest is what holds the watermark, if anything does.
	Oldest *Unfinished `json:"oldest,omitempty"`
}

// Unfinished is a record that has not finished.
type Unfinished struct {
	Offset int64     `json:"offset"`
	Topic  string    `json:"topic"`
	Key    string    `json:"key"`
	Since  time.Time `json:"since"`
	Error  string    `json:"error,omitempty"`
}

// Status may be called at any time.
func (st *Stage) Status() Status {
	st.statusMu.Lock()
	status := Status{Group: st.group, State: st.state, Counts: maps.Clone(st.counts), Delivering: time.Duration(st.delivering.Load())}
	records := maps.Clone(st.records)
	if st.state == restoring {
		status.Restoring = st.rows.Unread()
	}
	st.statusMu.Unlock()
	status.Throttled = st.monitor.Throttled()
	if s := st.current.Load(); s != nil {
		if cause := s.pauseCause(); cause != nil {
			status.Paused = cause.Error()
		}
		for _, number := range slices.Sorted(maps.Keys(s.lanes)) {
			lane := s.lanes[number].status()
			lane.Records = records[number]
			status.Lanes = append(status.Lanes, lane)
		}
	}
	return status
}

func (l *lane) status() LaneStatus {
	l.mu.Lock()
	defer l.mu.Unlock()
	status := LaneStatus{
		Partition: l.number, InFlight: l.windowed.Load(), Held: l.waiting[formats.Held].entries.Load(),
		Blocked: l.waiting[formats.Blocked].entries.Load(), BlockedKeys: l.waiting[formats.Blocked].keys.Load(),
		Deferred: l.waiting[formats.Deferred].entries.Load(),
	}
	for input, next := range l.committed {
		if next >= 0 {
			status.Lag += max(l.stable[input], l.ends[input], next) - next
		}
	}
	if c := l.first; c != nil {
		status.Oldest = &Unfinished{Offset: c.next - 1, Topic: l.inputs[c.input].Topic, Key: string(c.scope), Since: c.admitted}
		if c.lastErr != nil {
			status.Oldest.Error = c.lastErr.Error()
		}
	}
	return status
}

func (st *Stage) setState(state string) {
	st.statusMu.Lock()
	defer st.statusMu.Unlock()
	st.state = state
}

func (st *Stage) tally(name string, n int64) {
	st.statusMu.Lock()
	defer st.statusMu.Unlock()
	st.counts[name] += n
}

func (st *Stage) tallyLane(number int32, h *harvest) {
	st.statusMu.Lock()
	defer st.statusMu.Unlock()
	for name, n := range h.counts {
		st.counts[name] += n
	}
	st.counts["records"] += h.records
	st.records[number] += h.records
}

// Drain waits until this instance has committed all that its partitions held when it was called, and no
// queue of theirs waits for a time. A gate that stays shut therefore keeps it waiting.
func (st *Stage) Drain(ctx context.Context) error {
	var ends kafka.Offsets
	for {
		s := st.current.Load()
		if s != nil && ends == nil {
			var err error
			if ends, err = st.cluster.Ends(ctx, st.subscribed()...); err != nil {
				return err
			}
		}
		if s != nil && s.reached(ends) {
			return nil
		}
		if err := wait.Sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}

func (s *session) reached(ends kafka.Offsets) bool {
	for _, l := range s.lanes {
		l.mu.Lock()
		done := !l.ready.some && !l.committing && l.first == nil
		for _, timers := range l.timers.byKey {
			done = done && len(timers) == 0
		}
		for input, next := range l.committed {
			done = done && (next < 0 || next >= ends[s.inputs[input].Topic][l.number])
		}
		l.mu.Unlock()
		if !done {
			return false
		}
	}
	return true
}
