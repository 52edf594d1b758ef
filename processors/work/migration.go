package work

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
)

// Migration is the recorded state of a move from a consumer group to a share group.
type Migration struct {
	Source    string `json:"source"`
	FromGroup string `json:"from_group"`
	WorkTopic string `json:"work_topic"`
	// Percent of the jobs have gone to the work topic Since then.
	Percent int       `json:"percent"`
	Since   time.Time `json:"since"`
	// RolledBack has the direct path also run what the workers have left.
	RolledBack bool `json:"rolled_back"`
	// Rules is a digest of what both paths do with a job.
	Rules string `json:"rules,omitempty"`
}

func (t Team) migrationKey() string { return catalog.StageKey(t.Stage(), "migration") }

// Gates is what the shared path must show at one percentage before the next. A zero field has its flag's default.
type Gates struct {
	MinJobs          int64         `group:"Gates" default:"100" help:"Least jobs done by the workers."`
	MaxErrorRate     float64       `group:"Gates" default:"0.01" help:"Largest share of their attempts that failed."`
	MaxDuplicateRate float64       `group:"Gates" default:"0.01" help:"Largest share of their attempts whose key was already applied."`
	MaxP99           time.Duration `group:"Gates" name:"max-p99" default:"10s" help:"Longest p99 time from a job's timestamp until it is done."`
}

// Gate is one condition for the next step.
type Gate struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
	// Direct is the same figure for the consumer group's path.
	Direct float64 `json:"direct"`
	Limit  float64 `json:"limit"`
	Open   bool    `json:"open"`
}

// Progress is a migration's present step.
type Progress struct {
	Migration
	Paths map[Path]*Tally `json:"paths"`
	// Pending is the copies that are unfinished, by the workers or after a rollback by the direct path.
	Pending int64 `json:"pending"`
	// Overdue is those of them that are older than the p99 limit.
	Overdue int64 `json:"overdue"`
	// Live is true if a worker that is not failing reported while this was made.
	Live  bool   `json:"live"`
	Gates []Gate `json:"gates"`
	// Ready is true if the percentage may rise. At zero a live worker is enough.
	Ready bool `json:"ready"`
}

const (
	// maxOverdueRate is what a p99 leaves out.
	maxOverdueRate = 0.01
	// liveWait is how long to wait for a worker's report, which is due each second. It covers a worker's start.
	liveWait = 8 * time.Second
)

func (g Gates) maxP99() time.Duration { return cmp.Or(g.MaxP99, 10*time.Second) }

func (g Gates) judge(p *Progress) {
	rate := func(part, whole int64) float64 { return float64(part) / float64(max(whole, 1)) }
	atMost := func(name string, limit float64, of func(*Tally) float64) Gate {
		return Gate{name, of(p.Paths[Shared]), of(p.Paths[Direct]), limit, of(p.Paths[Shared]) <= limit}
	}
	least := cmp.Or(g.MinJobs, 100)
	p.Gates = []Gate{
		{"jobs", float64(p.Paths[Shared].Done), float64(p.Paths[Direct].Done), float64(least), p.Paths[Shared].Done >= least},
		atMost("error_rate", cmp.Or(g.MaxErrorRate, 0.01), func(t *Tally) float64 { return rate(t.Errors, t.Attempts) }),
		atMost("duplicate_rate", cmp.Or(g.MaxDuplicateRate, 0.01), func(t *Tally) float64 { return rate(t.Duplicates, t.Attempts) }),
		atMost("p99_seconds", g.maxP99().Seconds(), func(t *Tally) float64 { return t.P99().Seconds() }),
	}
	// Jobs that never finish are in no other figure.
	overdue := rate(p.Overdue, p.Overdue+p.Paths[Shared].Done)
	live := Gate{Name: "live_worker", Limit: 1, Open: p.Live}
	if p.Live {
		live.Value = 1
	}
	p.Gates = append(p.Gates, Gate{Name: "overdue_rate", Value: overdue, Limit: maxOverdueRate, Open: overdue <= maxOverdueRate}, live)
	p.Ready = p.Live
	for i := range p.Gates {
		// The figures of workers that are gone say nothing about the next step.
		p.Gates[i].Open = p.Gates[i].Open && p.Live
		p.Ready = p.Ready && (p.Gates[i].Open || p.Percent == 0)
	}
}

