package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/processors/intake"
)

func (c Config) checkTopic(ctx context.Context, records *catalog.Catalog, source *intake.Source) error {
	stages, err := records.Stages()
	if err != nil {
		return err
	}
	name := records.Name
	taken := append(source.Topics(), catalog.SettingsTopic(name), catalog.QuarantineTopic(name), catalog.ByOrderTopic(name), catalog.SequencedTopic(name))
	if slices.Contains(taken, c.ToTopic) || slices.ContainsFunc(stages, func(s *catalog.Stage) bool { return s.Topics[c.ToTopic].Own }) {
		return fmt.Errorf("--to-topic %s is the pipeline's source or one of its own topics; choose another", c.ToTopic)
	}
	topic, err := records.Cluster.Describe(ctx, c.ToTopic)
	if errors.Is(err, kafka.ErrNoTopic) {
		return nil
	} else if err == nil && topic.Compacted() && c.OutputKey == "" {
		return fmt.Errorf("topic %s is compacted, so orders of two tenants with one id would replace each other; "+
			"choose --output-key tenant-order, or --output-key order if ids are unique", c.ToTopic)
	}
	return err
}
