package formats

import (
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
)

// RuntimePrefix starts the key of every table row that belongs to the runtime and not to a processor.
const RuntimePrefix = "\x00orderly/"

// QueueKind names one of the queues that a key can have.
type QueueKind byte

const (
	// Held has the records that a handler has set to wait, at positions that it chose.
	Held QueueKind = iota
	// Blocked has the records that wait, first in first out, behind a failure or a postponed record.
	Blocked
	// Deferred has the records that wait, first in first out, at a gate. Its keys are the gates' names.
	Deferred
	// QueueKinds is the number of kinds.
	QueueKinds
)

// AppendQueueKey appends the table key of a queue's head. With no key it is the prefix of all heads.
func (k QueueKind) AppendQueueKey(dst, key []byte) []byte {
	return append(append(append(dst, RuntimePrefix...), 'q', byte(k)), key...)
}

// AllEntries returns what the keys of all entries in queues of this kind start with.
func (k QueueKind) AllEntries() []byte { return append([]byte(RuntimePrefix), 'e', byte(k)) }

// AppendEntryPrefix appends what the keys of a queue's entries start with.
func (k QueueKind) AppendEntryPrefix(dst, key []byte) []byte {
	dst = append(dst, k.AllEntries()...)
	return append(binary.AppendUvarint(dst, uint64(len(key))), key...)
}

// AppendEntryKey appends the table key of one part of a queue's entry. Keys sort by position.
func (k QueueKind) AppendEntryKey(dst, key []byte, position uint64, part int) []byte {
	dst = binary.BigEndian.AppendUint64(k.AppendEntryPrefix(dst, key), position)
	return binary.BigEndian.AppendUint32(dst, uint32(part))
}

// EntryPosition returns the position and part in a key made by [QueueKind.AppendEntryKey].
func EntryPosition(entryKey []byte) (position uint64, part int) {
	tail := entryKey[len(entryKey)-12:]
	return binary.BigEndian.Uint64(tail), int(binary.BigEndian.Uint32(tail[8:]))
}

// AppendRepairedKey appends the table key that marks a quarantine entry as repaired.
func AppendRepairedKey(dst []byte, id string) []byte {
	return append(append(append(dst, RuntimePrefix...), 'r'), id...)
}

// Queue is the head of one key's durable queue: why it waits and what wakes it.
type Queue struct {
	Len int
	// Low is at or below the lowest position in use.
	Low uint64
	// Since is when the wait began, and WakeAt when it ends by itself, in Unix milliseconds; zero is never.
	Since, WakeAt int64
	// Attempts counts the failures of the first entry.
	Attempts        int
	Reason, Message string
	// ParkedBy is the quarantine entry that must be repaired before the queue moves.
	ParkedBy string
}

// Waiting reports whether the queue exists.
func (q *Queue) Waiting() bool { return q.Len > 0 || q.ParkedBy != "" }

// Encode returns the row that holds q.
func (q *Queue) Encode() []byte {
	dst := append(make([]byte, 0, 32), format)
	for _, n := range [...]int64{int64(q.Len), int64(q.Low), q.Since, q.WakeAt, int64(q.Attempts)} {
		dst = kbin.AppendVarlong(dst, n)
	}
	for _, s := range [...]string{q.Reason, q.Message, q.ParkedBy} {
		dst = kbin.AppendVarintString(dst, s)
	}
	return dst
}

// DecodeQueue reads a queue's head. No row is an empty queue.
func DecodeQueue(row []byte) (q Queue, err error) {
	if row == nil {
		return q, nil
	}
	err = decode("queue", row, func(in *kbin.Reader) {
		q = Queue{
			int(in.Varlong()), uint64(in.Varlong()), in.Varlong(), in.Varlong(), int(in.Varlong()),
			in.VarintString(), in.VarintString(), in.VarintString(),
		}
	})
	return q, err
}

// Entry is a record in a queue.
type Entry struct {
	Record
	// Since is when it was queued.
	Since time.Time
}

// Encode returns the rows that hold e, each with at most limit bytes. Each starts with a byte that says
// whether another follows.
func (e *Entry) Encode(limit int) [][]byte {
	row := append(make([]byte, 0, len(e.Topic)+Size(e.Key, e.Value, e.Headers)-96), 0, format)
	row = e.append(kbin.AppendVarlong(row, e.Since.UnixMilli()))
	if len(row) <= limit {
		return [][]byte{row}
	}
	var rows [][]byte
	for rest := row[1:]; len(rest) > 0; {
		n, more := min(len(rest), limit-1), byte(0)
		if n < len(rest) {
			more = 1
		}
		rows, rest = append(rows, append([]byte{more}, rest[:n]...)), rest[n:]
	}
	return rows
}

// EntryContinues reports whether another row of the same entry follows.
func EntryContinues(row []byte) bool { return len(row) > 0 && row[0] != 0 }

// DecodeEntry reads an entry from the rows that part gives, and says how many there are; none is no entry.
func DecodeEntry(part func(n int) []byte) (e Entry, parts int, err error) {
	var data []byte
	for more := true; more; parts++ {
		row := part(parts)
		switch {
		case row == nil && parts == 0:
			return e, 0, nil
		case len(row) == 0:
			return e, parts, decode("queue entry", nil, nil)
		case parts == 0:
			data = row[1:len(row):len(row)]
		default:
			data = append(data, row[1:]...)
		}
		more = EntryContinues(row)
	}
	err = decode("queue entry", data, func(in *kbin.Reader) {
		e.Since = time.UnixMilli(in.Varlong())
		e.read(in)
	})
	return e, parts, err
}