func (t Team) withMigration(ctx context.Context, use func(*catalog.Catalog, *Migration) error) error {
	if err := t.Validate(); err != nil {
		return err
	}
	records, err := catalog.Dial(ctx, t.Config, t.Pipeline())
	if err != nil {
		return err
	}
	defer records.Cluster.Close()
	m, err := kafka.Setting[Migration](records.Settings, t.migrationKey())
	if err != nil {
		return err
	} else if m == nil {
		return fmt.Errorf("group %s has no migration; start `orderly work migrate run` first", t.Group)
	}
	return use(records, m)
}

// Progress reports on the present step. It waits for a worker's next report, and so takes some seconds if none runs.
func (t Team) Progress(ctx context.Context, gates Gates) (p *Progress, err error) {
	err = t.withMigration(ctx, func(records *catalog.Catalog, m *Migration) error {
		p = &Progress{Migration: *m, Paths: map[Path]*Tally{Direct: {}, Shared: {}}}
		err := errors.Join(t.readTallies(ctx, records.Cluster, p), t.countPending(ctx, records, p, gates.maxP99()))
		gates.judge(p)
		return err
	})
	return p, err
}

// readTallies adds up the step's reports, and reads on until one that was written after the call began shows a live worker.
func (t Team) readTallies(ctx context.Context, cluster *kafka.Cluster, p *Progress) error {
	topic := t.tallyTopic()
	from, errFrom := cluster.After(ctx, p.Since, topic)
	ends, errEnds := cluster.Ends(ctx, topic)
	if err := errors.Join(errFrom, errEnds); err != nil {
		return err
	}
	next, fresh, deadline := from[topic][0], ends[topic][0], time.Now().Add(liveWait)
	add := func(r *codecs.Record) error {
		var reported report
		if json.Unmarshal(r.Value, &reported) != nil || reported.Format != reportFormat || p.Paths[reported.Path] == nil {
			return fmt.Errorf("tally at %v: %w", r.Position, formats.ErrFormat)
		}
		p.Paths[reported.Path].merge(&reported)
		p.Live = p.Live || r.Offset >= fresh && reported.Path == Shared && !reported.Unready
		return nil
	}
	for {
		late := time.Now().After(deadline)
		ends, err := cluster.Ends(ctx, topic)
		if err != nil {
			return err
		}
		if err := cluster.Read(ctx, topic, map[int32]kafka.Span{0: {From: next, To: ends[topic][0]}}, add); err != nil || p.Live || late {
			return err
		}
		next = ends[topic][0]
		if err := wait.Sleep(ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
}

func (t Team) countPending(ctx context.Context, records *catalog.Catalog, p *Progress, due time.Duration) error {
	// The repair topic is last, because jobs move there from the work topic.
	for _, topic := range []string{p.WorkTopic, catalog.RepairTopic(t.Stage())} {
		left, err := t.backlogOf(ctx, records, topic)
		if err != nil {
			return err
		}
		recent, err := records.Cluster.After(ctx, time.Now().Add(-due), topic)
		if err != nil {
			return err
		}
		p.Pending += left.waiting
		for partition, unfinished := range left.unfinished {
			before := recent[topic][partition]
			p.Overdue += before - unfinished.Missing(0, before).Count()
		}
	}
	return nil
}

// Step sends percent of the jobs to the workers from now on. It applies no gate: see [Team.Progress].
func (t Team) Step(ctx context.Context, percent int) error {
	if percent < 0 || percent > 100 {
		return fmt.Errorf("the percentage is %d, and must be from 0 to 100", percent)
	}
	return t.move(ctx, percent, false)
}

// RollBack has the direct path run every new job, and every copy that the workers have not finished.
func (t Team) RollBack(ctx context.Context) error { return t.move(ctx, 0, true) }

func (t Team) move(ctx context.Context, percent int, back bool) error {
	return t.withMigration(ctx, func(records *catalog.Catalog, _ *Migration) error {
		now := time.Now().UTC()
		_, err := kafka.Update(ctx, records.Settings, t.migrationKey(), func(m *Migration) (*Migration, error) {
			if m != nil {
				m.Percent, m.RolledBack, m.Since = percent, back, now
			}
			return m, nil
		})
		return err
	})
}
