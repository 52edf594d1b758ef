package sequencer

import (
	"bytes"
	"encoding/binary"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/state/order"
)

// Beside its row an order can have two kinds of side row. The one with no name is the marker that stands in for
// the row once the order has expired. One that is named by a fingerprint has the digest of a spilled event.

// orderIn returns the key of the order that a row or side row belongs to, or nil.
func orderIn(tableKey []byte) []byte {
	if !bytes.HasPrefix(tableKey, []byte(formats.RuntimePrefix)) {
		return tableKey
	}
	key, _, _ := formats.SplitSideKey(tableKey)
	return key
}

// load reads the order's state. A row comes before a marker, which stays when an expired order goes on.
func load(c *pipeline.Context, state *order.State) {
	row := c.Row()
	if row == nil {
		row = c.SideRow(nil)
	}
	if err := state.Decode(row); err != nil {
		c.Fail(fault.Fatal(err))
	}
}

func save(c *pipeline.Context, state *order.State) {
	var row [900]byte
	c.SetRow(state.Append(row[:0]))
}

func keepSpill(c *pipeline.Context, state *order.State) {
	if spill, ok := state.Spill(); ok {
		c.SetSideRow(binary.BigEndian.AppendUint64(nil, spill.Fingerprint), binary.BigEndian.AppendUint32(nil, spill.Digest))
	}
}

// spilled returns the spilled event with a fingerprint, or zero.
func spilled(c *pipeline.Context, fingerprint uint64) order.Print {
	var name [8]byte
	binary.BigEndian.PutUint64(name[:], fingerprint)
	digest := c.SideRow(name[:])
	if digest == nil {
		return order.Print{}
	} else if len(digest) != 4 {
		c.Fail(fault.Fatal(order.ErrFormat))
	}
	return order.Print{Fingerprint: fingerprint, Digest: binary.BigEndian.Uint32(digest)}
}
