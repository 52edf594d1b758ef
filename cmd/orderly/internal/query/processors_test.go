package query

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/serve"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func TestAProcessorsOrdersRowsAndWindowsAreShownFromKafkaAndFromAServer(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	group := p.Config.Name + ".own"
	p.Produce(p.Event("acme", "o-1", 1), p.Event("acme", "o-2", 1))
	p.Start(p.Rekey(), stagetest.Graph{Config: p.Config, Graph: sequence.After(p.Config.Name, "own", func(c *pipeline.Context) error {
		c.SetRow([]byte("\x1b[2J" + strings.Repeat(c.Key(), 100)))
		return nil
	}, p.Output)}).Drain().Stop()
	noon := time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)
	for _, start := range []time.Time{noon, noon.Add(time.Minute)} {
		w := formats.Window{Aggregate: p.Output, Key: "acme", Start: start.UnixMilli(), End: start.Add(time.Minute).UnixMilli()}
		p.Produce(&kgo.Record{Topic: catalog.TableTopic(group), Key: w.AppendRowKey(nil), Value: []byte(`{"events":7,"value":{"cents":90}}`)})
	}

	server, err := serve.Open(t.Context(), serve.Config{Copy: query.Config{Address: p.Config.Address}, Listen: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Run(t.Context()) })
	t.Cleanup(serving.Wait)
	testenv.Eventually(t, "the server answers", func() bool {
		return stagetest.Command[commands](t, "", "get", "o-1", "--server", server.URL()).Status == cli.Done
	})

	for _, from := range [][]string{p.Flags(), {"--server", server.URL()}} {
		only := func(unwanted string, args []string, phrases ...string) {
			t.Helper()
			if out := run(t, cli.Done, append(args, from...), phrases...).Out; strings.Contains(out, unwanted) {
				t.Errorf("%q has %q in\n%s", args, unwanted, out)
			}
		}
		only("o-2", []string{"get", "o-1"}, group+": processed", "o-1o-1", "shows it whole")
		only("o-1", []string{"table", group, "--from", "o-2"}, "o-2")
		only("o-2", []string{"table", group, "--to", "o-2"}, "o-1")
		only("o-1", []string{"table", group, "acme", "--windows"}, "12:00:00Z", "12:02:00Z", "cents")
		only("12:00:00Z", []string{"table", group, "--since", "2030-01-02T12:01:00Z", "--json"}, `"events": 7`, `"cents": 90`)
		only("12:02:00Z", []string{"table", group, "--until", "2030-01-02T12:01:00Z"}, "12:00:00Z")
		run(t, cli.Findings, append([]string{"table", group, "globex", "--windows"}, from...), "no such open window")
		run(t, cli.BadUsage, append([]string{"table", group, "--since", "noon"}, from...), "--since")
		run(t, cli.BadUsage, append([]string{"table", group, "--windows", "--tenant", "acme"}, from...), "choose windows by KEY")
	}
}
