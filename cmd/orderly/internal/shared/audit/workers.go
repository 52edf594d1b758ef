package audit

import (
	"context"
	"fmt"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/sharegroup"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
)

// Workers is a share group of Orderly's workers. The audit cannot judge their effects, only whether each job has a receipt.
type Workers struct {
	Group   string   `json:"group"`
	Sources []string `json:"sources"`
	// Members counts the workers that run.
	Members int `json:"members"`
	// Backlog counts the jobs that the source had when the audit began and that have no receipt, and all that wait in the
	// repair topic. OldestSeconds is the age of the oldest.
	Backlog       int64   `json:"backlog"`
	Estimated     bool    `json:"estimated,omitempty"`
	OldestSeconds float64 `json:"oldest_seconds"`
	// Deleted counts the offsets that Kafka has deleted with no receipt, and that no worker has reported yet.
	Deleted     int64 `json:"deleted"`
	Quarantined int64 `json:"quarantined"`
	sharegroup.Jobs
}

// needs says what keeps the workers from having finished every job.
func (w Workers) needs() (needs []string) {
	for _, open := range []struct {
		n    int64
		text string
	}{
		{w.Backlog, "unfinished jobs; `orderly status` says why, or give a longer --wait"},
		{w.Deleted, "offsets that Kafka deleted unfinished; produce their jobs again"},
		{w.Quarantined, "quarantined jobs; replay or discard what `orderly quarantine list` shows"},
	} {
		if open.n > 0 {
			needs = append(needs, fmt.Sprintf("share group %s has %d %s", w.ShareGroup, open.n, open.text))
		}
	}
	return needs
}

// workers accounts for each group of workers.
func (c Config) workers(ctx context.Context, records *topology.Catalog) (all []Workers, err error) {
	stages, err := records.Stages()
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(c.Wait)
	for _, stage := range stages {
		group, ok := sharegroup.Of(records.Name, stage)
		if !ok {
			continue
		}
		s, err := awaitJobs(ctx, records.Catalog, stage, group, deadline)
		if err != nil {
			return nil, err
		}
		// The receipts come first: a job that has one is done, or is found below.
		open, err := records.OpenEntries(ctx, func(q *formats.Quarantined) bool { return q.Stage == stage.Group })
		if err != nil {
			return nil, err
		}
		backlog := s.Backlog()
		w := Workers{
			Group: stage.Group, Sources: []string{}, Members: s.Live, Jobs: s.Jobs, Quarantined: int64(len(open)),
			Backlog: backlog.Events, Estimated: backlog.Estimated, OldestSeconds: backlog.Waited.Seconds(),
		}
		if s.Reported == 0 {
			w.Members = s.Members
		}
		for _, t := range s.Topics {
			w.Deleted += t.Deleted
			if t.Name != catalog.RepairTopic(stage.Group) {
				w.Sources = append(w.Sources, t.Name)
			}
		}
		all = append(all, w)
	}
	return all, nil
}

// awaitJobs returns the group once the jobs that its source has now are finished, or at the deadline.
func awaitJobs(ctx context.Context, records *catalog.Catalog, stage *catalog.Stage, group string, deadline time.Time) (s *sharegroup.Snapshot, err error) {
	reader := &sharegroup.Reader{Group: group, Before: kafka.Offsets{}}
	err = wait.Every(200*time.Millisecond).Until(ctx, func() (bool, error) {
		var err error
		if s, err = reader.Read(ctx, records); err != nil {
			return false, err
		}
		for _, t := range s.Topics {
			if reader.Before[t.Name] == nil && t.Name != catalog.RepairTopic(stage.Group) {
				reader.Before[t.Name] = t.Ends
			}
		}
		return s.Backlog().Events == 0 || time.Now().After(deadline), nil
	})
	return s, err
}

// onlyWorkers is the report on a pipeline that has no orders.
func (c Config) onlyWorkers(ctx context.Context, records *topology.Catalog) (*Report, error) {
	workers, err := c.workers(ctx, records)
	if err != nil || len(workers) == 0 {
		return nil, err
	}
	report := &Report{Outputs: []Output{}, Workers: workers}
	if report.Processors, err = c.processors(ctx, records); err != nil {
		return nil, err
	}
	report.conclude()
	report.Clean, report.Needs = false, append(report.Needs, "the workers' destinations were not read; check the jobs' effects there")
	return report, nil
}
