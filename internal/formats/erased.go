package formats

import (
	"bytes"
	"slices"
	"strconv"
	"time"
)

// ErasedKey is the row that counts the erasures which a table's partition has carried out. It follows their deletions.
const ErasedKey = RuntimePrefix + "X"

// EncodeErased returns that row.
func EncodeErased(count int) []byte { return strconv.AppendInt(nil, int64(count), 10) }

// DecodeErased reverses [EncodeErased]. No row is zero.
func DecodeErased(row []byte) int {
	count, _ := strconv.Atoi(string(row)) // for a damaged row, the erasures are carried out again
	return count
}

// BlankOffset is the offset of a queue's entry whose record was erased. The entry keeps the place, and has no content.
const BlankOffset = -2

// OrderingKeyOf returns the ordering key that a row, a side row, a timer or a window belongs to, and nil for any other table key.
func OrderingKeyOf(tableKey []byte) []byte {
	if !bytes.HasPrefix(tableKey, []byte(RuntimePrefix)) {
		return tableKey
	} else if key, ok := bytes.CutPrefix(tableKey, []byte(timersPrefix)); ok {
		return key
	} else if entry, ok := bytes.CutPrefix(tableKey, []byte(DuePrefix)); ok {
		due, _ := DecodeDue(entry) // the lane reports a damaged one
		return due.Key
	} else if w, ok := WindowOf(tableKey); ok {
		return w.AppendOrderingKey(nil)
	}
	key, _, _ := SplitSideKey(tableKey)
	return key
}

// ErasedValue is the value of the discard of an erased entry, and of a note that stands in for such an entry.
const ErasedValue = `{"erased":true}`

// headerWrittenAt is the last header of a record that was copied to the end of the quarantine or of a repair topic.
// It has the time of the original, which the broker may not take as a timestamp.
const headerWrittenAt = "orderly.written-at"

// WrittenAtRoom is more than [WithWrittenAt] adds to the [Size] of a record.
const WrittenAtRoom = 64

// WithWrittenAt returns the headers for a copy of a record that was written at a time.
func WithWrittenAt(headers []Header, at time.Time) []Header {
	return append(slices.Clip(headers), Header{Key: headerWrittenAt, Value: strconv.AppendInt(nil, at.UnixMilli(), 10)})
}

// WrittenAt returns when a record of the quarantine or of a repair topic was first written.
func WrittenAt(r *Record) time.Time {
	if last := len(r.Headers) - 1; last >= 0 && r.Headers[last].Key == headerWrittenAt {
		if millis, _, ok := CutNumber(r.Headers[last].Value, EndOfText); ok {
			return time.UnixMilli(millis)
		}
	}
	return r.Timestamp
}
