package replay

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/orderly/orderly/internal/formats"
)

// Progress is how far one of the applier's partitions is in a replay. It is a row of the applier's table, and commits
// with the deliveries.
type Progress struct {
	Replay string
	// Place is that of the last event that was delivered or, by order, of the last order's first event.
	Place    Place
	Events   int64
	Finished bool
}

const progressFormat = 1

// Encode returns the row.
func (p Progress) Encode() []byte {
	row := kbin.AppendVarintString(append(make([]byte, 0, 40), progressFormat), p.Replay)
	return kbin.AppendBool(kbin.AppendVarlong(kbin.AppendVarlong(row, int64(p.Place)), p.Events), p.Finished)
}

// DecodeProgress reads a row. No row is no replay.
func DecodeProgress(row []byte) (Progress, error) {
	if row == nil {
		return Progress{}, nil
	}
	in := kbin.Reader{Src: row}
	format := in.Int8()
	p := Progress{in.VarintString(), Place(in.Varlong()), in.Varlong(), in.Bool()}
	if format != progressFormat || !in.Ok() {
		return p, fmt.Errorf("a replay's progress: %w", formats.ErrFormat)
	}
	return p, nil
}
