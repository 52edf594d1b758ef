package formats

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
)

// Headers on the quarantine topic, after those of the quarantined record. HeaderQuarantine is always the
// first, and holds the format's version.
const (
	HeaderQuarantine = "orderly.quarantine"
	HeaderID         = "orderly.id"
	HeaderStage      = "orderly.stage"
	HeaderReason     = "orderly.reason"
	HeaderMessage    = "orderly.message"
	HeaderInput      = "orderly.input"
	HeaderRow        = "orderly.row"
	HeaderRepair     = "orderly.repair"
	HeaderPart       = "orderly.part"
)

// Quarantined is an entry of the quarantine topic: a record that a stage could not use or, when Repair is
// set, the note of a repair.
type Quarantined struct {
	ID string
	// Stage is the group that wrote the entry.
	Stage           string
	Reason, Message string
	// Repair is what was done, to the earlier entry with this ID unless it is a [Command].
	Repair Action
	// Row is the record's ordering key in that stage.
	Row []byte
	// Record is the stage's input, whole. A note has only its position, and may have a value for programs.
	Record Record
	// At is when the entry was written. Encode ignores it.
	At time.Time
	// Kept is where a reader found the entry. Encode ignores it.
	Kept Kept
}

// Kept is the records of the quarantine topic that hold an entry: those from First to Last, among others.
type Kept struct {
	Partition   int32
	First, Last int64
}

// NewID returns a random id of 16 characters.
func NewID() string { return strings.ToLower(rand.Text()[:16]) }

// Shorten cuts a message for people to the length that is stored.
func Shorten(message string) string { return fmt.Sprintf("%.1000s", message) }

// IgnoredValue is the value of the note of a command that changed nothing.
const IgnoredValue = `{"ignored":true}`

// Ignored reports whether q is the note of a command that changed nothing.
func (q *Quarantined) Ignored() bool {
	if len(q.Record.Value) == 0 {
		// Notes that the first release wrote say it only in words.
		return q.Repair != "" && strings.HasPrefix(q.Message, "ignored")
	}
	return q.Repair != "" && string(q.Record.Value) == IgnoredValue
}

// Encode returns the records that hold q, each with a [Size] of at most limit. An entry that fits in one
// keeps the original's key, value and headers; a larger one is packed and split.
func (q *Quarantined) Encode(limit int) []Record {
	input := q.Record.AppendOrigin(nil)
	own := []Header{
		{Key: HeaderQuarantine, Value: []byte{'0' + format}},
		{Key: HeaderID, Value: []byte(q.ID)},
		{Key: HeaderStage, Value: []byte(q.Stage)},
		{Key: HeaderMessage, Value: []byte(Shorten(q.Message))},
		{Key: HeaderInput, Value: input},
		{Key: HeaderRow, Value: q.Row},
	}
	if q.Repair != "" {
		own = append(own, Header{Key: HeaderRepair, Value: []byte(q.Repair)})
	} else {
		own = append(own, Header{Key: HeaderReason, Value: []byte(q.Reason)})
	}
	origin := OriginOf(&q.Record)
	if origin == nil {
		origin = input
	}
	if shown := q.Record.Header(HeaderOrigin); !bytes.Equal(shown, origin) {
		own = append(own, Header{Key: HeaderOrigin, Value: origin})
	}
	whole := Record{Key: q.Record.Key, Value: q.Record.Value, Headers: slices.Concat(q.Record.Headers, own)}
	if Size(whole.Key, whole.Value, whole.Headers) <= limit {
		return []Record{whole}
	}
	const partHeader = 64
	packed := AppendContent([]byte{format}, q.Record.Key, q.Record.Value, q.Record.Headers)
	chunks := slices.Collect(slices.Chunk(packed, limit-Size(nil, nil, own)-partHeader))
	parts := make([]Record, len(chunks))
	for i, chunk := range chunks {
		part := Header{Key: HeaderPart, Value: fmt.Appendf(nil, "%d/%d", i+1, len(chunks))}
		parts[i] = Record{Value: chunk, Headers: append(slices.Clip(own), part)}
	}
	return parts
}

// QuarantineReader puts entries together from the records of the quarantine topic. The zero value is ready.
type QuarantineReader struct {
	partial map[string]partialEntry
}

type partialEntry struct {
	packed []byte
	first  int64
	parts  int
}

// Unfinished reports whether an entry lacks its last parts.
func (qr *QuarantineReader) Unfinished() bool { return len(qr.partial) > 0 }

// Read takes the next record of a partition, and returns the entry that it completes, or nil.
func (qr *QuarantineReader) Read(r *Record) (*Quarantined, error) {
	bad := func() error { return fmt.Errorf("quarantine record %v: %w", r.Position, ErrFormat) }
	first := lastHeader(r.Headers, HeaderQuarantine)
	if first < 0 || string(r.Headers[first].Value) != strconv.Itoa(format) {
		return nil, bad()
	}
	own := Record{Headers: r.Headers[first:]}
	input, err := ParseOrigin(own.Header(HeaderInput))
	if err != nil {
		return nil, bad()
	}
	q := &Quarantined{
		ID: string(own.Header(HeaderID)), Stage: string(own.Header(HeaderStage)),
		Reason: string(own.Header(HeaderReason)), Message: string(own.Header(HeaderMessage)),
		Repair: Action(own.Header(HeaderRepair)), Row: own.Header(HeaderRow), At: WrittenAt(r),
		Record: Record{input, r.Key, r.Value, r.Headers[:first:first], nil}, Kept: Kept{r.Partition, r.Offset, r.Offset},
	}
	part := own.Header(HeaderPart)
	if part == nil {
		return q, nil
	}
	var n, of int
	if _, err := fmt.Sscanf(string(part), "%d/%d", &n, &of); err != nil {
		return nil, bad()
	}
	if qr.partial == nil {
		qr.partial = map[string]partialEntry{}
	}
	earlier, begun := qr.partial[q.ID]
	switch {
	case n == 1: // a copy may follow parts that were cut short
		earlier = partialEntry{}
	case begun && n == earlier.parts+1:
		q.Kept.First = earlier.first
	default: // its first parts were pruned, and a whole copy follows
		return nil, nil
	}
	packed := append(earlier.packed, r.Value...)
	if n < of {
		qr.partial[q.ID] = partialEntry{packed, q.Kept.First, n}
		return nil, nil
	}
	delete(qr.partial, q.ID)
	err = decode("split quarantine entry "+q.ID, packed, func(in *kbin.Reader) {
		q.Record.Key, q.Record.Value, q.Record.Headers = ReadContent(in, nil)
	})
	return q, err
}
