package catalog

import (
	"context"

	"github.com/orderly/orderly/internal/kafka"
)

// Watch reads a pipeline's records again and again, for a process that outlives a reset of the pipeline.
type Watch struct {
	Cluster *kafka.Cluster
	Name    string

	catalog *Catalog
	topicID [16]byte
}

// Latest returns the records as they are now, or [ErrNoPipeline].
func (w *Watch) Latest(ctx context.Context) (*Catalog, error) {
	found, err := w.Cluster.Find(ctx, SettingsTopic(w.Name))
	if err != nil {
		return nil, err
	}
	topic := found[SettingsTopic(w.Name)]
	if topic != nil && w.catalog != nil && topic.ID == w.topicID {
		return w.catalog, w.catalog.Settings.Refresh(ctx)
	}
	if w.catalog, err = Open(ctx, w.Cluster, w.Name); err == nil && topic != nil {
		w.topicID = topic.ID
	}
	return w.catalog, err
}
