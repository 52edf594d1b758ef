package sink

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A worker holds every job of a batch under a lock, and a partition has only 2000 locks.
const jobsBatch = 100

// SQL reports whether the sink is a database, where an idempotency key commits with its effect.
func (c Config) SQL() bool { return !strings.HasPrefix(c.URL, "http") }

// ForJobs returns c with the default mode of a worker.
func (c Config) ForJobs() Config {
	if c.SQL() && c.Mode == "" && c.Statement == "" && c.Apply == nil && !c.Mapping.given() {
		c.Mode = Jobs
	}
	return c
}

// suits refuses a mode that would merge jobs into one order's row, or store events without their order.
func (s *sqlSink) suits(stream Stream) error {
	c := s.config
	switch {
	case !stream.Jobs && c.Mode == Jobs:
		return errors.New("--sql-mode jobs is for `orderly work`; use latest, events, columns or statement")
	case !stream.Jobs:
		return nil
	case c.Mode.guarded() || c.Mode == Events:
		return fmt.Errorf("--sql-mode %s needs orders, and a job has none; use jobs or statement", c.Mode)
	case slices.ContainsFunc([]string{"@tenant", "@order", "@version", "@type"}, s.script.uses):
		return errors.New("a job has no tenant, order, version or type; --sql-statement can use @payload, @key, @origin, @time and @header:NAME")
	}
	return nil
}

// writeBatch is write, but leaves the limit of a single job's own statement to the worker. A job whose batch has
// timed out runs alone next.
func (s *sqlSink) writeBatch(ctx context.Context, batch []Event, work func(context.Context, *sql.Tx) error) error {
	if len(batch) != 1 || s.table.stream.JobTime == 0 || s.config.Mode == Jobs {
		return s.write(ctx, work)
	}
	// The transaction must still begin in time, which it does not on a connection that has gone silent.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	late := time.AfterFunc(s.config.Timeout, func() { cancel(context.DeadlineExceeded) })
	defer late.Stop()
	err := s.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		late.Stop()
		return work(ctx, tx)
	})
	if err != nil {
		return s.classify(cmp.Or(context.Cause(ctx), err), theEvent, rejected)
	}
	return nil
}

// byKey is the lock order of jobs.
func byKey(jobs []*Event) []*Event {
	slices.SortStableFunc(jobs, func(a, b *Event) int { return strings.Compare(a.Key, b.Key) })
	return jobs
}
