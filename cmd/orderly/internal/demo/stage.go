package demo

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"sync/atomic"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/rekey"
	"github.com/orderly/orderly/processors/sink"
)

// Stage is the hidden command demo-stage, which is one of the demo's processes. It has no flags, so that no
// ORDERLY_* variable can point it at a real cluster.
type Stage struct {
	Kind   string `arg:"" enum:"rekey,apply"`
	Broker string `arg:""`
	Dir    string `arg:""`
	Shop   string `arg:""`
}

// Run runs the stage until standard input ends, as it does when the demo dies.
func (s *Stage) Run(ctx context.Context, streams *cli.IO) error {
	go func() {
		_, _ = io.Copy(io.Discard, streams.In) // any end will do
		os.Exit(cli.Failed)                    // the broker is gone, so there is nothing to commit to
	}()
	stage := pipeline.Config{StateDir: s.Dir, Logger: cli.Service{LogLevel: slog.LevelWarn}.Logger(streams)}
	stage.Brokers = []string{s.Broker}
	open := rekey.Config{Stage: stage, Events: intake.Config{Source: source, Start: "group:" + oldGroup}}.Open
	if s.Kind == "apply" {
		stage.Workers = partitions
		open = apply.Config{Stage: stage, Sink: sink.Config{URL: s.Shop}}.Open
	}
	group, err := open(ctx)
	if err != nil {
		return err
	}
	return group.Run(ctx)
}

// process is a running [Stage].
type process struct {
	cmd    *exec.Cmd
	killed atomic.Bool
	ended  chan struct{}
}

// start runs a stage in a process of its own. The demo fails if that ends by itself.
func (s *scene) start(kind string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var log bytes.Buffer
	p := &process{cmd: exec.Command(self, "demo-stage", kind, s.address.Brokers[0], s.dir, s.shop.url()), ended: make(chan struct{})}
	p.cmd.Stderr = &log
	if _, err := p.cmd.StdinPipe(); err != nil {
		return err
	}
	if err := p.cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", kind, err)
	}
	s.stages[kind] = p
	go func() {
		defer close(p.ended)
		_ = p.cmd.Wait()
		if !p.killed.Load() { // ProcessState has the result
			s.fail(fmt.Errorf("%s ended by itself (%v):\n%s", kind, p.cmd.ProcessState, &log))
		}
	}()
	return nil
}

// kill sends SIGKILL, and returns how the process ended.
func (p *process) kill() *os.ProcessState {
	p.killed.Store(true)
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.ended
	return p.cmd.ProcessState
}
