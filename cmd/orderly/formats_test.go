package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/test/stagetest"
)

func TestFormatsWorkWithTheAuditAndQueries(t *testing.T) {
	t.Parallel()
	maxwell := func(kind, more string) string {
		return fmt.Sprintf(`{"database":"d","table":"orders","type":%q,"ts":9,%s}`, kind, more)
	}
	first := maxwell("insert", `"position":"b.1:4","xid":1,"commit":true,"data":{"id":7,"n":1}`)
	for name, inPlace := range map[string]bool{"behind the rekey": false, "in place": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 2)
			// The bootstrap's row has a lower version than the change before it.
			for _, value := range []string{
				first, maxwell("bootstrap-start", `"data":{}`), maxwell("bootstrap-insert", `"data":{"id":7,"n":2}`), first,
				maxwell("update", `"position":"b.1:9","xid":2,"commit":true,"data":{"id":7,"n":3}`),
			} {
				p.Produce(p.Raw("d", value))
			}
			events := intake.Config{Source: p.Source, Start: "oldest", Schema: codecs.Schema{Format: "maxwell"}}
			url := "sqlite:" + filepath.Join(t.TempDir(), "db")
			toTopic, toSQL, rekey := p.Apply(), p.Apply(), p.Rekey()
			toSQL.ID, toSQL.ToTopic, toSQL.Sink.URL = "sql", "", url
			if inPlace {
				toSQL.InPlace.Config = events
				p.Start(toSQL).Drain().Stop()
			} else {
				rekey.Events = events
				p.Start(rekey, toTopic, toSQL).Drain().Stop()
				if got := p.Versions(p.Output)["d/7"]; !slices.Equal(got, []string{"1000000000004", "9", "1000000000009"}) {
					t.Errorf("released %v", got)
				}
			}
			for line, want := range map[string]string{"audit --json --sink " + url: `"clean": true`, "get 7 --tenant d": "1000000000009"} {
				r := stagetest.Command[command](t, "", append(strings.Fields(line), p.Flags()...)...)
				if r.Status != cli.Done || !strings.Contains(r.Out, want) {
					t.Errorf("%s: %+v", line, r)
				}
			}
		})
	}
}

func TestACloudEventWithNoDataIsDelivered(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	r := &kgo.Record{Topic: p.Source}
	for name, value := range map[string]string{"specversion": "1.0", "id": "e", "source": "/s", "subject": "o", "time": "2026-03-02T09:00:00Z"} {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: "ce_" + name, Value: []byte(value)})
	}
	p.Produce(r)
	rekey := p.Rekey()
	rekey.Events.Format = "cloudevents"
	p.Start(rekey, p.Apply()).Drain().Stop()
	audit := stagetest.Command[command](t, "", append([]string{"audit"}, p.Flags()...)...)
	if out := p.Read(p.Output); len(out) != 1 || out[0].Value == nil || audit.Status != cli.Done {
		t.Errorf("%d records; %+v", len(out), audit)
	}
}
