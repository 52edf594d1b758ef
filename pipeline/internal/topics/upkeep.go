package topics

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// holdupEvery is how often a failure that holds a watermark is committed, and how long it must have held it.
const holdupEvery = time.Second

func (k *kept) Refresh(ctx context.Context) error {
	if err := k.catalog.Settings.Refresh(ctx); err != nil {
		return err
	}
	if k.StandsBy() {
		return ErrStandby
	}
	return nil
}

func (k *kept) StandsBy() bool { return k.catalog.Settings.Has(catalog.StandbyKey(k.set.layout.Group)) }

func (k *kept) Limit() (*catalog.Limit, error) { return k.catalog.Limit(k.set.layout.Group) }

func (k *kept) Settled(ctx context.Context, partitions []int32) error {
	var keys []string
	for _, p := range partitions {
		keys = append(keys, catalog.SettledKey(k.set.layout.Group, p))
	}
	return k.catalog.Settings.Mark(ctx, true, keys...)
}

func (k *kept) Upkeep(partitions []int32, noteHoldups func(time.Duration)) []func(context.Context) error {
	jobs := []func(context.Context) error{func(ctx context.Context) error {
		if err := k.catalog.EndStall(ctx, k.set.layout.Group); err != nil {
			return err
		}
		for {
			if err := wait.Sleep(ctx, holdupEvery); err != nil {
				return err
			}
			noteHoldups(holdupEvery)
		}
	}}
	if slices.Contains(partitions, 0) { // so that one instance does it
		jobs = append(jobs, k.trim, k.expire)
	}
	return jobs
}

// trim deletes from the internal streams what is old and read. It also looks after stages that were killed.
func (k *kept) trim(ctx context.Context) error {
	s := k.set
	for {
		if err := wait.Sleep(ctx, catalog.TrimEvery(s.config.Retain)); err != nil {
			return err
		}
		k.keepOthersPositions(ctx)
		for i, out := range s.layout.Outputs {
			if i < lane.GraphOutputs || !out.Own || out.Compact {
				continue
			}
			behind, err := k.catalog.Trim(ctx, s.Written[i], time.Now().Add(-s.config.Retain))
			if err != nil && ctx.Err() == nil {
				s.config.Log.Warn("cannot trim", "error", err)
			} else if len(behind) > 0 {
				s.config.Log.Warn("trimming waits for groups that have not read the old records", "topic", out.Topic, "groups", behind)
			}
		}
	}
}

// expire deletes the repairs that are older than Retain and no longer needed. A round may copy all that stays, so
// there are few.
func (k *kept) expire(ctx context.Context) error {
	s := k.set
	every := catalog.TrimEvery(s.config.Retain)
	for pause := every; ; pause = max(every, s.config.Retain/7) {
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
		before := time.Now().Add(-s.config.Retain)
		err := k.catalog.ExpireRepairs(ctx, s.layout.Group, before)
		if err == nil && s.layout.ReadsSource {
			err = k.catalog.ExpireQuarantine(ctx, before)
		}
		if err != nil && ctx.Err() == nil {
			s.config.Log.Warn("cannot expire repaired quarantine entries; `orderly plan` lists the ACLs that this needs", "error", err)
		}
	}
}

func (k *kept) Stopped(ctx context.Context, err error) {
	k.keepPosition()
	if err != nil {
		stalls := catalog.StallReporter{Cluster: k.set.cluster, Name: k.catalog.Name, Group: k.set.layout.Group, Input: k.set.layout.Main}
		stalls.Report(context.WithoutCancel(ctx), fmt.Errorf("the stage has stopped: %w", err))
	}
}

func (k *kept) DropPosition(ctx context.Context) error {
	return k.catalog.DropPosition(ctx, k.set.layout.Group)
}

// restorePosition gives the group back its offsets, if Kafka has expired them while the stage was stopped.
func (k *kept) restorePosition(ctx context.Context) error {
	s := k.set
	restored, err := k.catalog.RestorePosition(ctx, s.layout.Group, s.Subscribed())
	if restored > 0 {
		s.config.Log.Info("the group's offsets had expired, and were restored from the pipeline's copy", "group", s.layout.Group, "partitions", restored)
	}
	return err
}

// keepPosition copies the group's offsets, if this was its last instance to stop.
func (k *kept) keepPosition() {
	s := k.set
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	stage, err := k.catalog.Stage(s.layout.Group)
	if err == nil && stage != nil {
		err = k.catalog.KeepPosition(ctx, stage)
	}
	if err != nil {
		s.config.Log.Warn("cannot keep a copy of the group's offsets, for when Kafka expires them", "group", s.layout.Group, "error", err)
	}
}

// keepOthersPositions does the same for the pipeline's stages that were killed.
func (k *kept) keepOthersPositions(ctx context.Context) {
	s := k.set
	stages, _ := k.catalog.Stages() // the stage that cannot read its own record says so
	for _, stage := range stages {
		if stage.Group == s.layout.Group {
			continue
		}
		if err := k.catalog.KeepPosition(ctx, stage); err != nil {
			s.config.Log.Debug("cannot keep a copy of another stage's offsets", "group", stage.Group, "error", err)
		}
	}
}
