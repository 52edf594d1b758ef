package sink

import (
	"cmp"
	"slices"
	"strings"
)

func every(batch []Event) []*Event {
	events := make([]*Event, len(batch))
	for i := range batch {
		events[i] = &batch[i]
	}
	return events
}

// newest returns each order's newest event: the others would only be overwritten.
func newest(batch []Event) []*Event {
	places := make(map[[2]string]int, len(batch))
	events := make([]*Event, 0, len(batch))
	for i := range batch {
		e := &batch[i]
		order := [2]string{e.Tenant, e.Order}
		if at, ok := places[order]; !ok {
			places[order] = len(events)
			events = append(events, e)
		} else if cmp.Or(strings.Compare(e.Rank, events[at].Rank), cmp.Compare(e.Tie, events[at].Tie)) > 0 {
			events[at] = e
		}
	}
	return events
}

// inLockOrder sorts by order and keeps each order's sequence, so that overlapping batches, such as a
// zombie's and its successor's, cannot deadlock.
func inLockOrder(events []*Event) []*Event {
	slices.SortStableFunc(events, func(a, b *Event) int {
		if c := strings.Compare(a.Tenant, b.Tenant); c != 0 {
			return c
		}
		return strings.Compare(a.Order, b.Order)
	})
	return events
}

func pluck[T, V any](items []T, field func(T) V) []V {
	values := make([]V, len(items))
	for i, item := range items {
		values[i] = field(item)
	}
	return values
}

func anys[T any](items []T) []any { return pluck(items, func(item T) any { return item }) }
