package inspect

import (
	"slices"
	"strings"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/envelopes"
	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/internal/selectors"
)

// column is what one selector finds in each record.
type column struct {
	label
	selector string
	// values has an index into texts for each record, and 0 for nothing. They are numbered as they first come, so
	// two columns that group the records alike have equal values.
	values  []int32
	texts   []string
	present int

	numbers map[string]int32
}

func newColumn(selector string, l label) *column {
	return &column{label: l, selector: selector, texts: []string{""}, numbers: map[string]int32{"": 0}}
}

// add appends the next record's text.
func (c *column) add(text []byte) {
	number, known := c.numbers[string(text)]
	if !known {
		number = int32(len(c.texts))
		c.texts = append(c.texts, string(text))
		c.numbers[c.texts[number]] = number
	}
	c.values = append(c.values, number)
	if number != 0 {
		c.present++
	}
}

func (c *column) text(row int) string { return c.texts[c.values[row]] }

func (c *column) distinct() int { return len(c.texts) - 1 }

// ruled reports whether the column is what a format's rule finds.
func (c *column) ruled() bool { return c.selector == envelopes.Rule }

// columnsOf reads places as a pipeline would. Their selectors must be valid.
func columnsOf(records []codecs.Record, decoder *payloads.Decoder, places ...*place) []*column {
	fields, columns := make([]selectors.Field, len(places)), make([]*column, len(places))
	for i, p := range places {
		fields[i] = selectors.Field{Selector: p.selector, Optional: true, Integer: p.header && p.versionScore() > 0}
		columns[i] = newColumn(p.selector, p.label)
	}
	extractor, _ := selectors.NewExtractor(fields...)
	extractor = extractor.Using(decoder)
	found := make([][]byte, len(fields))
	for row := range records {
		extractor.Extract(&records[row], found)
		for i, text := range found {
			columns[i].add(text)
		}
	}
	return columns
}

// agrees reports whether two columns group the records that both have in the same way.
func (c *column) agrees(other *column) bool { return c.determines(other) && other.determines(c) }

// determines reports whether each of c's values goes with at most one of the other's.
func (c *column) determines(other *column) bool { return c.splitBy(other) == 0 }

// splitBy counts c's values that go with several of the other's.
func (c *column) splitBy(other *column) (split int) {
	with := make([]int32, len(c.texts))
	for row, value := range c.values {
		switch second := other.values[row]; {
		case value == 0 || second == 0 || with[value] == second || with[value] < 0:
		case with[value] == 0:
			with[value] = second
		default:
			with[value] = -1
			split++
		}
	}
	return split
}

// covers reports whether c is in nearly all records that have the other.
func (c *column) covers(other *column) bool {
	var missing int
	for row, value := range other.values {
		if value != 0 && c.values[row] == 0 {
			missing++
		}
	}
	return 100*missing <= other.present
}

// both returns the column of two selectors joined by @all.
func both(a, b *column) *column {
	var places []string
	left, right := strings.Split(a.selector, ","), strings.Split(b.selector, ",")
	for i, first := range left {
		for j, second := range right {
			if i == j || len(left) != len(right) {
				places = append(places, "@all:"+strings.TrimPrefix(first, "@all:")+"+"+strings.TrimPrefix(second, "@all:"))
			}
		}
	}
	c := newColumn(strings.Join(places, ","), b.label)
	for row := range a.values {
		c.add(envelopes.Join([]byte(a.text(row)), []byte(b.text(row))))
	}
	return c
}

// spelled returns a column that has the texts of a format's rule, and a selector that can be shown or joined.
func spelled(c *column, columns []*column) *column {
	if !c.ruled() {
		return c
	}
	for _, other := range columns {
		if !other.ruled() && slices.Equal(other.texts, c.texts) && slices.Equal(other.values, c.values) {
			return other
		}
	}
	return nil
}
