// Package work is the command `orderly work`: the share-group worker, its check, its seek, and the migration to it.
package work

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/telemetry"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/work"
)

// Command is the grammar of `orderly work`.
type Command struct {
	Worker  Worker  `cmd:"" name:"run" default:"withargs" help:"Run jobs, at least once plus idempotence. This is the default."`
	Check   Check   `cmd:"" help:"Check the broker's version, the share feature, group settings and ACLs."`
	Seek    Seek    `cmd:"" help:"Move stopped workers forward, to give up jobs, or back, to run them again."`
	Migrate Migrate `cmd:"" help:"Move a consumer group's jobs to workers, a percentage at a time."`
}

// Worker runs a worker.
type Worker struct {
	work.Config
	Process
}

// Run runs the command.
func (w *Worker) Run(ctx context.Context, streams *cli.IO) error {
	return w.serve(ctx, streams, &w.Config, func() (service, error) { return w.Open(ctx) })
}

// Process is the flags of a process that runs jobs.
type Process struct {
	cli.Service
	AttemptLog string `group:"Process" placeholder:"FILE" help:"Append each attempt's key, number and outcome, as JSON Lines."`
}

type service interface {
	Run(context.Context) error
	Status() pipeline.Status
}

// serve completes config, and then runs what open returns.
func (p Process) serve(ctx context.Context, streams *cli.IO, config *work.Config, open func() (service, error)) error {
	return p.Observe(ctx, streams, func(t *telemetry.Telemetry) error {
		config.Logger, config.Meter, config.Observer = t.Log, t.Meter, t.Observer
		if p.AttemptLog != "" {
			file, err := os.OpenFile(p.AttemptLog, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
			if err != nil {
				return fmt.Errorf("--attempt-log: %w", err)
			}
			defer file.Close()
			var failed sync.Once
			config.OnAttempt = func(a work.Attempt) {
				line := struct {
					Time time.Time `json:"time"`
					work.Attempt
				}{time.Now(), a}
				if err := json.NewEncoder(file).Encode(line); err != nil {
					failed.Do(func() { t.Log.Warn("--attempt-log is incomplete", "error", err) })
				}
			}
		}
		s, err := open()
		if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
			return nil
		} else if err != nil {
			return err
		}
		t.Watch(s.Status)
		return s.Run(ctx)
	})
}

// Check reports whether a worker can run.
type Check struct {
	work.Queue
	JSON bool `help:"Answer in JSON."`
}

// Run runs the command.
func (c *Check) Run(ctx context.Context, streams *cli.IO) error {
	streams.Progress("checking the cluster")
	findings, err := c.Inspect(ctx)
	streams.Progress("")
	if err != nil {
		return err
	}
	var rows [][]string
	var verdict error
	for _, f := range findings {
		rows = append(rows, []string{string(f.Level), f.Check, f.Detail})
		if f.Level != work.OK {
			rows, verdict = append(rows, []string{"", "", "remedy: " + f.Remedy}), cli.ErrFindings
		}
	}
	return answer(streams, c.JSON, findings, rows, verdict)
}

// Seek moves a group of workers.
type Seek struct {
	work.Team
	Source string     `required:"" placeholder:"TOPIC" help:"The topic with the jobs."`
	To     work.Point `required:"" placeholder:"POINT" help:"Where to go on: oldest, newest, group:GROUP or time:TIME."`
	Yes    bool       `help:"Do not ask."`
}

// Validate is called by kong.
func (s *Seek) Validate() error { return errors.Join(s.Team.Validate(), s.To.Validate()) }

// Run runs the command.
func (s *Seek) Run(ctx context.Context, streams *cli.IO) error {
	if !s.Yes && !streams.Confirm("Unfinished jobs before that point are given up, and jobs from it on run even if they have before.", "yes") {
		return errors.New("nothing was moved; answer yes, or give --yes")
	}
	streams.Progress("moving the group")
	err := s.Seek(ctx, s.Source, s.To)
	streams.Progress("")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(streams.Out, "Group %s goes on at %s.\n", s.Group, cli.Text(string(s.To)))
	return err
}

func answer[T any](streams *cli.IO, asJSON bool, value T, rows [][]string, verdict error) (err error) {
	if asJSON {
		err = cli.JSON(streams, value)
	} else {
		err = streams.Table(rows)
	}
	if err != nil {
		return err
	}
	return verdict
}
