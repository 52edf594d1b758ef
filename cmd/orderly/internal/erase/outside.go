package erase

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/stages/worktopics"
)

// listNotErased names the places that the pipeline does not own, or cannot rewrite.
func (j *job) listNotErased(ctx context.Context, found *findings) error {
	if j.source != nil {
		j.notErased("the source, %s", strings.Join(j.source.Routes(), " and "))
	}
	if j.source != nil && j.source.Output != nil {
		j.notErased("the output, topic %s", j.source.Output.Topic)
	}
	appliers, errAppliers := j.records.Appliers()
	processors, errProcessors := j.records.Processors()
	if err := cmp.Or(errAppliers, errProcessors); err != nil {
		return err
	}
	for _, applier := range appliers {
		j.notErased("the destination of applier %s, %s", applier.ID, cmp.Or(applier.Sink, "topic "+applier.Topic))
	}
	for _, stage := range processors {
		j.notErased("what processor %s has sent on, or keeps under keys of its own (%d such rows have the id in their key)", stage.Group, found.foreign[stage.Table])
		if stage.Copy != nil {
			j.notErased("the copy of its table for plain goka, topic %s, until Kafka compacts it", stage.Copy.Topic)
		}
	}
	logs := []string{catalog.SettingsTopic(j.records.Name)}
	for _, workers := range j.workers {
		j.notErased("the source and the destination of the workers %s; a job that is not one of the pipeline's events still runs", workers.Group)
		logs = append(logs, worktopics.Receipts(workers.Group))
	}
	for _, topic := range logs {
		if err := j.listMentions(ctx, topic); err != nil {
			return err
		}
	}
	if len(j.stages) > 0 {
		j.notErased("the stages' earlier reports to `orderly status`, which can have an order's id and an error's text, until Kafka compacts __consumer_offsets")
	}
	j.notErased("logs, backups, and the state directories of instances and queries that do not run; a directory is cleaned at its next start")
	return nil
}

// listMentions names a topic of settings or reports that has the id, as a quota or an error's text can.
func (j *job) listMentions(ctx context.Context, topic string) error {
	count := 0
	err := j.records.Cluster.ReadAll(ctx, topic, func(r *formats.Record) error {
		if j.mentions(r.Key, r.Value) {
			count++
		}
		return nil
	})
	if count > 0 {
		j.notErased("%d records of %s that have the id in their bytes, as a quota or an error's text can", count, topic)
	}
	return err
}

func (j *job) notErased(format string, args ...any) {
	j.report.NotErased = append(j.report.NotErased, fmt.Sprintf(format, args...))
}
