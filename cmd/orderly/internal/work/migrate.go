package work

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/processors/work"
)

// Migrate is the grammar of `orderly work migrate`.
type Migrate struct {
	Router   Router   `cmd:"" name:"run" help:"Stand in for the consumer group: copy some jobs to the work topic, and run the others."`
	Status   Status   `cmd:"" help:"Report the gates for the next step."`
	Step     Step     `cmd:"" help:"Set the percentage of jobs that go to the workers."`
	Rollback Rollback `cmd:"" help:"Run every job in the consumer group again, also those that the workers have left."`
}

// Router runs a migration's consumer.
type Router struct {
	work.RouterConfig
	Process
}

// Run runs the command.
func (r *Router) Run(ctx context.Context, streams *cli.IO) error {
	return r.serve(ctx, streams, &r.Config, func() (service, error) { return r.Open(ctx) })
}

// Status reports a migration's gates.
type Status struct {
	work.Team
	work.Gates
	JSON bool `help:"Answer in JSON."`
}

// Run runs the command.
func (s *Status) Run(ctx context.Context, streams *cli.IO) error {
	p, err := s.gates(ctx, streams)
	if err != nil {
		return err
	}
	var verdict error
	if !p.Ready && !p.RolledBack || p.RolledBack && p.Pending > 0 {
		verdict = cli.ErrFindings
	}
	return s.report(streams, p, verdict)
}

func (s *Status) gates(ctx context.Context, streams *cli.IO) (*work.Progress, error) {
	streams.Progress("waiting for a worker's report")
	defer streams.Progress("")
	return s.Progress(ctx, s.Gates)
}

func (s *Status) report(streams *cli.IO, p *work.Progress, verdict error) error {
	state := fmt.Sprintf("%d%% of %s goes to %s", p.Percent, p.Source, p.WorkTopic)
	if p.RolledBack {
		state = "rolled back"
	}
	if !s.JSON {
		fmt.Fprintf(streams.Out, "%s since %s; %d copies are pending\n\n", cli.Text(state), p.Since.Format(time.RFC3339), p.Pending)
	}
	number := func(n float64) string { return strconv.FormatFloat(float64(int64(n*1e4))/1e4, 'f', -1, 64) }
	rows := [][]string{{"GATE", "WORKERS", "DIRECT", "LIMIT", "STATE"}}
	for _, g := range p.Gates {
		rows = append(rows, []string{g.Name, number(g.Value), number(g.Direct), number(g.Limit), map[bool]string{true: "open", false: "shut"}[g.Open]})
	}
	return answer(streams, s.JSON, p, rows, verdict)
}

// Step moves a migration to another percentage.
type Step struct {
	Status
	Percent int  `arg:"" help:"From 0 to 100."`
	Force   bool `help:"Raise it although a gate is shut."`
}

// Run runs the command.
func (s *Step) Run(ctx context.Context, streams *cli.IO) error {
	if s.Percent < 0 || s.Percent > 100 {
		return cli.Usage(errors.New("the percentage must be from 0 to 100"))
	}
	p, err := s.gates(ctx, streams)
	if err != nil {
		return err
	}
	if s.Percent > p.Percent && !p.Ready && !s.Force {
		why := "A gate is shut, so nothing changed. Wait, change its limit, or give --force."
		if !p.Live {
			why = fmt.Sprintf("No worker is running jobs from %s, so nothing changed. Start one, or see its log.", cli.Text(p.WorkTopic))
		}
		fmt.Fprintln(streams.Err, why)
		return s.report(streams, p, cli.ErrFindings)
	}
	if err := s.Step(ctx, s.Percent); err != nil {
		return err
	}
	fmt.Fprintf(streams.Err, "%d%% of the jobs now go to %s.\n", s.Percent, cli.Text(p.WorkTopic))
	return nil
}

// Rollback undoes a migration.
type Rollback struct{ work.Team }

// Run runs the command.
func (r *Rollback) Run(ctx context.Context, streams *cli.IO) error {
	if err := r.RollBack(ctx); err != nil {
		return err
	}
	fmt.Fprintln(streams.Err, "Rolling back. Stop the workers, and keep `migrate run` going until `migrate status` shows no pending copies.")
	fmt.Fprintln(streams.Err, "Then stop it. The old consumers can resume if it exits 0 and there are still none.")
	return nil
}
