package query

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/orderly/orderly/internal/formats"
)

// waitKind says where an event waits.
type waitKind byte

const (
	inQuarantine waitKind = iota
	inQueue               // a queue of a stage's table that is not the order's own
	unfinished            // a stage's input, at or past its committed offset
)

// waitEntry is one event that has not got past a stage.
type waitEntry struct {
	kind  waitKind
	stage string
	// partition and offset are the event's in the stage's input. since is in Unix milliseconds.
	partition     int32
	offset, since int64

	// queueKind and queue name the queue of an inQueue wait.
	queueKind formats.QueueKind
	queue     string

	// The rest is for an entry of the quarantine. release identifies its event if that had been released.
	id, reason, message, version, release string
}

// clock says from when a wait makes its order stuck.
type clock byte

const (
	ownClock     clock = iota // from its own time
	failureClock              // from that or from its stage's failure, whichever is later, and only during one
	queueClock                // from when its shared queue was blocked
)

func (w *waitEntry) clock() clock {
	switch {
	case w.kind == unfinished:
		return failureClock
	case w.kind == inQueue && w.queueKind == formats.Blocked:
		return queueClock
	default:
		return ownClock
	}
}

func (w *waitEntry) texts() [7]*string {
	return [...]*string{&w.stage, &w.queue, &w.id, &w.reason, &w.message, &w.version, &w.release}
}

func (w *waitEntry) encode() []byte {
	row := kbin.AppendVarint([]byte{byte(w.kind), byte(w.queueKind)}, w.partition)
	row = kbin.AppendVarlong(kbin.AppendVarlong(row, w.offset), w.since)
	for _, text := range w.texts() {
		row = kbin.AppendVarintString(row, *text)
	}
	return row
}

func decodeWait(row []byte) waitEntry {
	in := kbin.Reader{Src: row}
	w := waitEntry{kind: waitKind(in.Int8()), queueKind: formats.QueueKind(in.Int8()), partition: in.Varint(), offset: in.Varlong(), since: in.Varlong()}
	for _, text := range w.texts() {
		*text = in.VarintString()
	}
	return w
}

// maxInline is how many waits an order's row holds. The row is written again for each change.
const maxInline = 8

// orderWaits is an order's row in the index. It holds the waits themselves, since a range costs many times
// as much to read as a row.
type orderWaits struct {
	inline []namedWait
	// spilled counts the further waits, which have a row each.
	spilled int64
}

type namedWait struct{ name, wait []byte }

func (o orderWaits) empty() bool { return len(o.inline) == 0 && o.spilled == 0 }

func (o orderWaits) find(name []byte) int {
	return slices.IndexFunc(o.inline, func(w namedWait) bool { return bytes.Equal(w.name, name) })
}

// onlyQuarantined reports whether all the waits are known to be entries of the quarantine.
func (o orderWaits) onlyQuarantined() bool {
	return o.spilled == 0 && !slices.ContainsFunc(o.inline, func(w namedWait) bool { return waitKind(w.name[0]) != inQuarantine })
}

// encode returns nil if there is no wait.
func (o orderWaits) encode() []byte {
	if o.empty() {
		return nil
	}
	row := kbin.AppendVarlong(nil, o.spilled)
	for _, w := range o.inline {
		row = kbin.AppendVarintBytes(kbin.AppendVarintBytes(row, w.name), w.wait)
	}
	return row
}

func decodeOrderWaits(row []byte) (o orderWaits) {
	if row == nil {
		return o
	}
	in := kbin.Reader{Src: row}
	o.spilled = in.Varlong()
	for len(in.Src) > 0 {
		o.inline = append(o.inline, namedWait{name: in.VarintBytes(), wait: in.VarintBytes()})
	}
	return o
}
