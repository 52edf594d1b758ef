package apply

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/sink"
)

// predecessor returns the record of an applier that has called this one's endpoint for the same consumer group, or nil.
// Its keys cannot be derived if it has moved, or if it began under stored format 1.
func (c Config) predecessor(ctx context.Context, records *topology.Catalog) (*topology.Applier, error) {
	source, err := records.RequireSource()
	if err != nil {
		return nil, err
	}
	if _, tookOver := catalog.Point(source.Start).Group(); !tookOver {
		return nil, nil
	}
	found, err := topology.Survey(ctx, records.Cluster, c.logger(), func(other *topology.Catalog) ([]topology.Applier, error) {
		theirs, err := other.Source()
		if err != nil || other.Name == records.Name || !topology.SameTakeOver(source, theirs) {
			return nil, err
		}
		appliers, err := other.Appliers()
		appliers = slices.DeleteFunc(appliers, func(a topology.Applier) bool { return !c.sameAddress(&a) })
		for i := range appliers {
			appliers[i].Keys = appliers[i].KeyScope(other.Name)
		}
		return appliers, err
	})
	if len(found) == 0 {
		return nil, err
	}
	slices.SortFunc(found, func(a, b topology.Applier) int { return strings.Compare(a.Keys, b.Keys) })
	sameID := slices.IndexFunc(found, func(a topology.Applier) bool { return a.ID == c.id() })
	return &found[max(sameID, 0)], err
}

// catchUpSharers delivers what the database has lost of the appliers that filled these rows before. They may never
// run again, and this one's events must follow theirs.
func (t *tracker) catchUpSharers(ctx context.Context, source string, to target) error {
	for _, sharer := range t.database.Sharers() {
		for _, input := range []string{source, t.releasedBy(ctx, sharer.Pipeline)} {
			err := t.catchUpSharer(ctx, sharer, input, to)
			if kafka.Denied(err) {
				t.log.Warn("cannot check that the database has all that an earlier applier delivered", "pipeline", sharer.Pipeline, "error", err)
			} else if err != nil {
				return fmt.Errorf("applier %q of pipeline %q filled this database before: %w", sharer.Applier, sharer.Pipeline, err)
			}
		}
	}
	return nil
}

// releasedBy names the topic of another pipeline's released events, as far as its settings can be read.
func (t *tracker) releasedBy(ctx context.Context, name string) string {
	records, err := topology.Open(ctx, t.cluster, name)
	if err == nil {
		if source, _ := records.Source(); source != nil {
			return source.Released(name)
		}
	}
	return topology.SequencedTopic(name)
}

func (t *tracker) catchUpSharer(ctx context.Context, sharer sink.Sharer, input string, to target) error {
	group := topology.ApplyGroup(sharer.Pipeline, sharer.Applier)
	marks, err := catalog.Marks(ctx, t.cluster, group, input)
	if m, ok := topology.AnyMark(marks); !ok || m.Claim != sharer.Sink.Claim().ID {
		return err // it was reset, or is of another cluster
	}
	stored, err := sharer.Sink.Positions(ctx)
	if err != nil {
		return err
	}
	to.Keys = sharer.Sink.Claim().KeyScope
	theirs := &tracker{database: sharer.Sink, log: t.log, acceptLoss: t.acceptLoss}
	theirs.journal = to.catchUpFrom(t.cluster, sharer.Pipeline, sharer.Applier, input)
	for partition, text := range marks {
		m, _ := topology.ParseMark(text) // without a mark nothing is claimed
		if has := stored[topology.PartName(partition)]; has.Writes < m.Writes {
			if err := theirs.catchUp(ctx, partition, has, m); err != nil {
				return err
			}
		}
	}
	return nil
}

// catchUp replays one partition's journal, if the applier kept one.
func (t *tracker) catchUp(ctx context.Context, partition int32, has sink.Position, m topology.Mark) error {
	cluster := t.journal.Cluster
	found, err := cluster.Find(ctx, t.journal.Topic)
	if err != nil || len(found) == 0 && t.acceptLoss {
		return err
	} else if len(found) == 0 {
		return fmt.Errorf("%w. It ran with --no-topics, so only it can catch the database up: run it until it has, and hand back again. "+
			"If the old consumers have run since, restore a newer backup, or go on without those events with --accept-loss", sink.ErrBehind)
	}
	spans, err := cluster.Spans(ctx, t.journal.Topic)
	if err == nil {
		_, err = t.replayJournal(ctx, partition, has, m, true, spans[partition])
	}
	return err
}
