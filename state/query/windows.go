package query

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/formats"
)

// WindowFilter chooses a page of open windows. The zero value is the first page of all.
type WindowFilter struct {
	Topic    string // only the windows whose results go to this topic
	Key      string // only this key's windows
	From, To string // only those of the keys from From up to, and without, To
	// Since and Until keep the windows that overlap this time. A running total overlaps any.
	Since, Until time.Time
	After        string // go on after the window that has this cursor
	// Limit is at most [MaxLimit]. Zero is [DefaultLimit].
	Limit int
}

// Validate reports a filter that cannot work.
func (f WindowFilter) Validate() error {
	_, err := f.page()
	return err
}

func (f WindowFilter) page() (*page[Window], error) {
	if err := checkRange(f.Key, f.From, f.To); err != nil {
		return nil, err
	}
	if !f.Until.IsZero() && !f.Since.Before(f.Until) {
		return nil, fmt.Errorf("%w: since must be before until", ErrInvalid)
	}
	return newPage[Window](f.After, f.Limit, false)
}

func checkRange(key, from, to string) error {
	switch {
	case key != "" && from+to != "":
		return fmt.Errorf("%w: give a key or a range, not both", ErrInvalid)
	case to != "" && from >= to:
		return fmt.Errorf("%w: from must sort before to, which is not part of the range", ErrInvalid)
	}
	return nil
}

func (f WindowFilter) overlaps(w formats.Window) bool {
	return w.Start == w.End ||
		(f.Since.IsZero() || timeOf(w.End).After(f.Since)) && (f.Until.IsZero() || timeOf(w.Start).Before(f.Until))
}

// Window is what a processor has summed up so far for one key and time.
type Window struct {
	// Topic gets its result when it closes.
	Topic string `json:"topic"`
	Key   Text   `json:"key"`
	// Start and End are zero for a running total.
	Start     time.Time       `json:"start,omitzero"`
	End       time.Time       `json:"end,omitzero"`
	Events    int64           `json:"events"`
	Value     json.RawMessage `json:"value"`
	Partition int32           `json:"partition"`
	// Cursor, as [WindowFilter.After], goes on after this window.
	Cursor string `json:"cursor"`
}

// Windows is a page of open windows, and how current it is.
type Windows struct {
	Windows   []Window  `json:"windows"`
	Freshness Freshness `json:"freshness"`
	// Next, as [WindowFilter.After], gives the next page. It is empty on the last.
	Next string `json:"next,omitempty"`
}

// Windows returns a page of the processor's open windows, by topic, key and start.
func (t *Table) Windows(ctx context.Context, f WindowFilter) (Windows, error) {
	found, invalid := f.page()
	s, table, err := t.open()
	if err = cmp.Or(invalid, err); err != nil {
		return Windows{}, err
	}
	if _, written := table.stage.Topics[f.Topic]; f.Topic != "" && !written {
		return Windows{}, fmt.Errorf("%w: group %s writes no topic %q", ErrInvalid, t.group, f.Topic)
	}
	for name, topic := range table.stage.Topics {
		if topic.Read || f.Topic != "" && name != f.Topic {
			continue
		}
		for _, p := range table.Topic.All() {
			if err := cmp.Or(ctx.Err(), f.scan(table, p, name, found)); err != nil {
				return Windows{}, err
			}
		}
	}
	kept, next := found.result()
	windows := make([]Window, len(kept))
	for i, at := range kept {
		windows[i] = at.row
		windows[i].Cursor = at.cursor()
	}
	return Windows{windows, t.db.freshness(s), next}, nil
}

// scan adds a partition's windows of one topic to a page.
func (f WindowFilter) scan(table *loaded, p int32, topic string, found *page[Window]) (failed error) {
	part, err := table.part(p)
	if err != nil {
		return err
	}
	prefix := append([]byte(formats.WindowPrefix+topic), 0)
	if f.Key != "" {
		prefix = formats.AppendWindowsOf(nil, topic, f.Key)
	}
	from := max(string(found.after.key), string(formats.AppendWindowsOf(nil, topic, f.From)))
	err = part.Scan(prefix, []byte(from), func(key, row []byte) bool {
		at := place{key: bytes.Clone(key), partition: p}
		w, ok := formats.WindowOf(key)
		if f.To != "" && w.Key >= f.To || found.beyond(at) {
			return false
		}
		if ok && f.overlaps(w) && found.wants(at) {
			var window Window
			window, failed = readWindow(w, p, row)
			found.add(at, window)
		}
		return failed == nil
	})
	return cmp.Or(failed, err)
}

func readWindow(w formats.Window, partition int32, row []byte) (Window, error) {
	var sum struct {
		Events int64
		Value  json.RawMessage
	}
	if err := json.Unmarshal(row, &sum); err != nil {
		return Window{}, fmt.Errorf("a window of key %q for %s: %w", w.Key, w.Aggregate, formats.ErrFormat)
	}
	window := Window{Topic: w.Aggregate, Key: Text(w.Key), Events: sum.Events, Value: sum.Value, Partition: partition}
	if w.Start != w.End {
		window.Start, window.End = timeOf(w.Start), timeOf(w.End)
	}
	return window, nil
}
