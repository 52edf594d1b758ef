package topology

import (
	"context"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
)

// Watch reads a pipeline's records again and again, for a process that outlives a reset of the pipeline.
type Watch struct {
	Cluster *kafka.Cluster
	Name    string

	records *Catalog
	topicID [16]byte
}

// Latest returns the records as they are now, or [catalog.ErrNoPipeline].
func (w *Watch) Latest(ctx context.Context) (*Catalog, error) {
	found, err := w.Cluster.Find(ctx, catalog.SettingsTopic(w.Name))
	if err != nil {
		return nil, err
	}
	topic := found[catalog.SettingsTopic(w.Name)]
	if topic != nil && w.records != nil && topic.ID == w.topicID {
		return w.records, w.records.Settings.Refresh(ctx)
	}
	w.records, err = Open(ctx, w.Cluster, w.Name)
	if err == nil && topic != nil {
		w.topicID = topic.ID
	}
	return w.records, err
}
