package pipeline

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/pipeline/internal/aggregate"
	"github.com/orderly/orderly/pipeline/internal/topics"
)

// Aggregate merges values by a key of your choice, such as the tenant, and by window of event time. Each partition
// merges its own values before they are regrouped, so a hot key makes no partition hot. V is stored as JSON.
type Aggregate[V any] struct {
	// Topic gets a [Result] for each key and window when the window closes, under that key. Events that come later
	// go to Topic + "-late".
	Topic string
	// Merge adds more to sum. It is called in any order and grouping, and must do nothing else.
	Merge func(sum *V, more V)

	// Size is the length of a window. With none, each key has a running total, which is sent after every change.
	Size time.Duration
	// Advance is the time between the starts of two windows, counted from 1970 in UTC. The default is Size.
	Advance time.Duration
	// Grace is how long after its end a window stays open.
	Grace time.Duration

	// ByTenant says that every key is a tenant's id, so `orderly erase` deletes an erased tenant's sums.
	ByTenant bool
}

// Result is the value of one key in one window, as the topics of an [Aggregate] have it in JSON.
type Result[V any] struct {
	Key string `json:"key"`
	// The window has the events from Start up to, but not including, End. A running total has neither.
	Start time.Time `json:"start,omitzero"`
	End   time.Time `json:"end,omitzero"`
	// Events counts the values that were merged.
	Events int64 `json:"events"`
	Value  V     `json:"value"`
	// Records is set only in the late topic, and says where the late events stand, as TOPIC/PARTITION/OFFSET.
	Records []string `json:"records,omitempty"`
}

// Edge returns what the graph needs for the aggregate.
func (a Aggregate[V]) Edge() goka.Edge {
	spec := aggregate.Spec{Topic: a.Topic, Size: a.Size, Advance: a.Advance, Grace: a.Grace, ByTenant: a.ByTenant}
	if a.Merge != nil {
		spec.Merge = a.merge
	}
	return gokabridge.WithNote(goka.Output(goka.Stream(a.Topic), new(codec.Bytes)), spec)
}

// Add adds a value to a key's windows that have the [Context.EventTime].
func (a Aggregate[V]) Add(c *Context, key string, value V) {
	if c.session.host != nil {
		c.Fail(unsupported("an Aggregate"))
	}
	c.session.aggregates.Add(c.task, a.Topic, key, mustEncode(c, value))
}

func (a Aggregate[V]) merge(values ...[]byte) ([]byte, error) {
	var sum V
	if err := decodeJSON(values[0], &sum); err != nil {
		return nil, err
	}
	var more V
	for _, value := range values[1:] {
		more = *new(V) // Merge may have kept its maps and slices
		if err := decodeJSON(value, &more); err != nil {
			return nil, err
		}
		a.Merge(&sum, more)
	}
	return json.Marshal(sum)
}

// addAggregates gives the graph's aggregates their late topics, and the regroup topic that they share. It follows the
// graph's own inputs and outputs.
func (s *shape) addAggregates() error {
	for _, edge := range s.graph.OutputStreams() {
		spec, ok := gokabridge.NoteOf[aggregate.Spec](edge)
		if !ok {
			continue
		}
		if err := s.checkAggregate(&spec); err != nil {
			return fmt.Errorf("aggregate %s: %w", spec.Topic, err)
		}
		s.aggregates = append(s.aggregates, spec)
		if spec.ByTenant {
			s.layout.ByTenant = append(s.layout.ByTenant, spec.Topic)
		}
		if spec.Size > 0 {
			s.addOutput(topics.Output{Topic: aggregate.LateTopic(spec.Topic)}, new(codec.Bytes))
		}
	}
	if len(s.aggregates) == 0 {
		return nil
	}
	regroup := aggregate.RegroupTopic(s.group)
	s.addOutput(topics.Output{Topic: regroup, Own: true}, nil)
	return s.addInput(&Stream{
		Topic: regroup, OrderBy: aggregate.OrderBy, Owner: aggregate.Owner(s.layout.ByTenant),
		Clock:  Clock{Time: func(c *Context) (time.Time, error) { return aggregate.Time(c.task) }},
		Handle: func(c *Context) error { return c.session.aggregates.Handle(c.task) },
	})
}

func (s *shape) checkAggregate(spec *aggregate.Spec) error {
	switch {
	case spec.Merge == nil:
		return errors.New("it has no Merge")
	case slices.ContainsFunc(s.aggregates, func(other aggregate.Spec) bool { return other.Topic == spec.Topic }):
		return errors.New("another aggregate has the same Topic")
	}
	return cmp.Or(catalog.CheckTopicName("its Topic", spec.Topic), spec.Check())
}
