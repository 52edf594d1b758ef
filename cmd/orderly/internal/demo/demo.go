// Package demo is `orderly demo`: a hot partition and its cure, live, on an embedded broker.
package demo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/diagnose"
	"github.com/orderly/orderly/internal/cli"
)

// One partition gets nearly seven times what a consumer can handle. The rates are low, so that the handler and not
// the machine is the limit.
const (
	source, oldGroup = "order-events", "old-consumers"
	partitions       = 24
	rate             = 300
	handling         = time.Second / 20
)

// Command is the command's flags. The program must also have [Stage] as its command demo-stage.
type Command struct {
	Length time.Duration `default:"45s" help:"How long events are produced, from 5s to 10m."`
}

// Validate refuses a length that is too short to diagnose, or too long for the broker's memory.
func (c *Command) Validate() error {
	if c.Length < 5*time.Second || c.Length > 10*time.Minute {
		return fmt.Errorf("--length is %v, and must be from 5s to 10m", c.Length)
	}
	return nil
}

// Run runs the command.
func (c *Command) Run(ctx context.Context, streams *cli.IO) error {
	err := play(ctx, streams, c.Length, (*scene).incident, (*scene).diagnose, (*scene).cure, (*scene).crash, (*scene).audit)
	streams.Progress("")
	if ctx.Err() != nil {
		return errors.New("stopped before the end")
	}
	return err
}

func (s *scene) incident(ctx context.Context) error {
	s.say("1. The incident\n%d plain consumers read %d partitions, keyed by tenant. An event takes %v to handle, and one tenant sends %.0f%% of them.",
		partitions, partitions, handling, 100*s.spec.Hot)
	if err := s.startConsumers(ctx); err != nil {
		return err
	}
	s.produce(ctx)
	return s.watchUntil(ctx, 0.15)
}

func (s *scene) diagnose(ctx context.Context) error {
	s.say("\n2. The diagnosis\n$ orderly diagnose --source %s --group %s", source, oldGroup)
	d, err := diagnose.Config{Source: source, Group: oldGroup, Window: max(s.length/8, 2*time.Second), Progress: s.streams.Progress}.Diagnose(ctx, s.cluster)
	s.streams.Progress("")
	if err != nil {
		return err
	}
	return diagnose.Write(s.streams, d)
}

func (s *scene) cure(ctx context.Context) error {
	s.say("\n3. The cure\nThe plain consumers stop. The pipeline goes on from their offsets, with the same handler and as many workers.\n"+
		"$ rekey --source %s --start group:%s\n$ apply --sink %s --workers %d", source, oldGroup, s.shop.url(), partitions)
	if err := s.stopConsumers(); err != nil {
		return err
	}
	if err := errors.Join(s.start("rekey"), s.start("apply")); err != nil {
		return err
	}
	before := s.shop.handled()
	if err := s.watch(ctx, func() bool { return s.shop.handled() > before }); err != nil {
		return err
	}
	return s.watchUntil(ctx, 0.55)
}

func (s *scene) crash(ctx context.Context) error {
	s.say("\n4. A crash")
	killed := s.stages["rekey"].kill()
	s.say("The process of the rekey and the sequencer, %d, has ended (%v). It starts again.", killed.Pid(), killed)
	if err := s.start("rekey"); err != nil {
		return err
	}
	if err := s.watchUntil(ctx, 1); err != nil {
		return err
	}
	s.say("The backlog was %s at most, and %s when the events ended.", count(s.peak), count(s.last.backlog()))
	return s.watch(ctx, func() bool { return s.shop.handled() >= s.spec.Events })
}

func (s *scene) audit(ctx context.Context) error {
	s.say("\n5. The audit\n$ orderly audit --source %s", source)
	if err := s.awaitCommits(ctx); err != nil {
		return err
	}
	r, err := audit.Run(ctx, audit.Config{Address: s.address, Source: source, Progress: s.streams.Progress})
	if err != nil {
		return err
	}
	s.say("Of %s records, the plain consumers handled %s and the endpoint acknowledged %s: %d lost, %d repeated, %d reordered, %d altered.",
		count(r.Records), count(r.BeforeStart), count(r.Acknowledged), r.Lost, r.Repeated, r.Reordered, r.Altered)
	if err := s.shop.checker.Err(); err != nil {
		return fmt.Errorf("the handler's own check failed: %w", err)
	} else if r.Violations()+r.Findings()+r.InFlight+r.Unchecked > 0 {
		return cli.ErrFindings
	}
	s.say("An HTTP endpoint cannot be read back, so the handler kept its own books: it took each of %s events once, and each order's in sequence.", count(s.shop.handled()))
	return nil
}
