package repair

import (
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/topology"
)

// Describer describes records as `orderly quarantine show` does, for a caller that reads them itself.
// It is safe for concurrent use.
type Describer struct{ connection *connection }

// NewDescriber takes a pipeline's selectors and schemas as they are now.
func NewDescriber(records *topology.Catalog) (*Describer, error) {
	d, err := connect(records)
	return &Describer{d}, err
}

// Entry also returns an error if the entry's order is not known, because the schema registry gave no answer.
func (d *Describer) Entry(q *formats.Quarantined, repaired catalog.Repaired) (Entry, error) {
	return d.connection.describe(q, repaired)
}

// Whole adds a stage's input record to its description.
func (d *Describer) Whole(e Entry, r *codecs.Record) Whole { return d.connection.wholeOf(e, r) }
