package simulation

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// bug is a change to the runtime's real source. It is in force while the variable planted has its name.
type bug struct {
	name, file string
	// The text old must occur once in the file, and is replaced by new. helper is appended to the file.
	old, new, helper string
	// timed is true if only the simulation of timers and windows can see the bug.
	timed bool
}

var bugs = []bug{
	{
		name: "the watermark passes an unfinished record", file: "window/window.go",
		old: "s := w.first\n",
		new: "s := w.first\nif BUG && s != nil && !s.finished && s.next != nil { s = s.next }\n",
	},
	{
		name: "the disk is written before the commit", file: "committer/committer.go",
		old: "if c.config.BeforeCommit != nil {",
		new: "for _, p := range parts { if BUG { _ = c.store(p, began) } }\nif c.config.BeforeCommit != nil {",
	},
	{
		name: "unchanged offsets are left out, so a zombie's timer commits", file: "committer/committer.go",
		old: "if next >= 0 {", new: "if next >= 0 && !(BUG && unchanged(p, input, next)) {",
		helper: `var sent = map[[2]any]int64{}
			func unchanged(p *part, input int, next int64) bool {
				last, ok := sent[[2]any{p, input}]
				sent[[2]any{p, input}] = next
				return ok && last == next
			}`,
	},
	{
		name: "records that were written ahead commit without their offsets", file: "committer/committer.go",
		old: "if !c.config.Writer.Open() &&", new: "if (BUG || !c.config.Writer.Open()) &&",
	},
	{
		name: "two records of one key run at once", file: "window/window.go",
		old: "if ahead != nil {", new: "if BUG { ahead = nil }\nif ahead != nil {",
	},
	{
		name: "a handler finishes after its session has ended", file: "lane/lane.go",
		old: "if l.cancelled() {", new: "if l.cancelled() && !BUG {",
	},
	{
		name: "a failed attempt keeps its effects", file: "lane/failure.go",
		old: "t.undo()\n\t\tl.handleFailure(", new: "if !BUG { t.undo() }\nl.handleFailure(",
	},
	{
		name: "a record overtakes its key's blocked queue", file: "lane/attempt.go",
		old: "case t.Blocked():", new: "case t.Blocked() && !BUG:",
	},
	{
		name: "timers go by the clock", file: "eventtime/clock.go", timed: true,
		old: "waiting, err := c.Await()", new: "if BUG { c.Lanes.SetTime(lane.Time{Complete: asked.UnixMilli(), Asked: asked.UnixMilli()}) }\nwaiting, err := c.Await()",
	},
	{
		name: "a replay of old events counts as complete", file: "eventtime/clock.go", timed: true,
		old: "if live {", new: "if live || BUG {",
	},
	{
		name: "a timer passes an event that the sequencer holds", file: "lane/due.go", timed: true,
		old: "case d.pass.Waiting[string(due.Key)]:", new: "case d.pass.Waiting[string(due.Key)] && !BUG:",
	},
	{
		name: "a new timer fires by the time that an idle source had", file: "lane/due.go", timed: true,
		old: "case setAt >= d.pass.Asked:", new: "case setAt >= d.pass.Asked && !BUG:",
	},
	{
		name: "a late event opens its window again", file: "lane/due.go", timed: true,
		old: "if window.End > closed {", new: "if window.End > closed && !BUG {",
	},
	{
		name: "partial sums commit after their events", file: "lane/shares.go", timed: true,
		old: "if len(l.shares.list) == 0 {", new: "if len(l.shares.list) == 0 || BUG && len(l.shares.list) == 1 {",
	},
}

// plant builds the simulation with every bug in an overlay of the source, and returns the binary. One build serves
// for all, since the environment selects the bug.
func plant(t *testing.T) string {
	dir := t.TempDir()
	sources := map[string]string{}
	for _, b := range bugs {
		path, err := filepath.Abs(filepath.Join("..", b.file))
		if err != nil {
			t.Fatal(err)
		}
		original, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if n := strings.Count(string(original), b.old); n != 1 {
			t.Fatalf("%s has %q %d times; update the bug %q to fit the source", b.file, b.old, n, b.name)
		}
		if sources[path] == "" {
			sources[path] = string(original)
		}
		replacement := strings.ReplaceAll(b.new, "BUG", "(planted == `"+b.name+"`)")
		sources[path] = strings.Replace(sources[path], b.old, replacement, 1) + "\n" + b.helper
		sources[filepath.Join(filepath.Dir(path), "planted.go")] = "package " + filepath.Dir(b.file) + "\nimport `os`\nvar planted = os.Getenv(`PLANTED_BUG`)"
	}
	replace := map[string]string{}
	for path, source := range sources {
		replace[path] = filepath.Join(dir, filepath.Base(filepath.Dir(path))+"_"+filepath.Base(path))
		if err := os.WriteFile(replace[path], []byte(source), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	overlay, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "simulation.test")
	encoded, err := json.Marshal(map[string]any{"Replace": replace})
	if err == nil {
		err = os.WriteFile(overlay, encoded, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	out, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", binary, ".").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return binary
}

func TestSimulationCatchesPlantedBugs(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs the compiler")
	}
	binary := plant(t)
	run := func(b bug, args ...string) (string, error) {
		test := "TestSimulationSeeds"
		if b.timed {
			test = "TestSimulationOfTimersAndWindows"
		}
		cmd := exec.Command(binary, append([]string{"-test.run=" + test, "-test.cpu=1", "-test.timeout=5m"}, args...)...)
		cmd.Env = append(os.Environ(), "PLANTED_BUG="+b.name)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	if out, err := run(bug{name: "none"}, "-seeds=200"); err != nil {
		t.Fatalf("with no bug in force: %v\n%s", err, out)
	}
	// A panic or a hang does not count: the oracle must have seen a wrong result.
	verdict := regexp.MustCompile(`seed (\d+): oracle: .*`)
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			out, err := run(b)
			found := verdict.FindStringSubmatch(out)
			if err == nil || found == nil {
				t.Fatalf("the oracle has missed it: %v\n%s", err, out)
			}
			t.Log(found[0])
			if replay, err := run(b, "-seed="+found[1]); err == nil || !strings.Contains(replay, found[0]) {
				t.Fatalf("the seed does not replay: %v\n%s", err, replay)
			}
		})
	}
}
