package ingest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"

	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/intake"
)

// Reader returns the settings of the stage that reads the source. That stage takes the start point that is recorded when
// it first joins its group, and stops if compaction is turned on.
func Reader(c intake.Config, stage pipeline.Config, records *topology.Catalog, source *Source) pipeline.Config {
	hasRead := false
	c.Schema = c.Using(source.Decoder())
	stage.Start = "" // records before the start are read too, to seed their orders
	stage.Guard = Watch(c, records.Cluster, source.Topics()...)
	stage.BeforeRead = func(ctx context.Context) error {
		standing, err := enter(ctx, records, source, true)
		if err != nil {
			return err
		}
		if !maps.Equal(standing.Cutoffs, source.recorded.Cutoffs) {
			if hasRead {
				return fault.Fatal(topology.ErrSourceChanged) // a handler that never returned may still use the cutoffs
			}
			source.recorded.Cutoffs, source.recorded.Expired = standing.Cutoffs, standing.Expired
		}
		hasRead = true
		return nil
	}
	return stage
}

// Follower returns the settings of a later stage, which stops if the source's settings were replaced since it read them.
func (s *Source) Follower(stage pipeline.Config, records *topology.Catalog) pipeline.Config {
	stage.BeforeRead = func(ctx context.Context) error {
		_, err := enter(ctx, records, s, false)
		return err
	}
	return stage
}

func enter(ctx context.Context, records *topology.Catalog, source *Source, readsSource bool) (*topology.Source, error) {
	standing, err := records.EnterSource(ctx, source.recorded, readsSource)
	if errors.Is(err, topology.ErrSourceChanged) {
		return nil, fault.Fatal(err)
	}
	return standing, err
}

func warnOfIgnoredStart(log *slog.Logger, start string, recorded *topology.Source) {
	if start != "" && start != recorded.Start {
		cmp.Or(log, slog.Default()).Warn("--start is ignored after the first commit", "began", recorded.Start)
	}
}
