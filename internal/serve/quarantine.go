package serve

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/state/query"
)

const (
	latestEntries = 100
	previewBytes  = 300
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
	// Preview is the start of the value, which has Bytes in all.
	Preview query.Text `json:"preview"`
	Bytes   int        `json:"bytes"`
}

// quarantine follows the quarantine topic. Its memory grows with the repairs, not with the entries.
type quarantine struct {
	cluster *kafka.Cluster
	topic   string
	topicID [16]byte
	next    map[int32]int64
	reader  codecs.QuarantineReader
	// unreadable is about a record that was passed over, so that it hides none behind it.
	unreadable error

	mu       sync.Mutex
	sum      Quarantine
	repaired map[string]bool
}

func (q *quarantine) summary() Quarantine {
	q.mu.Lock()
	defer q.mu.Unlock()
	sum := Quarantine{max(q.sum.Open, 0), append([]Entry{}, q.sum.Latest...), map[string]int{}, q.sum.Problem}
	maps.Copy(sum.Reasons, q.sum.Reasons)
	return sum
}

func (q *quarantine) follow(ctx context.Context) {
	err := q.readOn(ctx)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.sum.Problem = ""; err != nil {
		q.sum.Problem = err.Error()
	}
}

func (q *quarantine) readOn(ctx context.Context) error {
	found, err := q.cluster.Find(ctx, q.topic)
	if err != nil {
		return err
	}
	topic := found[q.topic]
	if topic == nil || topic.ID != q.topicID || q.next == nil {
		q.mu.Lock()
		q.sum, q.repaired = Quarantine{Reasons: map[string]int{}}, map[string]bool{}
		q.mu.Unlock()
		q.next, q.reader, q.unreadable = map[int32]int64{}, codecs.QuarantineReader{}, nil
	}
	if topic == nil {
		return nil
	}
	q.topicID = topic.ID
	spans, err := q.cluster.Spans(ctx, q.topic)
	if err != nil {
		return err
	}
	for p, span := range spans {
		spans[p] = kafka.Span{From: max(span.From, q.next[p]), To: span.To}
	}
	err = q.cluster.Read(ctx, q.topic, spans, func(r *codecs.Record) error {
		q.next[r.Partition] = r.Offset + 1
		if entry, err := q.reader.Read(r); err != nil {
			q.unreadable = err
		} else if entry != nil {
			q.add(entry)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for p, span := range spans {
		q.next[p] = span.To
	}
	return q.unreadable
}

func (q *quarantine) add(e *codecs.Quarantined) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch e.Repair {
	case codecs.Replay, codecs.Discard:
		q.sum.Open--
		q.repaired[e.ID] = true // its entry may be in a partition that is read later
		q.sum.Latest = slices.DeleteFunc(q.sum.Latest, func(entry Entry) bool { return entry.ID == e.ID })
	case "":
		q.sum.Open++
		q.sum.Reasons[e.Reason]++
		i, _ := slices.BinarySearchFunc(q.sum.Latest, e.At, func(entry Entry, at time.Time) int { return at.Compare(entry.At) })
		if i < latestEntries && !q.repaired[e.ID] {
			entry := Entry{e.ID, e.At.UTC(), e.Stage, e.Reason, query.Text(e.Message), preview(e.Record.Value), len(e.Record.Value)}
			q.sum.Latest = slices.Insert(q.sum.Latest, i, entry)[:min(len(q.sum.Latest)+1, latestEntries)]
		}
	}
}

// preview does not cut a character in two, which would turn text into bytes.
func preview(value []byte) query.Text {
	n := min(len(value), previewBytes)
	for n < len(value) && n > previewBytes-utf8.UTFMax && !utf8.RuneStart(value[n]) {
		n--
	}
	return query.Text(value[:n])
}
