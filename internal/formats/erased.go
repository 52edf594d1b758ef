package formats

import (
	"bytes"
	"strconv"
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

// OrderingKeyOf returns the ordering key that a row, a side row or a timer belongs to, and nil for any other table key.
func OrderingKeyOf(tableKey []byte) []byte {
	if !bytes.HasPrefix(tableKey, []byte(RuntimePrefix)) {
		return tableKey
	} else if key, ok := bytes.CutPrefix(tableKey, []byte(timersPrefix)); ok {
		return key
	} else if entry, ok := bytes.CutPrefix(tableKey, []byte(DuePrefix)); ok {
		due, _ := DecodeDue(entry) // the lane reports a damaged one
		return due.Key
	}
	key, _, _ := SplitSideKey(tableKey)
	return key
}

// ErasedValue is the value of the discard of an erased entry, and of a note that stands in for such an entry.
const ErasedValue = `{"erased":true}`
