package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/internal/lane"
	"github.com/orderly/orderly/pipeline/internal/lifecycle"
)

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
	// Standby are the partitions of other instances that this one keeps copies of, and Warm the copies that are current.
	Standby []int32 `json:"standby,omitempty"`
	Warm    []int32 `json:"warm,omitempty"`
	// Time is set while a stage with timers or windows runs.
	Time *TimeStatus `json:"time,omitempty"`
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
	state, text := st.state.Current()
	counts, records := st.counters.Totals()
	status := Status{Group: st.shape.group, State: text, Counts: counts, Delivering: st.counters.Delivering(), Throttled: st.monitor.Throttled()}
	if state == lifecycle.Restoring {
		status.Restoring = st.topics.Rows.Unread()
	}
	if s := st.current.Load(); s != nil {
		copies, warm := st.standbys.status()
		status.Standby, status.Warm = slices.Clone(copies.Standby), warm
		status.Paused, status.Time = errorText(s.lanes.PauseCause()), s.timeStatus.Load()
		for _, l := range s.lanes.Lanes() {
			status.Lanes = append(status.Lanes, laneStatus(l, records[l.Partition()]))
		}
	}
	return status
}

func laneStatus(l *lane.Lane, records int64) LaneStatus {
	now := l.Status()
	status := LaneStatus{
		Partition: l.Partition(), Records: records, Lag: now.Lag, InFlight: now.InFlight, Held: now.Entries[formats.Held],
		Blocked: now.Entries[formats.Blocked], BlockedKeys: now.Keys[formats.Blocked], Deferred: now.Entries[formats.Deferred],
	}
	if o := now.Oldest; o != nil {
		status.Oldest = &Unfinished{Offset: o.Offset, Topic: o.Topic, Key: o.Key, Since: o.Since, Error: errorText(o.Err)}
	}
	return status
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// Drain waits until this instance has committed all that its partitions held when it was called, and no
// queue of theirs waits for a time. A gate that stays shut therefore keeps it waiting.
func (st *Stage) Drain(ctx context.Context) error {
	var ends kafka.Offsets
	for {
		s := st.current.Load()
		if s != nil && ends == nil {
			var err error
			if ends, err = st.cluster.Ends(ctx, st.topics.Subscribed()...); err != nil {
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
	for _, l := range s.lanes.Lanes() {
		if !l.Reached(func(topic string) int64 { return ends[topic][l.Partition()] }) {
			return false
		}
	}
	return true
}
