package codecs

import (
	"encoding/json"

	"github.com/orderly/orderly/internal/formats"
)

// Lowered is the value of the command that lowers an order's increasing version, and of the note that says it was done.
type Lowered struct {
	// From and To are canonical versions.
	From string `json:"lowered_from"`
	To   string `json:"lowered_to"`
	// Era is that of the order's later releases.
	Era int64 `json:"era"`
}

// Encode returns the value.
func (l Lowered) Encode() []byte {
	value, _ := json.Marshal(l) // text and a number cannot fail
	return value
}

// DecodeLowered reads a value, and reports false if it is something else.
func DecodeLowered(value []byte) (l Lowered, ok bool) {
	err := json.Unmarshal(value, &l)
	return l, err == nil && l.From != "" && l.To != ""
}

// ReadLowered reports whether q is the note of a lowered version.
func ReadLowered(q *formats.Quarantined) (Lowered, bool) {
	if q.Repair != formats.Command {
		return Lowered{}, false
	}
	return DecodeLowered(q.Record.Value)
}
