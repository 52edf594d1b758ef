package erase

import (
	"context"
	"fmt"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/sharegroup"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/internal/stages/worktopics"
)

// awaitWorkers waits, until patience ends, for every running worker to say that it drops the erased jobs. A stopped
// one has no files, and reads the erasures when it starts.
func (j *job) awaitWorkers(ctx, patience context.Context) error {
	count := erasure.Count(j.records.Settings)
	for _, workers := range j.workers {
		group, _ := sharegroup.Of(j.records.Name, workers)
		reader := sharegroup.Reader{Group: group}
		err := j.await(ctx, patience, func() (string, error) {
			s, err := reader.Read(ctx, j.records.Catalog)
			if err != nil || s.Members == 0 || s.Live >= s.Members && s.Erasures >= count {
				return "", err
			}
			return fmt.Sprintf("a worker of group %s has not confirmed; it is dead, or runs a release that cannot erase", group), nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitWorkersTrim waits for the workers to trim their copies of erased jobs, and their older errors. The command cannot
// prune their repair topic, since a job that it copied would run again.
func (j *job) awaitWorkersTrim(ctx, patience context.Context) error {
	for _, workers := range j.workers {
		err := j.await(ctx, patience, func() (string, error) {
			var f findings
			if err := j.surveyRepairs(ctx, workers, &f); err != nil || len(f.places) == 0 {
				return "", err
			}
			return f.places[0].Topic + " is trimmed only by running workers: within 10 minutes of its jobs' end, or with a database after the source's retention.ms", nil
		})
		if err != nil {
			return err
		}
		topic := worktopics.Receipts(workers.Group)
		reports := receipts.New(j.records.Cluster, topic)
		err = j.await(ctx, patience, func() (string, error) {
			if err := reports.Refresh(ctx); err != nil || !reports.HasErrorsBefore(erasure.Count(j.records.Settings)) {
				return "", err
			}
			return topic + " has errors that can quote a job, and only running workers trim it", nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
