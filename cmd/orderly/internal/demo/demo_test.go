package demo

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/test/stagetest"
)

type commands struct {
	Demo      Command `cmd:""`
	DemoStage Stage   `cmd:"" hidden:""`
}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "demo-stage" {
		cli.Program[commands]{Name: "orderly", Command: new(commands)}.Main()
	}
	m.Run()
}

func TestDemo(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	r := stagetest.Command[commands](t, "", "demo", "--length", "6s")
	for _, want := range []string{
		`backlog +[1-9]`, `Verdict: key_skew`, `signal: killed`,
		`Of 1,800 records, the plain consumers handled [1-9][\d,]* and the endpoint acknowledged [1-9][\d,]*: 0 lost, 0 repeated, 0 reordered`,
		`own books.* each of 1,800 events once`,
	} {
		if !regexp.MustCompile(want).MatchString(r.Out) {
			t.Errorf("the output lacks %s", want)
		}
	}
	if left, _ := os.ReadDir(temp); t.Failed() || r.Status != cli.Done || len(left) > 0 {
		t.Errorf("status %d, files left %v\n%s%s", r.Status, left, r.Out, r.Err)
	}
}

func TestTooShortALengthIsRefused(t *testing.T) {
	if r := stagetest.Command[commands](t, "", "demo", "--length", "1s"); r.Status != cli.BadUsage || !strings.Contains(r.Err, "5s to 10m") {
		t.Errorf("%+v", r)
	}
}
