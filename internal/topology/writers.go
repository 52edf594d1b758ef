package topology

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// claim is a new stage's notice that it is about to write a topic. Each gives notice before it looks for others',
// so of two that start at once, at least one sees the other.
type claim struct {
	Group string    `json:"group"`
	Topic string    `json:"topic"`
	At    time.Time `json:"at"`
}

const (
	claimSetting = "claim"
	// claimLasts covers the time until the destination is recorded. After it, a start that died holds nothing.
	claimLasts = time.Minute
)

// ClaimOutput makes a stage one of a topic's [Writers], for a short while.
func (c *Catalog) ClaimOutput(ctx context.Context, group, topic string) error {
	mine := &claim{group, topic, time.Now()}
	_, err := kafka.Update(ctx, c.Settings, catalog.StageKey(group, claimSetting), func(*claim) (*claim, error) { return mine, nil })
	return err
}

// DropClaim takes a stage's claim back.
func (c *Catalog) DropClaim(ctx context.Context, group string) error {
	return c.Settings.Mark(ctx, false, catalog.StageKey(group, claimSetting))
}

// Writer is a stage that has a topic as its output.
type Writer struct {
	Pipeline, Group string
	// Source is its pipeline's, or nil.
	Source *Source
	// ReadsBack is true if later stages of that pipeline have the topic as their input.
	ReadsBack bool
}

// Writers returns the stages that write a topic, in every pipeline whose settings this client may read.
func Writers(ctx context.Context, cluster *kafka.Cluster, topic string, log *slog.Logger) ([]Writer, error) {
	writers, err := Survey(ctx, cluster, log, func(c *Catalog) ([]Writer, error) { return c.writers(topic) })
	slices.SortFunc(writers, func(a, b Writer) int { return strings.Compare(a.Group, b.Group) })
	return writers, err
}

// Survey gathers what find returns for each pipeline whose settings this client may read.
func Survey[T any](ctx context.Context, cluster *kafka.Cluster, log *slog.Logger, find func(*Catalog) ([]T, error)) (all []T, err error) {
	topics, err := cluster.Admin.ListTopics(ctx)
	if err != nil {
		return nil, fmt.Errorf("list topics: %w", err)
	}
	var mu sync.Mutex
	var reading errgroup.Group
	reading.SetLimit(8)
	for _, listed := range topics {
		name, ok := strings.CutSuffix(listed.Topic, catalog.SettingsTopic(""))
		if !ok || len(listed.Partitions) != 1 {
			continue
		}
		reading.Go(func() error {
			limited, cancel := context.WithTimeout(ctx, 10*time.Second)
			defer cancel()
			var found []T
			c, err := Open(limited, cluster, name)
			if err == nil {
				found, err = find(c)
			}
			// Somebody else's topic must not keep this pipeline from starting.
			if err != nil && !kafka.Denied(err) && !errors.Is(err, formats.ErrFormat) && !errors.Is(err, catalog.ErrNoPipeline) {
				log.Warn("cannot tell whether another pipeline has this destination", "pipeline", name, "error", err)
			}
			mu.Lock()
			defer mu.Unlock()
			all = append(all, found...)
			return ctx.Err()
		})
	}
	err = reading.Wait()
	return all, err
}

// deliverers returns the groups whose recorded destination is a topic.
func (c *Catalog) deliverers(topic string) (groups []string, err error) {
	source, errSource := c.Source()
	appliers, errAppliers := c.Appliers()
	if source != nil && source.settledOutput() != nil && source.Output.Topic == topic {
		groups = append(groups, SequenceGroup(c.Name))
	}
	for _, applier := range appliers {
		if applier.Topic == topic {
			groups = append(groups, ApplyGroup(c.Name, applier.ID))
		}
	}
	return groups, errors.Join(errSource, errAppliers)
}

func (c *Catalog) writers(topic string) (writers []Writer, err error) {
	name := c.Name
	source, errSource := c.Source()
	stages, errStages := c.Stages()
	groups, errGroups := c.deliverers(topic)
	if err := errors.Join(errSource, errStages, errGroups); err != nil {
		return nil, err
	}
	readsBack := source != nil && source.Output != nil && source.Released(name) == topic &&
		slices.ContainsFunc(stages, func(s *catalog.Stage) bool { return s.Topics[topic].Read })
	for _, stage := range stages {
		if stage.Topics[topic].Own {
			groups = append(groups, stage.Group)
		}
	}
	for _, key := range c.Settings.Keys("of/") {
		if !strings.HasSuffix(key, "/"+claimSetting) {
			continue
		}
		claimed, err := kafka.Setting[claim](c.Settings, key)
		if err == nil && claimed.Topic == topic && time.Since(claimed.At) < claimLasts {
			groups = append(groups, claimed.Group)
		}
	}
	slices.Sort(groups)
	for _, group := range slices.Compact(groups) {
		writers = append(writers, Writer{name, group, source, readsBack})
	}
	return writers, nil
}
