package receipts

import (
	"cmp"
	"slices"
)

// Span is the offsets from From up to, and without, To.
type Span struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// Hull returns the shortest span that has both.
func (s Span) Hull(other Span) Span { return Span{min(s.From, other.From), max(s.To, other.To)} }

// Set is offsets, as ascending spans that neither touch nor are empty. Its methods leave it as it is.
type Set []Span

// With returns the set and the spans together.
func (s Set) With(spans ...Span) (all Set) {
	spans = slices.Concat(s, spans)
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.From, b.From) })
	for _, span := range spans {
		if last := len(all) - 1; last >= 0 && span.From <= all[last].To {
			all[last].To = max(all[last].To, span.To)
		} else if span.From < span.To {
			all = append(all, span)
		}
	}
	return all
}

// Missing returns the offsets from from up to to that the set lacks.
func (s Set) Missing(from, to int64) (gaps Set) {
	for _, span := range s {
		if end := min(span.From, to); from < end {
			gaps = append(gaps, Span{from, end})
		}
		from = max(from, span.To)
	}
	if from < to {
		gaps = append(gaps, Span{from, to})
	}
	return gaps
}

// From returns the set without the offsets before from.
func (s Set) From(from int64) (rest Set) {
	for _, span := range s {
		if span.To > from {
			rest = append(rest, Span{max(span.From, from), span.To})
		}
	}
	return rest
}

// Has reports whether the set has an offset.
func (s Set) Has(offset int64) bool {
	i, _ := slices.BinarySearchFunc(s, offset, func(span Span, offset int64) int { return cmp.Compare(span.To-1, offset) })
	return i < len(s) && s[i].From <= offset
}

// Count returns the number of offsets.
func (s Set) Count() (n int64) {
	for _, span := range s {
		n += span.To - span.From
	}
	return n
}
