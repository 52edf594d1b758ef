package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

type slowCommand struct {
	JSON      bool `name:"json"`
	LogFormat string
}

func (*slowCommand) Run(_ context.Context, streams *IO) error {
	streams.Progress("at \x1b[2J")
	time.Sleep(6 * time.Second)
	_, err := fmt.Fprintln(streams.Out, "{}")
	return err
}

func TestProgressStaysOutOfDataAndLogs(t *testing.T) {
	const line = `"at \x1b[2J" [5s]` + "\n"
	for _, c := range []struct{ flag, errFile, wantOut, wantErr string }{
		{"--json", "err", "{}\n", line},
		{"--json", "out", "{}\n", "{}\n"},
		{"--json=false", "out", line + "{}\n", line + "{}\n"},
		{"--log-format=json", "err", "{}\n", ""},
	} {
		dir := t.TempDir()
		open := func(name string) *os.File {
			file, err := os.OpenFile(filepath.Join(dir, name), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { file.Close() })
			return file
		}
		streams := &IO{Out: open("out"), Err: open(c.errFile)}
		synctest.Test(t, func(t *testing.T) {
			Program[slowCommand]{Command: new(slowCommand)}.Run(t.Context(), []string{c.flag}, streams)
		})
		for name, want := range map[string]string{"out": c.wantOut, c.errFile: c.wantErr} {
			if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || string(got) != want {
				t.Errorf("%+v: %s has %q, %v", c, name, got, err)
			}
		}
	}
}
