package tablecopy

import (
	"bytes"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
)

const stampHeader = "orderly.copied"

// Overhead is the most that a record of the copy takes beyond its row.
const Overhead = 128

// checkpointKey has only tombstones, which mean nothing to goka.
const checkpointKey = formats.RuntimePrefix + "copied"

// stamp is the header of a copied record, as ID NEXT AT.
type stamp struct {
	// next is the offset in the state topic that follows the row, and at is the offset that the writer expected
	// the record to get in the copy.
	next, at int64
}

func (s stamp) header(id string) kgo.RecordHeader {
	value := strconv.AppendInt(append([]byte(id), ' '), s.next, 10)
	return kgo.RecordHeader{Key: stampHeader, Value: strconv.AppendInt(append(value, ' '), s.at, 10)}
}

// stampOf reports false for a record that the copy with this id has not written.
func stampOf(r *formats.Record, id string) (s stamp, ok bool) {
	text, ours := bytes.CutPrefix(r.Header(stampHeader), []byte(id+" "))
	next, text, okNext := formats.CutNumber(text, ' ')
	at, _, okAt := formats.CutNumber(text, formats.EndOfText)
	return stamp{next, at}, ours && okNext && okAt
}
