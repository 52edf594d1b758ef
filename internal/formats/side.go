package formats

import (
	"bytes"
	"encoding/binary"
)

const sidePrefix = RuntimePrefix + "s"

// AppendSideKey appends the table key of a named row that belongs to an ordering key, beside its own row.
func AppendSideKey(dst, key, name []byte) []byte {
	dst = binary.AppendUvarint(append(dst, sidePrefix...), uint64(len(key)))
	return append(append(dst, key...), name...)
}

// SplitSideKey reverses [AppendSideKey], and reports false for any other table key.
func SplitSideKey(tableKey []byte) (key, name []byte, ok bool) {
	rest, ok := bytes.CutPrefix(tableKey, []byte(sidePrefix))
	size, n := binary.Uvarint(rest)
	if !ok || n <= 0 || size > uint64(len(rest)-n) {
		return nil, nil, false
	}
	return rest[n:][:size], rest[n:][size:], true
}
