package catalog

import (
	"context"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/kafka"
)

// Trim deletes the records of a topic that are older than before and behind every stage that reads it.
// A topic that no stage reads yet is left whole.
func (c *Catalog) Trim(ctx context.Context, topic *kafka.Topic, before time.Time) error {
	if err := c.Settings.Refresh(ctx); err != nil {
		return err
	}
	readers, err := c.Readers(topic.Name)
	if err != nil || len(readers) == 0 {
		return err
	}
	cuts, err := c.Cluster.After(ctx, before, topic.Name)
	if err != nil {
		return err
	}
	for _, reader := range readers {
		committed, err := c.Cluster.CommittedIn(ctx, reader.Group, topic)
		if err != nil {
			return err
		}
		for p, cut := range cuts[topic.Name] {
			cuts.Set(topic.Name, p, min(cut, committed[p]))
		}
	}
	deleted, err := c.Cluster.Admin.DeleteRecords(ctx, cuts.Admin())
	if err == nil {
		err = deleted.Error()
	}
	if err != nil {
		return fmt.Errorf("trim %s: %w", topic.Name, err)
	}
	return nil
}
