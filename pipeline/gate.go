package pipeline

import (
	"time"

	"github.com/orderly/orderly/internal/formats"
)

// Gate limits the rate of an input's records, by name: a tenant, say. All records of one ordering key must have
// one name. Its methods are called from many goroutines.
//
// The excess waits in the table, in one queue per name and partition, so its memory does not grow and the records
// of other names go past it. Records leave a queue in order, and then run in parallel by key like any others.
type Gate interface {
	// Limiting reports whether any name has a limit now.
	Limiting() bool
	// Name appends a record's name to dst.
	Name(dst []byte, r *formats.Record) []byte
	// Take uses up one record of a name's allowance and returns zero, or else returns when to ask again.
	// The instance owns the given share of the partitions.
	Take(name []byte, share float64) time.Duration
}
