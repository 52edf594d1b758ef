package main

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
)

// contenderNames are what --only and --try take.
const contenderNames = "rekey-apply,to-topic,in-place,runtime,streams,flink,franz-go,goka,share-consumer"

// contender is a way of moving a trial's source to its output. Topics and groups
// are given as suffixes of the trial's name.
type contender struct {
	name   string // one of contenderNames
	label  string
	peer   bool
	extra  bool     // it runs only if --only names it
	needs  []string // topics that it does not create
	output string
	groups []string // the first reads the source

	// commands builds it and returns a command line for each process, without
	// the flags that all share.
	commands func(context.Context, *trial) ([][]string, error)
	// java is the package of a Java peer, which has no commands.
	java string
	// tuning has flags for each command, or for a Java peer NAME=VALUE settings and JVM options. A later word wins.
	tuning []string
	tried  string // the words of it that --try added
}

func (c contender) String() string { return strings.TrimSpace(c.label + " " + c.tried) }

// with returns the contender with more words of tuning.
func (c contender) with(words string) contender {
	c.tuning = slices.Concat(c.tuning, strings.Fields(words))
	return c
}

func (c contender) onRequest() contender {
	c.extra = true
	return c
}

// orderly is rekey, and for a third hop apply.
func orderly(hops int) contender {
	if hops == 2 {
		return contender{
			name: "rekey-apply", label: "Orderly, rekey", output: ".sequenced", groups: []string{".rekey", ".sequence"},
			commands: stages("rekey --source SOURCE --start oldest"),
		}
	}
	return contender{
		name: "rekey-apply", label: "Orderly, rekey and apply", output: ".out", groups: []string{".rekey", ".sequence", ".apply.main"},
		commands: stages("rekey --source SOURCE --start oldest", "apply --to-topic OUTPUT"),
	}
}

// toTopic crosses Kafka twice, as Kafka Streams does.
func toTopic() contender {
	return contender{
		name: "to-topic", label: "Orderly, rekey --to-topic", output: ".out", groups: []string{".rekey", ".sequence"},
		commands: stages("rekey --source SOURCE --start oldest --to-topic OUTPUT"),
	}
}

// inPlace crosses Kafka once, as Flink does.
func inPlace() contender {
	return contender{
		name: "in-place", label: "Orderly, apply --source", output: ".out", groups: []string{".apply.main"},
		commands: stages("apply --source SOURCE --start oldest --to-topic OUTPUT"),
	}
}

// stages runs command lines of Orderly's.
func stages(lines ...string) func(context.Context, *trial) ([][]string, error) {
	return func(ctx context.Context, t *trial) (commands [][]string, err error) {
		for _, line := range lines {
			command := strings.Fields(strings.NewReplacer("SOURCE", t.source, "OUTPUT", t.output).Replace(line))
			command = append(command, t.profileFlags(command[0])...)
			command[0], err = t.goCommand(ctx, "cmd/"+command[0])
			if err != nil {
				return nil, err
			}
			commands = append(commands, command)
		}
		return commands, nil
	}
}

func (t *trial) profileFlags(command string) []string {
	if t.Profile == "" || t.contender.peer {
		return nil
	}
	return []string{"--cpu-profile", filepath.Join(t.Profile, t.name+"-"+t.contender.name+"-"+command+".prof")}
}

func goMain(pkg string, args ...string) func(context.Context, *trial) ([][]string, error) {
	return func(ctx context.Context, t *trial) ([][]string, error) {
		binary, err := t.goCommand(ctx, pkg)
		return [][]string{slices.Concat([]string{binary, "--source", t.source}, args)}, err
	}
}
