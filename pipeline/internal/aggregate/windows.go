package aggregate

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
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

// Owner returns the pipeline.Stream.Owner of that topic, given the aggregates whose keys are tenants.
func Owner(byTenant []string) func(*formats.Record) (order, tenant []byte) {
	return func(r *formats.Record) (_, tenant []byte) {
		tenant = []byte{} // with nil, the record's key would stand in for it
		if w, ok := formats.WindowOf(formats.PartialKey(r.Value)); ok && slices.Contains(byTenant, w.Aggregate) {
			tenant = append(tenant, w.Key...)
		}
		return nil, tenant
	}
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
	var buffer [128]byte
	key, bounded := window.AppendRowKey(buffer[:0]), window.End > window.Start
	row := t.Effects.Get(key)
	switch {
	case row != nil:
		row, err = mergeInto(row, spec, &partial)
		if err != nil {
			return fault.Permanent(lane.ReasonUnencodable, fmt.Errorf("merge into a window of %s: %w", spec.Topic, err))
		}
	case bounded && isClosed(t, window):
		sendLate(t, &partial)
		return nil
	default:
		row = encode(t, resultOf(&partial))
		if bounded {
			t.SetTimer(closeTimer, time.UnixMilli(window.End).Add(spec.Grace))
		}
	}
	t.SetRow(key, row)
	if !bounded {
		send(t, spec.Topic, window, row)
	}
	return nil
}

func resultOf(p *formats.Partial) *result {
	sum := &result{Key: p.Window.Key, Events: int64(len(p.Offsets)), Value: p.Value}
	if p.Window.End > p.Window.Start {
		sum.Start, sum.End = time.UnixMilli(p.Window.Start).UTC(), time.UnixMilli(p.Window.End).UTC()
	}
	return sum
}

func sendLate(t *lane.Task, p *formats.Partial) {
	sum := resultOf(p)
	for _, offset := range p.Offsets {
		sum.Records = append(sum.Records, formats.Position{Topic: p.Topic, Partition: p.Partition, Offset: offset}.String())
		t.Count(CountLate)
	}
	send(t, LateTopic(p.Window.Aggregate), &p.Window, encode(t, sum))
}

// mergeInto returns a window's row with a partial sum added. It rewrites only the last two members, which saves
// decoding the rest. The key cannot hide their names, since its quotes are escaped.
func mergeInto(row []byte, spec *Spec, p *formats.Partial) ([]byte, error) {
	const eventsName, valueName = `,"events":`, `"value":`
	head, rest, _ := bytes.Cut(row, []byte(eventsName))
	events, rest, counted := formats.CutNumber(rest, ',')
	rest, named := bytes.CutPrefix(rest, []byte(valueName))
	stored, closed := bytes.CutSuffix(rest, []byte("}"))
	if !counted || !named || !closed {
		return nil, fmt.Errorf("its row is %.100q, which the stage did not write", row)
	}
	value, err := spec.Merge(stored, p.Value)
	merged := append(append(make([]byte, 0, len(row)+len(value)), head...), eventsName...)
	merged = append(strconv.AppendInt(merged, events+int64(len(p.Offsets)), 10), ","+valueName...)
	return append(append(merged, value...), '}'), err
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
