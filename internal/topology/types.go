package topology

import (
	"slices"
	"time"
)

// TypeFilter is an applier's --types for a time. With no Types it lets every event through.
type TypeFilter struct {
	Types []string `json:"types,omitempty"`
	// Until is when the applier first started with others. It is zero for the present filter.
	Until time.Time `json:"until,omitzero"`
}

// rolloutMargin allows for instances that still run with the earlier --types, and for a producer's clock.
const rolloutMargin = time.Minute

// WithTypes returns an applier's filters once it has started with these --types. They are nil if it never had any.
func WithTypes(earlier []TypeFilter, types []string, now time.Time) []TypeFilter {
	types = slices.Compact(slices.Sorted(slices.Values(types)))
	filters := slices.Clone(earlier)
	if len(filters) == 0 && len(types) == 0 {
		return nil
	} else if len(filters) > 0 && slices.Equal(filters[len(filters)-1].Types, types) {
		return filters
	} else if len(filters) > 0 {
		filters[len(filters)-1].Until = now
	}
	return append(filters, TypeFilter{Types: types})
}

// Filtering reports whether the applier may have left out an event of this type and time, and whether it may have
// delivered it. Both are true when --types has changed since.
func (a Applier) Filtering(kind []byte, at time.Time) (leaves, delivers bool) {
	for _, f := range a.Filters {
		if !f.Until.IsZero() && at.After(f.Until.Add(rolloutMargin)) {
			continue
		}
		passes := len(f.Types) == 0 || slices.Contains(f.Types, string(kind))
		leaves, delivers = leaves || !passes, delivers || passes
	}
	return leaves, delivers || !leaves
}
