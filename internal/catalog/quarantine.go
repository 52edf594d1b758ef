package catalog

import (
	"context"

	"github.com/orderly/orderly/codecs"
)

// ReadQuarantine visits the quarantine's entries and repair notes, each partition's in order.
// A note can be in another partition than its entry.
func (c *Catalog) ReadQuarantine(ctx context.Context, visit func(*codecs.Quarantined) error) error {
	var reader codecs.QuarantineReader
	return c.Cluster.ReadAll(ctx, QuarantineTopic(c.Name), func(r *codecs.Record) error {
		entry, err := reader.Read(r)
		if entry == nil || err != nil {
			return err
		}
		return visit(entry)
	})
}
