package main

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"strconv"
	"time"
)

// Enough events for the JVM to compile the hot paths.
const warmEvents = 500_000

// contender is a way of moving a trial's source to its output. Topics and groups
// are given as suffixes of the trial's name.
type contender struct {
	label  string
	peer   bool
	needs  []string // topics that it does not create
	output string
	groups []string // the first reads the source

	// commands builds it and returns a command line for each process, without
	// the flags that all share.
	commands func(context.Context, *trial) ([][]string, error)
}

// orderly is rekey, and for a third hop apply.
func orderly(hops int) contender {
	c := contender{label: "Orderly", output: ".sequenced", groups: []string{".rekey", ".sequence"}}
	if hops == 3 {
		c.output, c.groups = ".out", append(c.groups, ".apply.main")
	}
	c.commands = func(ctx context.Context, t *trial) (commands [][]string, err error) {
		stages := [][]string{{"rekey", "--source", t.source, "--start", "oldest"}, {"apply", "--to-topic", t.output}}
		for _, command := range stages[:hops-1] {
			if t.Profile != "" {
				command = append(command, "--cpu-profile", filepath.Join(t.Profile, t.name+"-"+command[0]+".prof"))
			}
			if command[0], err = t.goCommand(ctx, "cmd/"+command[0]); err != nil {
				return nil, err
			}
			commands = append(commands, command)
		}
		return commands, nil
	}
	return c
}

// orderlySlow is Orderly's runtime around a handler that waits.
func orderlySlow(wait time.Duration, workers int) contender {
	return contender{
		label: "Orderly", output: ".out", groups: []string{".slow"},
		commands: goMain("test/bench/slow", "--wait", wait.String(), "--workers", strconv.Itoa(workers)),
	}
}

func plainGoka() contender {
	return contender{
		label: "plain goka", peer: true, needs: []string{".by-order", ".sequence-table", ".out"}, output: ".out",
		groups: []string{".rekey", ".sequence"}, commands: goMain("test/bench/plaingoka"),
	}
}

// streams is Kafka Streams, with properties on top of its tuning for throughput.
func streams(hops int, properties map[string]string) contender {
	return contender{
		label: "Kafka Streams", peer: true, output: ".out", groups: []string{""},
		needs: []string{".sequenced", ".out", "-warm.sequenced", "-warm.out"},
		commands: func(ctx context.Context, t *trial) ([][]string, error) {
			args := map[string]string{"hops": strconv.Itoa(hops)}
			maps.Copy(args, properties)
			return javaMain(ctx, t, "streams", t.standard(warmEvents).atMost(warmEvents), args)
		},
	}
}

func parallelConsumer(wait time.Duration, workers int) contender {
	return contender{
		label: "Parallel Consumer", peer: true, output: ".out", groups: []string{""},
		needs: []string{".out", "-warm.out"},
		commands: func(ctx context.Context, t *trial) ([][]string, error) {
			args := map[string]string{"wait-ms": fmt.Sprint(wait.Milliseconds()), "workers": strconv.Itoa(workers)}
			return javaMain(ctx, t, "parallel", t.workload.atMost(warmEvents/5), args)
		},
	}
}

func goMain(pkg string, args ...string) func(context.Context, *trial) ([][]string, error) {
	return func(ctx context.Context, t *trial) ([][]string, error) {
		binary, err := t.goCommand(ctx, pkg)
		return [][]string{append([]string{binary, "--source", t.source}, args...)}, err
	}
}

// javaMain runs a Java peer, which handles warm before it turns to the source.
func javaMain(ctx context.Context, t *trial, peer string, warm workload, args map[string]string) ([][]string, error) {
	command, err := t.javaCommand(ctx, peer)
	if err != nil {
		return nil, err
	}
	args["source"], args["warm-events"] = t.source, fmt.Sprint(warm.Events)
	args["warm-source"], err = t.loaded(ctx, warm)
	maps.Copy(args, t.Property)
	for name, value := range args {
		command = append(command, "--"+name, value)
	}
	return [][]string{command}, err
}
