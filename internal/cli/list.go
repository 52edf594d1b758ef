package cli

import (
	"bytes"
	"fmt"
)

// List writes an answer that is too long to hold, a batch at a time: as one JSON array, or as rows that are aligned
// within each batch.
type List[T any] struct {
	Streams *IO
	JSON    bool
	// Heading, unless nil, goes above the rows, and None stands alone if there are none.
	Heading []string
	None    string
	// Rows appends an item's rows.
	Rows func(dst [][]string, item *T) [][]string

	begun bool
}

// Write writes the next items.
func (l *List[T]) Write(items []T) error {
	if len(items) == 0 {
		return nil
	}
	first := !l.begun
	l.begun = true
	if l.JSON {
		return l.writeJSON(items, first)
	}
	var rows [][]string
	if first && l.Heading != nil {
		rows = append(rows, l.Heading)
	}
	for i := range items {
		rows = l.Rows(rows, &items[i])
	}
	return l.Streams.Table(rows)
}

// writeJSON writes the items as an array, less the brackets that belong to the whole list.
func (l *List[T]) writeJSON(items []T, first bool) error {
	var array bytes.Buffer
	if err := JSON(&IO{Out: &array}, items); err != nil {
		return err
	}
	text := bytes.TrimSuffix(array.Bytes(), []byte("\n]\n"))
	if !first {
		text[0] = ','
	}
	_, err := l.Streams.Out.Write(text)
	return err
}

// End ends the answer.
func (l *List[T]) End() (err error) {
	switch {
	case l.JSON && l.begun:
		_, err = fmt.Fprint(l.Streams.Out, "\n]\n")
	case l.JSON:
		err = JSON(l.Streams, []T{})
	case !l.begun:
		_, err = fmt.Fprintln(l.Streams.Out, l.None)
	}
	return err
}
