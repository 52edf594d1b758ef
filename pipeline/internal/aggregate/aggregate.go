// Package aggregate merges values by a key of their own, and by window.
//
// A handler adds a share. Its lane combines the shares of one commit into a partial sum for each key and window, and
// sends those to the stage's regroup topic, placed by key. There each is merged into its window's row, and a timer
// closes the window. So a hot key costs its partition a record per lane and commit, however many events it has.
package aggregate

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

const (
	// maxKey keeps a window's ordering key within the lane's limit, even if every byte is escaped.
	maxKey = 4 << 10
	// maxOverlap is the most windows that one event may be in.
	maxOverlap = 1000
	// partialOverhead is more than a partial sum's record takes beside its names and its value.
	partialOverhead = 128
	// maxMillis is the start of the year 9000, so that a window's end is a time that JSON can have.
	maxMillis = 221845392000000
)

// Spec describes one aggregate. pipeline.Aggregate describes the fields.
type Spec struct {
	Topic                string
	Size, Advance, Grace time.Duration
	ByTenant             bool
	// Merge returns the JSON that some values, also JSON, make together.
	Merge func(values ...[]byte) ([]byte, error)
}

// LateTopic names the topic of an aggregate's late events.
func LateTopic(topic string) string { return topic + "-late" }

// RegroupTopic names the topic of a stage's partial sums.
func RegroupTopic(group string) string { return group + "-regroup" }

// Check refuses windows that cannot work.
func (s *Spec) Check() error {
	const century = 100 * 365 * 24 * time.Hour
	for _, d := range []time.Duration{s.Size, s.Advance, s.Grace} {
		if d < 0 || d > century || d%time.Millisecond != 0 {
			return fmt.Errorf("its Size, Advance and Grace must be whole milliseconds from zero to a century, and one is %v", d)
		}
	}
	switch {
	case s.Size == 0 && s.Advance+s.Grace > 0:
		return errors.New("it has an Advance or a Grace, but no Size")
	case s.Advance > s.Size:
		return fmt.Errorf("its Advance of %v is more than its Size of %v, so some events would be in no window", s.Advance, s.Size)
	case s.overlap() > maxOverlap:
		return fmt.Errorf("its Size is over %d times its Advance, and each event would be in that many windows", maxOverlap)
	}
	return nil
}

// step is the time between the starts of two windows, in milliseconds.
func (s *Spec) step() int64 {
	if s.Advance == 0 {
		return s.Size.Milliseconds()
	}
	return s.Advance.Milliseconds()
}

func (s *Spec) overlap() int64 {
	if s.Size == 0 {
		return 1
	}
	return (s.Size.Milliseconds() + s.step() - 1) / s.step()
}

// starts returns those of the first and the last window that have a time.
func (s *Spec) starts(at int64) (first, last int64) {
	if s.Size == 0 {
		return 0, 0
	}
	floor := func(at int64) int64 { return at - (at%s.step()+s.step())%s.step() }
	return floor(at-s.Size.Milliseconds()) + s.step(), floor(at)
}

// Set is the aggregates of one stage.
type Set struct {
	Specs []Spec
	// Output is the index of the regroup topic among the stage's outputs, and Limit the size of its largest record.
	Output, Limit int
}

// Index returns the place among the specs of the aggregate with that topic, or -1.
func (s *Set) Index(topic string) int {
	return slices.IndexFunc(s.Specs, func(spec Spec) bool { return spec.Topic == topic })
}

// Add makes a value the share of the task's event. It keeps the value.
func (s *Set) Add(t *lane.Task, topic, key string, value []byte) {
	index := s.Index(topic)
	if index < 0 {
		t.Effects.Fail(fault.Fatal(fmt.Errorf("the graph lacks the Edge of the aggregate %s", topic)))
	}
	at := t.EventTime()
	size := formats.Size(nil, value, nil) + 3*len(key) + len(topic) + len(t.Record.Topic) + partialOverhead
	switch {
	case at.UnixMilli() < 0 || at.UnixMilli() > maxMillis:
		t.Effects.Fail(fault.Permanent(lane.ReasonBadTime, fmt.Errorf("the event time %v is before 1970 or after 8999", at.UTC())))
	case len(key) > maxKey || size > s.Limit:
		t.Effects.Fail(fault.Permanent(lane.ReasonTooLarge,
			fmt.Errorf("aggregate %s takes keys of %d bytes and records of %d, and these have %d and %d", topic, maxKey, s.Limit, len(key), size)))
	}
	t.AddShare(lane.Share{
		Aggregate: index, Key: key, Value: value, At: at.UnixMilli(), Topic: t.Record.Topic, Offset: t.Record.Offset,
		Size: (len(key) + len(value) + partialOverhead) * int(s.Specs[index].overlap()),
	})
}
