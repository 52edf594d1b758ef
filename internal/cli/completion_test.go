package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
)

type failing struct {
	Source   string `required:""`
	Versions string `enum:"dense,arrival" default:"dense"`
}

func (*failing) Run(context.Context, *IO) error { return errors.New("it ran") }

type completed struct {
	Audit  failing `cmd:""`
	Admit  failing `cmd:""`
	Absent failing `cmd:"" hidden:""`
}

func runCompleted(t *testing.T, args ...string) (int, string) {
	var out strings.Builder
	status := Program[completed]{Name: "tool", Command: new(completed)}.Run(t.Context(), args, &IO{Out: &out, Err: &out})
	return status, out.String()
}

func TestCompletion(t *testing.T) {
	for line, want := range map[string]string{
		"tool a":                 "admit audit",
		"tool audit --so":        "--source",
		"tool audit --versions ": "arrival dense",
		"tool audit --source ":   "",
		"tool --completion ":     "bash fish zsh",
	} {
		t.Setenv("COMP_LINE", line)
		status, out := runCompleted(t, completeWord)
		if got := strings.Join(slices.Sorted(strings.FieldsSeq(out)), " "); status != Done || got != want {
			t.Errorf("%q: status %d and %q, want %q", line, status, got, want)
		}
	}
	if status, out := runCompleted(t, "audit", "--source", "s"); status != Failed || !strings.Contains(out, "it ran") {
		t.Errorf("with COMP_LINE inherited: status %d, %s", status, out)
	}
}

func TestCompletionScripts(t *testing.T) {
	for shell := range scripts {
		if status, out := runCompleted(t, "--completion", shell); status != Done || !strings.Contains(out, "'tool __complete'") {
			t.Errorf("%s: status %d, %s", shell, status, out)
		}
	}
	if status, out := runCompleted(t, "--completion", "csh"); status != BadUsage || !strings.Contains(out, "bash, zsh or fish") {
		t.Errorf("csh: status %d, %s", status, out)
	}
}
