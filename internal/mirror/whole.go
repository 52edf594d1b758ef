package mirror

import (
	"context"
	"errors"
	"os"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/state/store"
)

// Whole reads a table into a temporary directory, and lends its partitions to use.
func Whole(ctx context.Context, cluster *kafka.Cluster, table string, use func([]*store.Table) error) (err error) {
	topic, err := cluster.Describe(ctx, table)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "orderly-table-")
	if err != nil {
		return err
	}
	m := New(cluster, topic, dir, 128<<20)
	defer func() { err = errors.Join(err, m.Discard(), os.RemoveAll(dir)) }()
	if err := m.Restore(ctx, topic.All()); err != nil {
		return err
	}
	tables := make([]*store.Table, topic.Partitions)
	for p := range tables {
		tables[p] = m.Table(int32(p))
	}
	return use(tables)
}
