package pipeline

import (
	"context"
	"slices"

	"github.com/orderly/orderly/pipeline/fault"
)

// Assignment is the partitions that an instance has in one generation of its group. Equal values are the same one.
type Assignment struct{ session *session }

// Assignment returns the one that the handler runs in.
func (c *Context) Assignment() Assignment { return Assignment{c.session} }

// Context ends with the assignment.
func (a Assignment) Context() context.Context { return a.session.shutdown.Handlers }

// Stop ends the stage with err. Unlike a fatal error, it lets the running handlers finish and commit.
func (a Assignment) Stop(err error) { a.session.shutdown.Stop(fault.Fatal(err)) }

// Partitions returns the partitions' numbers, in order.
func (a Assignment) Partitions() []int32 { return slices.Clone(a.session.partitions) }

// Keys visits a partition's table keys until visit returns false. It must not keep them.
func (a Assignment) Keys(partition int32, visit func(key []byte) bool) error {
	return a.session.lanes.Lane(partition).Table().Scan(nil, nil, func(key, _ []byte) bool { return visit(key) })
}

// Get reads a partition's table by a table key. It sees what finished handlers have written, committed or not.
func (a Assignment) Get(partition int32, key []byte) ([]byte, error) {
	return a.session.lanes.Lane(partition).Table().Get(key)
}
