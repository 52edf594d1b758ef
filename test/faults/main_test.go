package faults

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
)

// counter is the counting stage as a command. The test binary runs it when its first argument is "counter".
type counter struct {
	pipeline.Config
	cli.Service
	Source, Output string
	HangAt         int64         `default:"-1" help:"Never finish the record at this offset."`
	Delay          time.Duration `help:"Hold each key's record, and count it from a timer."`
}

func (c *counter) Run(ctx context.Context, streams *cli.IO) error {
	count := pipeline.Callback(new(codec.String), stagetest.Count(c.Output))
	input := pipeline.Stream{Topic: c.Source, Handle: func(turn *pipeline.Context) error {
		if turn.Offset() == c.HangAt {
			select {}
		} else if c.HangAt >= 0 {
			defer c.Config.Logger.Info("handled", "offset", turn.Offset())
		}
		return count(turn)
	}}
	if c.Delay > 0 {
		input.WakeAfter = c.Delay
		input.Handle = func(turn *pipeline.Context) error {
			turn.Held().Put(0, turn.Record(), "delay")
			return nil
		}
		input.Wake = func(turn *pipeline.Context) error {
			c.Config.Logger.Info("timer fired")
			entry, _ := turn.Held().Take(0)
			*turn.Record() = entry.Record
			return count(turn)
		}
	}
	return c.Serve(ctx, streams, &c.Config, func(ctx context.Context) (*pipeline.Group, error) {
		return stagetest.Graph{Config: c.Config, Graph: stagetest.CounterGraph(c.Name, c.Output, input.Edge())}.Open(ctx)
	})
}

var binDir string

var build = sync.OnceValue(func() error {
	const commands = "github.com/orderly/orderly/cmd/"
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", binDir+"/", commands+"rekey", commands+"apply", commands+"orderly").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
})

func command(t testing.TB, name string) string {
	t.Helper()
	if err := build(); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(binDir, name)
}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "counter" {
		os.Args = os.Args[1:]
		cli.Program[counter]{Name: "counter", Command: new(counter)}.Main()
	}
	var err error
	if binDir, err = os.MkdirTemp("", "orderly-faults-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binDir)
	m.Run()
}
