// Package teardown deletes the groups, topics and settings of a pipeline or of one stage.
package teardown

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
)

// Run lists what belongs to the stage in group only, or with only empty to the whole pipeline, and deletes it.
// It asks first, unless confirmed is set.
func Run(ctx context.Context, streams *cli.IO, records *topology.Catalog, only string, confirmed bool) error {
	groups, topics, err := toDelete(ctx, records, only)
	if err != nil {
		return err
	}
	var rows [][]string
	for _, stage := range slices.Clone(groups) {
		team, guarded, err := shareGroupOf(records, stage)
		switch {
		case err != nil:
			return err
		case guarded:
			groups = append(groups, team)
		case team != "":
			rows = append(rows, []string{"keep share group", team + " (to run its jobs again, use `orderly work seek`)"})
		}
	}
	if err := records.Cluster.RequireStopped(ctx, groups...); err != nil {
		return err
	}
	endpoints, err := keyHolders(records, only)
	if err != nil {
		return err
	}
	keepsSettings := len(endpoints) > 0 || records.HasFormer()
	if keepsSettings {
		topics = slices.DeleteFunc(topics, func(name string) bool { return name == catalog.SettingsTopic(records.Name) })
	}
	for _, group := range groups {
		rows = append(rows, []string{"delete group", group})
	}
	for _, topic := range topics {
		rows = append(rows, []string{"delete topic", topic})
	}
	if err := streams.Table(rows); err != nil {
		return err
	}
	warning := "What is held, parked or quarantined there is lost, and the next start delivers again what it reads. The source and the destinations are not touched, " +
		"and a table or topic that has these events is refused unless you add --share."
	if !confirmed && !streams.Confirm(warning, "yes") {
		return errors.New("nothing was deleted; answer yes, or give --yes")
	}
	for _, applier := range endpoints {
		if err := records.KeepKeys(ctx, applier); err != nil {
			return err
		}
	}
	// Deleting a group fails if a member has joined meanwhile. The settings go last, so that a reset that is
	// interrupted can be run again, and no stage starts on half of its state.
	admin := records.Cluster.Admin
	defer streams.Progress("")
	for i, group := range groups {
		streams.Progress(fmt.Sprintf("deleting group %d of %d", i+1, len(groups)))
		if _, err := admin.DeleteGroup(ctx, group); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return fmt.Errorf("delete group %s: %w", group, err)
		}
	}
	for i, topic := range topics {
		streams.Progress(fmt.Sprintf("deleting topic %d of %d", i+1, len(topics)))
		if err := records.Cluster.Delete(ctx, topic); err != nil {
			return err
		}
	}
	streams.Progress("updating the settings")
	if only == "" && keepsSettings {
		return records.ForgetAllButFormer(ctx)
	} else if only == "" {
		return nil
	}
	if !slices.Contains(topics, catalog.QuarantineTopic(records.Name)) {
		if err := records.VoidQuarantine(ctx, only); err != nil {
			return err
		}
	}
	return records.Forget(ctx, only)
}

// shareGroupOf returns the share group of a workers' stage, or nothing for another stage. It is guarded if a database
// records it, and so refuses to run its jobs twice. Any other must keep its offsets.
func shareGroupOf(records *topology.Catalog, stage string) (group string, guarded bool, err error) {
	boundary, err := kafka.Setting[struct{ Claim, Ledger string }](records.Settings, catalog.StageKey(stage, "boundary"))
	if boundary == nil {
		return "", false, err
	}
	return strings.TrimPrefix(stage, records.Name+".work."), boundary.Claim != "" && boundary.Ledger == "", nil
}

// keyHolders returns the appliers whose idempotency keys must outlast the reset, since their endpoints would take
// an event under another key for a new one. A database keeps its keys itself.
func keyHolders(records *topology.Catalog, only string) ([]topology.Applier, error) {
	appliers, err := records.Appliers()
	return slices.DeleteFunc(appliers, func(a topology.Applier) bool {
		endpoint := strings.HasPrefix(a.Sink, "http") || strings.HasPrefix(a.Sink, "custom:")
		return !endpoint || only != "" && only != topology.ApplyGroup(records.Name, a.ID)
	}), err
}

// stagesOf adds to the recorded stages the appliers that stopped between recording their destination and
// their topics, with those of the topics that they had made by then.
func stagesOf(ctx context.Context, records *topology.Catalog) ([]*catalog.Stage, error) {
	stages, errStages := records.Stages()
	appliers, err := records.Appliers()
	if err = errors.Join(err, errStages); err != nil {
		return nil, err
	}
	for _, applier := range appliers {
		group := topology.ApplyGroup(records.Name, applier.ID)
		if slices.ContainsFunc(stages, func(s *catalog.Stage) bool { return s.Group == group }) {
			continue
		}
		found, err := records.Cluster.Find(ctx, catalog.TableTopic(group), catalog.RepairTopic(group), topology.JournalTopic(group), catalog.QuarantineTopic(records.Name))
		if err != nil {
			return nil, err
		}
		stage := &catalog.Stage{Group: group, Topics: map[string]catalog.Topic{}}
		for name := range found {
			stage.Topics[name] = catalog.Topic{Own: true}
		}
		stages = append(stages, stage)
	}
	return stages, nil
}

// toDelete lists what belongs to one stage, or with only empty to the whole pipeline.
func toDelete(ctx context.Context, records *topology.Catalog, only string) (groups, topics []string, err error) {
	stages, err := stagesOf(ctx, records)
	if err != nil {
		return nil, nil, err
	}
	source, err := records.Source()
	if err != nil {
		return nil, nil, err
	}
	if source != nil && (only == source.Group(records.Name) || only == source.OrderGroup(records.Name)) {
		return nil, nil, fmt.Errorf("%s has the pipeline's orders, so it can only be reset with the whole pipeline", only)
	}
	shared := map[string]bool{}
	for _, stage := range stages {
		if only == "" || stage.Group == only {
			groups = append(groups, stage.Group)
		}
		for name, topic := range stage.Topics {
			if only != "" && stage.Group != only {
				shared[name] = true
			} else if topic.Own {
				topics = append(topics, name)
			}
		}
	}
	topics = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(topics))), func(name string) bool { return shared[name] })
	if only == "" {
		topics = append(topics, catalog.SettingsTopic(records.Name))
	} else if len(groups) == 0 {
		err = fmt.Errorf("pipeline %q has no stage %s", records.Name, only)
	}
	return groups, topics, err
}
