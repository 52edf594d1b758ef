package apply

import (
	"context"
	"errors"
	"fmt"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
)

// history is what Kafka says of an applier's earlier starts.
type history struct {
	// recorded is nil before the first start.
	recorded *topology.Applier
	// delivered is true once the applier has committed a record. Its destination is fixed from then on.
	delivered  bool
	generation string
	// source is the topic that the pipeline started on, and start its --start.
	source string
	start  catalog.Point
	// twinned is true if another applier of the pipeline calls the same endpoint.
	twinned bool
}

func (c Config) readHistory(ctx context.Context, records *topology.Catalog) (past history, err error) {
	group := topology.ApplyGroup(records.Name, c.id())
	source, err := records.RequireSource()
	if err != nil {
		return past, err
	}
	past.source, past.start, past.generation = source.Original(), catalog.Point(source.Start), c.Generation
	if past.generation == "" && c.toDatabase() {
		if past.generation, err = records.Generation(ctx, group); err != nil {
			return past, err
		}
	}
	past.recorded, err = records.Applier(c.id())
	if err != nil {
		return past, err
	} else if past.recorded == nil {
		return past, c.checkGroupIsNew(ctx, records)
	}
	input, err := records.Cluster.Describe(ctx, c.input())
	if errors.Is(err, kafka.ErrNoTopic) {
		return past, nil
	} else if err != nil {
		return past, err
	}
	if past.delivered, err = records.Advanced(ctx, group, input); err != nil {
		return past, err
	}
	marks, err := catalog.Marks(ctx, records.Cluster, group, input.Name)
	if m, ok := topology.AnyMark(marks); ok && m.Claim != "" && past.delivered {
		past.recorded.Claim = m.Claim // of two first starts at once, this is the one that delivered
	}
	return past, err
}

// checkGroupIsNew refuses the name of an applier that has run with --no-topics, which kept no order's state.
func (c Config) checkGroupIsNew(ctx context.Context, records *topology.Catalog) error {
	marks, err := catalog.Marks(ctx, records.Cluster, topology.ApplyGroup(records.Name, c.id()), c.input())
	if _, used := topology.AnyMark(marks); !used {
		return err
	}
	if err := records.Settings.Refresh(ctx); err != nil {
		return err
	}
	if recorded, err := records.Applier(c.id()); err != nil || recorded != nil {
		return err // another instance has started meanwhile
	}
	return fmt.Errorf("applier %q has run with --no-topics under this --name. Add --no-topics, "+
		"or hand back and take over under another --name", c.id())
}

// readNoTopicsHistory is readHistory for --no-topics, whose offsets are its only record.
func (c Config) readNoTopicsHistory(ctx context.Context, cluster *kafka.Cluster, topic *kafka.Topic) (history, error) {
	group := topology.ApplyGroup(c.Stage.Pipeline(), c.id())
	past := history{source: topic.Name, start: catalog.Point(c.InPlace.Start), generation: fmt.Sprintf("%s %x", topic.Name, topic.ID)}
	var err error
	past.delivered, err = catalog.Consumed(ctx, cluster, group, topic.Name)
	if err != nil || !past.delivered {
		return past, err
	}
	marks, err := catalog.Marks(ctx, cluster, group, topic.Name)
	m, _ := topology.AnyMark(marks)
	past.recorded = &topology.Applier{Keys: m.Keys, Claim: m.Claim}
	return past, err
}
