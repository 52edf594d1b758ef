package erase

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
)

var poll = wait.Backoff{First: 50 * time.Millisecond, Max: time.Second}

// await calls check until it gives no reason to wait. If patience ends first, the reason is left pending.
func (j *job) await(ctx, patience context.Context, check func() (why string, err error)) error {
	return poll.Until(ctx, func() (bool, error) {
		why, err := check()
		switch {
		case why == "" || err != nil:
			return true, err
		case patience.Err() != nil:
			j.pending("%s", why)
			return true, nil
		}
		j.streams.Progress("waiting: " + why)
		return false, nil
	})
}

// awaitStages waits, until patience ends, for every running instance to say that its files are clean. It returns the
// longest --retain of each group that has done so.
func (j *job) awaitStages(ctx, patience context.Context) (map[string]time.Duration, error) {
	count, retain := erasure.Count(j.records.Settings), map[string]time.Duration{}
	for attempt := 0; ; attempt++ {
		if err := j.records.Settings.Refresh(ctx); err != nil {
			return nil, err
		}
		if err := j.readStages(); err != nil {
			return nil, err
		}
		var waits []string
		for _, stage := range j.stages {
			longest, why, err := j.checkStage(ctx, stage.Group, count)
			if err != nil {
				return nil, err
			}
			retain[stage.Group] = longest
			if why != "" {
				waits = append(waits, why)
			}
		}
		if len(waits) == 0 || patience.Err() != nil {
			j.report.Pending = append(j.report.Pending, waits...)
			return retain, ctx.Err()
		}
		j.streams.Progress("waiting: " + waits[0])
		_ = wait.Sleep(patience, poll.Delay(attempt)) // the next round is then the last
	}
}

// checkStage says why a group is not known to have carried out count erasures, or else returns its longest --retain.
func (j *job) checkStage(ctx context.Context, group string, count int) (retain time.Duration, why string, err error) {
	groups, err := j.records.Cluster.Admin.DescribeGroups(ctx, group)
	if err == nil && !errors.Is(groups.Error(), kerr.GroupIDNotFound) {
		err = groups.Error()
	}
	described := groups[group]
	switch {
	case err != nil:
		return 0, "", fmt.Errorf("describe group %s: %w", group, err)
	case len(described.Members) == 0:
		return 0, fmt.Sprintf("stage %s is not running; start it", group), nil
	case described.State != "Stable":
		return 0, fmt.Sprintf("stage %s is rebalancing", group), nil
	}
	for _, member := range described.Members {
		instance := member.MemberID
		if member.InstanceID != nil {
			instance = *member.InstanceID
		}
		report, err := kafka.Setting[catalog.Scrubbed](j.records.Settings, catalog.ScrubbedKey(group, instance))
		if err != nil {
			return 0, "", err
		} else if report == nil || report.Erasures < count {
			return 0, fmt.Sprintf("instance %s has not confirmed; it is busy or dead, or runs a release that cannot erase", instance), nil
		}
		retain = max(retain, report.Retain)
	}
	return retain, "", nil
}

// removeTheRest removes what no stage can: the routes, the quarantine's entries and the repairs.
func (j *job) removeTheRest(ctx, patience context.Context, found *findings) error {
	client, err := j.records.Cluster.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.ProduceSync(ctx, slices.Concat(found.releases, found.routes)...).FirstErr(); err != nil {
		return err
	}
	j.streams.Progress("rewriting the quarantine")
	if _, err := j.records.PruneQuarantine(ctx, true, j.replaceEntry); err != nil {
		return err
	}
	for _, stage := range j.stages {
		j.streams.Progress("rewriting " + catalog.RepairTopic(stage.Group))
		err := j.await(ctx, patience, func() (string, error) {
			_, err := j.records.PruneRepairs(ctx, stage.Group, true, func(r *formats.Repair, _ time.Time) (bool, error) { return j.ownsRepair(r) })
			if errors.Is(err, catalog.ErrUnread) {
				return err.Error(), nil
			}
			return "", err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// replaceEntry leaves a note in place of a source record that does not say whose it is, so that the audit can tell.
func (j *job) replaceEntry(q *formats.Quarantined) (*formats.Quarantined, error) {
	owned, _, err := j.ownsEntry(q)
	if !owned || err != nil {
		return q, err
	}
	plain, _, err := j.owns(&q.Record)
	if plain || q.Repair != "" || !slices.Contains(j.owners.Sources, q.Record.Topic) {
		return nil, err
	}
	record := formats.Record{Position: q.Record.Position, Value: []byte(formats.ErasedValue)}
	return &formats.Quarantined{ID: q.ID, Stage: q.Stage, Repair: formats.Command, Message: "erased", Record: record}, err
}
