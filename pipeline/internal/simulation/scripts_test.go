package simulation

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/formats"
)

var update = flag.Bool("update", false, "rewrite the expected output in the scripts")

// TestSimulationScripts runs testdata/*.txt. In a script, a line that starts with ">" is a command, an indented line
// is the output that it must have, and the rest is comment. After each command, all runs that can without time passing.
//
//	setup [NAME=N]...      partitions, workers, batch, window, or gate in milliseconds; the first command
//	start|crash|freeze|thaw INSTANCE
//	produce KEY[:HOW]...   keys are a to f, and workload_test.go lists the behaviours; a3 is then key a's event at offset 3
//	pause|resume INSTANCE POINT   a point is an event's handler, such as a3, or wake, deliver, or a step of a commit:
//	                       snapshot, write, offsets, end (of the transaction) and reply
//	wait DURATION
//	repair                 cure and replay what is in the quarantine
//	show                   what each running instance has in its windows, and what is committed
func TestSimulationScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatal("no scripts", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			got, err := runScript(string(want))
			switch {
			case err != nil:
				t.Fatalf("%v, after:\n%s", err, got)
			case *update:
				if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			case got != string(want):
				t.Fatalf("the output differs from %s:\n%s", path, got)
			}
		})
	}
}

type script struct {
	world  *world
	paused map[string]bool
}

// runScript returns the script with the output that it has now.
func runScript(text string) (string, error) {
	var out strings.Builder
	w := newWorld(0)
	s := &script{world: w, paused: map[string]bool{}}
	w.ordered, w.log = true, func(line string) { fmt.Fprintln(&out, "   ", line) }
	w.atPoint = func(p *process, point string) func() bool {
		return func() bool { return !s.paused[p.String()+" "+point] }
	}
	defer w.close()
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, " ") {
			out.WriteString(line)
		}
		if command, ok := strings.CutPrefix(line, ">"); ok {
			words := strings.Fields(command)
			if err := s.do(words[0], words[1:]); err != nil {
				return out.String(), err
			}
			w.runFor(0)
		}
		if w.violation != nil {
			return out.String(), w.violation
		}
	}
	return out.String(), nil
}

func (s *script) do(command string, args []string) error {
	w := s.world
	switch command {
	case "setup":
		return s.setUp(args)
	case "start":
		w.instance(args[0]).start()
	case "crash":
		w.instance(args[0]).kill()
	case "freeze":
		w.instance(args[0]).freeze()
	case "thaw":
		w.instance(args[0]).process.frozen = false
	case "pause", "resume":
		s.paused[strings.Join(args, " ")] = command == "pause"
	case "produce":
		for _, arg := range args {
			key, behaviour, _ := strings.Cut(arg, ":")
			w.workload.produce(key[0], behaviour)
		}
	case "wait":
		d, err := time.ParseDuration(args[0])
		w.runFor(d)
		return err
	case "repair":
		for number, p := range w.kafka.partitions {
			for _, entry := range p.quarantine {
				w.workload.repair(number, entry)
			}
		}
	case "show":
		s.show()
	default:
		return fmt.Errorf("unknown command %q", command)
	}
	return nil
}

func (s *script) setUp(args []string) error {
	values := map[string]int{"partitions": 1, "workers": 0, "batch": 0, "window": 100, "gate": 0}
	for _, arg := range args {
		name, text, _ := strings.Cut(arg, "=")
		n, err := strconv.Atoi(text)
		if _, known := values[name]; !known || err != nil {
			return fmt.Errorf("bad setting %q", arg)
		}
		values[name] = n
	}
	s.world.setUp(settings{
		partitions: values["partitions"], workers: values["workers"], batch: values["batch"],
		window: int64(values["window"]), gate: time.Duration(values["gate"]) * time.Millisecond, allowance: 1 << 20,
	})
	return nil
}

func (s *script) show() {
	w := s.world
	for _, in := range w.instances {
		if in.process == nil || in.process.session == nil || in.process.session.lanes == nil {
			continue
		}
		for _, l := range in.process.session.lanes.Lanes() {
			status := l.Status()
			line := fmt.Sprintf("%s, partition %d: %d in the window, %d blocked", in.name, l.Partition(), status.InFlight, status.Entries[formats.Blocked])
			if status.Oldest != nil {
				line += fmt.Sprintf(", the watermark is at %s%d", status.Oldest.Key, status.Oldest.Offset)
			}
			w.log(line)
		}
	}
	w.log("committed: " + w.kafka.String())
}
