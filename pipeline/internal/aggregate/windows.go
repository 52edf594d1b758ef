package aggregate

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// Counters in the stage's status.
const (
	CountLate   = "late_events"
	CountClosed = "windows_closed"
)

const closeTimer = "close"

// result is pipeline.Result with its value left as JSON. It is also a window's row.
type result struct {
	Key     string          `json:"key"`
	Start   time.Time       `json:"start,omitzero"`
	End     time.Time       `json:"end,omitzero"`
	Events  int64           `json:"events"`
	Value   json.RawMessage `json:"value"`
	Records []string        `json:"records,omitempty"`
}

// OrderBy appends the ordering key of a record of the regroup topic.
func OrderBy(dst []byte, r *formats.Record) []byte {
	return append(dst, formats.PartialKey(r.Value)...)
}

// Time returns the event time of such a record.
func Time(t *lane.Task) (time.Time, error) {
	partial, err := formats.DecodePartial(t.Record.Value)
	return time.UnixMilli(partial.Newest), err
}

// Handle merges a partial sum into its window, or sends it to the late topic if that is closed.
func (s *Set) Handle(t *lane.Task) error {
	partial, err := formats.DecodePartial(t.Record.Value)
	if err != nil {
		t.Quarantine("foreign_record", "this is no partial sum; only the stage itself may write to its regroup topic")
		return nil
	}
	window := &partial.Window
	spec, err := s.specOf(window)
	if err != nil {
		return err
	}
	sum := result{Key: window.Key, Events: int64(len(partial.Offsets)), Value: partial.Value}
	bounded := window.End > window.Start
	if bounded {
		sum.Start, sum.End = time.UnixMilli(window.Start).UTC(), time.UnixMilli(window.End).UTC()
	}
	key := window.AppendRowKey(nil)
	row := t.Effects.Get(key)
	switch {
	case row != nil:
		if err := sum.mergeInto(spec, row); err != nil {
			return fault.Permanent(lane.ReasonUnencodable, fmt.Errorf("merge into a window of %s: %w", spec.Topic, err))
		}
	case bounded && isClosed(t, window):
		for _, offset := range partial.Offsets {
			sum.Records = append(sum.Records, formats.Position{Topic: partial.Topic, Partition: partial.Partition, Offset: offset}.String())
			t.Count(CountLate)
		}
		send(t, LateTopic(spec.Topic), window, encode(t, &sum))
		return nil
	case bounded:
		t.SetTimer(closeTimer, sum.End.Add(spec.Grace))
	}
	row = encode(t, &sum)
	t.SetRow(key, row)
	if !bounded {
		send(t, spec.Topic, window, row)
	}
	return nil
}

func (r *result) mergeInto(spec *Spec, row []byte) error {
	var stored result
	err := json.Unmarshal(row, &stored)
	if err == nil {
		r.Events += stored.Events
		r.Value, err = spec.Merge(stored.Value, r.Value)
	}
	return err
}

func isClosed(t *lane.Task, window *formats.Window) bool {
	closed, err := formats.DecodeClosed(t.Effects.Get(formats.AppendClosedKey(nil, window.Aggregate)))
	t.Effects.MustRead(err)
	return window.End <= closed
}

// Close handles a window's timer: it sends the result, and removes the row.
func (s *Set) Close(t *lane.Task, window formats.Window) error {
	if _, err := s.specOf(&window); err != nil {
		return err
	}
	key := window.AppendRowKey(nil)
	if row := t.Effects.Get(key); row != nil {
		send(t, window.Aggregate, &window, row)
		t.SetRow(key, nil)
		t.Count(CountClosed)
	}
	return nil
}

func (s *Set) specOf(window *formats.Window) (*Spec, error) {
	index := s.Index(window.Aggregate)
	if index < 0 {
		return nil, fault.Fatal(fmt.Errorf("the aggregate %s has sums under way, but the graph lacks its Edge; keep that until its windows have closed", window.Aggregate))
	}
	return &s.Specs[index], nil
}

func encode(t *lane.Task, r *result) []byte {
	encoded, err := json.Marshal(r)
	if err != nil {
		t.Effects.Fail(fault.Permanent(lane.ReasonUnencodable, err))
	}
	return encoded
}

func send(t *lane.Task, topic string, window *formats.Window, value []byte) {
	t.Send(t.Output(topic), append([]byte{}, window.Key...), value, nil)
}
