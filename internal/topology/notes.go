package topology

import (
	"encoding/json"
	"fmt"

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

// Skipped is the value of the note that an order has given up missing versions, From and To included.
type Skipped struct {
	From uint64 `json:"skipped_from"`
	To   uint64 `json:"skipped_to"`
}

// Encode returns the value.
func (s Skipped) Encode() []byte {
	value, _ := json.Marshal(s) // numbers cannot fail
	return value
}

// ReadSkipped reports whether q is the note of skipped versions.
func ReadSkipped(q *formats.Quarantined) (Skipped, bool) {
	if q.Repair != formats.Command {
		return Skipped{}, false
	}
	if len(q.Record.Value) == 0 {
		// Notes that the first release wrote say it only in words.
		var s Skipped
		_, err := fmt.Sscanf(q.Message, "skipped versions %d to %d", &s.From, &s.To)
		return s, err == nil
	}
	s := Skipped{From: 1} // an empty range, unless the value has the fields
	err := json.Unmarshal(q.Record.Value, &s)
	return s, err == nil && s.From <= s.To
}

const skipFormat = "skip-to %d"

// SkipCommand returns the repair that gives up an order's missing versions below next. It stops at a held one.
func SkipCommand(next uint64) []byte { return fmt.Appendf(nil, skipFormat, next) }

// DecodeSkipCommand reads what [SkipCommand] wrote, and reports false for anything else.
func DecodeSkipCommand(value []byte) (next uint64, ok bool) {
	_, err := fmt.Sscanf(string(value), skipFormat, &next)
	return next, err == nil
}
