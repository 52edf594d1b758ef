package audit_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/audit"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/test/stagetest"
)

func TestExitStatus(t *testing.T) {
	p := stagetest.New(t, 1)
	expect := func(status int, phrase string, flags ...string) {
		t.Helper()
		if got := stagetest.Command[audit.Command](t, "", p.Flags(flags...)...); got.Status != status || !strings.Contains(got.Out+got.Err, phrase) {
			t.Errorf("%v: %+v; want status %d and %q", flags, got, status, phrase)
		}
	}
	expect(cli.Failed, "has never started")
	p.Produce(p.Event("t", "a", 1))
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	expect(cli.Done, `"clean": true`, "--source", p.Source, "--json")
	expect(cli.Failed, "reads topic "+p.Source, "--source", "other")
	expect(cli.Failed, "has no applier", "--applier", "other")

	first := p.Read(p.Output)[0]
	p.Produce(&kgo.Record{Topic: p.Output, Key: first.Key, Value: first.Value, Headers: first.Headers})
	expect(cli.Findings, "repeated: "+p.Source+"/0/0")
	expect(cli.Findings, `"clean": false`, "--json")
}
