// Package status is `orderly status`: whether a pipeline is well, and if not, why.
package status

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/health"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/conn"
)

// repeatEvery is how often a watch that writes to a file or a pipe repeats an unchanged verdict.
const repeatEvery = time.Minute

// Command is the command's flags.
type Command struct {
	Address pipeline.Address `embed:""`
	Limits  health.Limits    `embed:""`
	Watch   bool             `help:"Check every two seconds until interrupted."`
	JSON    bool             `name:"json" help:"Answer in JSON; with --watch, one line for each check."`

	cluster *kafka.Cluster
	checker *health.Checker
}

// Help is shown by --help.
func (*Command) Help() string {
	return `It only reads, and needs no address but Kafka's. It exits 3 unless the pipeline is known to be well.

Example: orderly status --brokers localhost:9092`
}

// Run runs the command.
func (c *Command) Run(ctx context.Context, streams *cli.IO) error {
	if err := errors.Join(catalog.CheckName("--name", c.Address.Pipeline()), c.Limits.Validate()); err != nil {
		return cli.Usage(err)
	}
	defer func() {
		if c.cluster != nil {
			c.cluster.Close()
		}
	}()
	if c.Watch {
		return c.watch(ctx, streams)
	}
	streams.Progress("checking")
	verdict, err := c.check(ctx)
	for err == nil && c.checker != nil && c.checker.Reading() {
		streams.Progress("reading the quarantine")
		verdict, err = c.check(ctx)
	}
	streams.Progress("")
	switch {
	case ctx.Err() != nil:
		return errors.New("stopped before the end of the check")
	case err != nil:
		return err
	case c.JSON:
		return exit(verdict, cli.JSON(streams, verdict))
	}
	return exit(verdict, write(streams, verdict))
}

func exit(verdict health.Verdict, err error) error {
	if err == nil && verdict.State != health.Well {
		return cli.ErrFindings
	}
	return err
}

// check fails only for a wrong setting. A cluster that does not answer is a verdict.
func (c *Command) check(ctx context.Context) (health.Verdict, error) {
	if c.cluster == nil {
		cluster, err := kafka.Dial(ctx, c.Address.Config)
		if _, setting := errors.AsType[conn.SettingError](err); setting {
			return health.Verdict{}, err
		} else if err != nil {
			return health.Unreached(c.Address, err), nil
		}
		c.cluster, c.checker = cluster, health.NewChecker(cluster, c.Address, c.Limits)
	}
	return c.checker.Check(ctx), nil
}

// watch ends with the exit status of its last verdict.
func (c *Command) watch(ctx context.Context, streams *cli.IO) error {
	var last, shown health.Verdict
	for ctx.Err() == nil {
		verdict, err := c.check(ctx)
		if ctx.Err() != nil {
			break
		}
		switch {
		case err != nil:
		case c.JSON:
			err = json.NewEncoder(streams.Out).Encode(verdict)
		case streams.ClearScreen():
			err = write(streams, verdict)
		case !sameCauses(verdict, shown) || verdict.At.Sub(shown.At) >= repeatEvery:
			shown, err = verdict, write(streams, verdict)
			fmt.Fprintln(streams.Out)
		}
		if err != nil {
			return err
		}
		last = verdict
		_ = wait.Sleep(ctx, health.CheckEvery) // the loop sees the end
	}
	return exit(last, nil)
}

func sameCauses(a, b health.Verdict) bool {
	return slices.EqualFunc(a.Findings, b.Findings, func(a, b health.Finding) bool { return a.Cause == b.Cause && a.Group == b.Group })
}
