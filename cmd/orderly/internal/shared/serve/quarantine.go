package serve

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/query"
)

const (
	latestEntries = 100
	// keptEntries leaves spare ones, so that a repair seldom makes the server read the topic again.
	keptEntries  = 10 * latestEntries
	previewBytes = 300
)

// Quarantine sums up a pipeline's quarantine.
type Quarantine struct {
	// Open counts the entries that are neither replayed nor discarded, and Latest has the newest of them.
	Open   int     `json:"open"`
	Latest []Entry `json:"latest"`
	// Reasons counts all entries, repaired or not.
	Reasons map[string]int `json:"reasons"`
	Problem string         `json:"problem,omitempty"`
}

// Entry is a quarantined record.
type Entry struct {
	ID      string     `json:"id"`
	At      time.Time  `json:"at"`
	Stage   string     `json:"stage"`
	Reason  string     `json:"reason"`
	Message query.Text `json:"message"`
	// Preview is the start of the value, which has Bytes in all. Avro and Protobuf are shown as JSON.
	Preview query.Text `json:"preview"`
	Bytes   int        `json:"bytes"`
}

// quarantine follows the quarantine topic. Only summary may be called beside follow.
type quarantine struct {
	watch   topology.Watch
	tail    catalog.QuarantineTail
	reasons map[string]int
	decoder *codecs.Decoder
	// newest are open entries, newest first. Every open entry that is left out is from cutAt or before.
	newest []Entry
	cutAt  time.Time

	latest atomic.Pointer[Quarantine]
}

func newQuarantine(watch topology.Watch) *quarantine {
	q := &quarantine{watch: watch, reasons: map[string]int{}}
	q.tail = catalog.QuarantineTail{Restart: q.restart, Entry: q.add, Repair: q.remove}
	q.latest.Store(&Quarantine{Latest: []Entry{}, Reasons: map[string]int{}, Problem: "the quarantine has not been read yet"})
	return q
}

func (q *quarantine) summary() Quarantine { return *q.latest.Load() }

func (q *quarantine) follow(ctx context.Context) {
	err := q.readOn(ctx)
	sum := Quarantine{Open: q.tail.Open(), Latest: append([]Entry{}, q.newest[:min(len(q.newest), latestEntries)]...), Reasons: maps.Clone(q.reasons)}
	if err != nil {
		sum.Problem = err.Error()
	}
	q.latest.Store(&sum)
}

func (q *quarantine) readOn(ctx context.Context) error {
	records, err := q.watch.Latest(ctx)
	if errors.Is(err, catalog.ErrNoPipeline) {
		return q.tail.Forget()
	} else if err != nil {
		return err
	}
	q.decoder, err = records.Decoder()
	if err != nil {
		return err
	}
	if err := q.tail.ReadOn(ctx, records.Catalog); err != nil {
		return err
	}
	if len(q.newest) < min(q.tail.Open(), latestEntries) {
		err = q.refill(ctx, records)
	}
	return errors.Join(err, q.tail.Unreadable())
}

// refill finds the open entries that were left out for newer ones, which have been repaired since.
func (q *quarantine) refill(ctx context.Context, records *topology.Catalog) error {
	q.newest, q.cutAt = nil, time.Time{}
	return records.Entries(ctx, func(e *formats.Quarantined, repaired catalog.Repaired) error {
		if e.Repair == "" && repaired.Action == "" {
			q.keep(e)
		}
		return nil
	})
}

func (q *quarantine) restart() error {
	q.reasons, q.newest, q.cutAt = map[string]int{}, nil, time.Time{}
	return nil
}

func (q *quarantine) add(e *formats.Quarantined, repair formats.Action) error {
	q.reasons[e.Reason]++
	if repair == "" {
		q.keep(e)
	}
	return nil
}

func (q *quarantine) keep(e *formats.Quarantined) {
	if !e.At.After(q.cutAt) {
		return
	}
	i, _ := slices.BinarySearchFunc(q.newest, e.At, func(entry Entry, at time.Time) int { return at.Compare(entry.At) })
	for _, same := range q.newest[i:] {
		if same.ID == e.ID {
			return // refill was ahead of the tail
		} else if !same.At.Equal(e.At) {
			break
		}
	}
	value, err := q.decoder.Value(&e.Record)
	if err != nil || !q.decoder.Encoded(&e.Record) {
		value = e.Record.Value
	}
	q.newest = slices.Insert(q.newest, i, Entry{e.ID, e.At.UTC(), e.Stage, e.Reason, query.Text(e.Message), preview(value), len(value)})
	if len(q.newest) > keptEntries {
		q.newest, q.cutAt = q.newest[:keptEntries], q.newest[keptEntries].At
	}
}

func (q *quarantine) remove(id string, _ formats.Action) error {
	q.newest = slices.DeleteFunc(q.newest, func(entry Entry) bool { return entry.ID == id })
	return nil
}

// preview does not cut a character in two, which would turn text into bytes.
func preview(value []byte) query.Text {
	n := min(len(value), previewBytes)
	for n < len(value) && n > previewBytes-utf8.UTFMax && !utf8.RuneStart(value[n]) {
		n--
	}
	return query.Text(value[:n])
}
