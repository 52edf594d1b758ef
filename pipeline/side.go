package pipeline

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
)

// SideRow returns a named row that the ordering key has beside its own, or nil. Sweeps, visitors, views and
// queries do not see such rows. The caller must not change it.
func (c *Context) SideRow(name []byte) []byte {
	return c.get(c.sideKey(name))
}

// SetSideRow is [Context.SetRow] for a side row.
func (c *Context) SetSideRow(name, value []byte) {
	key := c.sideKey(name)
	c.checkSize(tableOutput, formats.Size(key, value, nil))
	c.put(key, bytes.Clone(value))
}

// sideKey builds the key in the spare room of rowKeys, where it is valid until the next write.
func (c *Context) sideKey(name []byte) []byte {
	used := len(c.rowKeys)
	keys := formats.AppendSideKey(c.rowKeys, c.key, name)
	c.rowKeys = keys[:used]
	return keys[used:]
}

// NoteWith is [Context.Note] with a value for programs to read.
func (c *Context) NoteWith(message string, value []byte) {
	record := formats.Record{Position: c.record.Position, Value: value}
	c.writeEntry(formats.Quarantined{ID: newID(), Repair: formats.Command, Message: message, Row: c.key, Record: record})
}

// Assignment is the partitions that an instance has in one generation of its group. Equal values are the same one.
type Assignment struct{ session *session }

// Assignment returns the one that the turn runs in.
func (c *Context) Assignment() Assignment { return Assignment{c.lane.session} }

// Context ends with the assignment.
func (a Assignment) Context() context.Context { return a.session.handlers }

// Stop ends the stage with err. Unlike a fatal error, it lets the running turns finish and commit.
func (a Assignment) Stop(err error) { a.session.stop(fault.Fatal(err)) }

// Partitions returns the partitions' numbers, in order.
func (a Assignment) Partitions() []int32 { return slices.Sorted(maps.Keys(a.session.lanes)) }

// Keys visits a partition's table keys until visit returns false. It must not keep them.
func (a Assignment) Keys(partition int32, visit func(key []byte) bool) error {
	return a.session.lanes[partition].table.Scan(nil, nil, func(key, _ []byte) bool { return visit(key) })
}

// Get reads a partition's table by a table key. It sees what finished turns have written, committed or not.
func (a Assignment) Get(partition int32, key []byte) ([]byte, error) {
	return a.session.lanes[partition].table.Get(key)
}
