package cli_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/test/stagetest"
)

type echo struct {
	StateDir string `default:"default"`
	List     []string
	Count    int
	End      string
}

func (e *echo) Run(_ context.Context, streams *cli.IO) error {
	fmt.Fprint(streams.Out, e.StateDir, e.List, e.Count)
	return map[string]error{
		"failure":  errors.New("broken \x1b[2J"),
		"usage":    cli.Usage(errors.New("wrong")),
		"setting":  fmt.Errorf("dial: %w", conn.Config{}.Check()),
		"findings": fmt.Errorf("audit: %w", cli.ErrFindings),
	}[e.End]
}

func config(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFlagThenVariableThenFile(t *testing.T) {
	expect := func(want string, args ...string) {
		t.Helper()
		if r := stagetest.Command[echo](t, "", args...); r != (stagetest.Result{Out: want}) {
			t.Errorf("%q gives %+v, want %s", args, r, want)
		}
	}
	file := config(t, "state-dir: 007\nlist: [a, b]\ncount: 3\n")
	expect("default[] 0")
	expect("007[a b] 3", "--config", file)
	expect("json[a b] 0", "--config", config(t, `{"state_dir": "json", "list": "a,b", "count": null}`))
	t.Setenv("ORDERLY_STATE_DIR", "variable")
	expect("variable[a b] 3", "--config", file)
	expect("flag[c] 3", "--config", file, "--state-dir", "flag", "--list", "c")
	t.Setenv("ORDERLY_CONFIG", file)
	expect("variable[a b] 3")
}

func TestExitStatuses(t *testing.T) {
	for _, c := range []struct {
		args   []string
		status int
		phrase string
	}{
		{[]string{"--help"}, 0, "$ORDERLY_STATE_DIR"},
		{[]string{"--version"}, 0, "orderly "},
		{[]string{"--end", "failure"}, 1, `broken \x1b[2J`},
		{[]string{"--end", "usage"}, 2, "See orderly --help"},
		{[]string{"--end", "setting"}, 2, "--brokers is required"},
		{[]string{"--end", "findings"}, 3, ""},
		{[]string{"--config", config(t, ""), "--config", config(t, "")}, 2, "--config is given twice"},
		{[]string{"--absent"}, 2, "unknown flag --absent"},
		{[]string{"--config", config(t, "count: 1\nstate-dri: x\n")}, 2, `line 2: unknown key "state-dri"`},
		{[]string{"--config", config(t, "count: many\n")}, 2, "--count"},
		{[]string{"--config", config(t, "state-dir: {a: b}\n")}, 2, "single value"},
		{[]string{"--config", config(t, "[")}, 2, "--config"},
		{[]string{"--config", config(t, "") + ".absent"}, 2, "no such file"},
	} {
		if r := stagetest.Command[echo](t, "", c.args...); r.Status != c.status || !strings.Contains(r.Out+r.Err, c.phrase) {
			t.Errorf("%q ended as %+v, want status %d and %q", c.args, r, c.status, c.phrase)
		}
	}
}

func TestAMessageIsQuotedOnlyForWhatATerminalWouldObey(t *testing.T) {
	got := cli.Lines("proto:\u00a0unknown field\nred \x1b[31m\nturned \u202e")
	if want := "proto:\u00a0unknown field\n" + `"red \x1b[31m"` + "\n" + `"turned \u202e"`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
