package query

import (
	"encoding/json"
	"strings"
	"sync"
	"testing"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/serve"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

type commands struct {
	Get    Get    `cmd:""`
	Orders Orders `cmd:""`
	Table  Table  `cmd:""`
	Serve  Serve  `cmd:""`
}

func run(t *testing.T, status int, args []string, phrases ...string) stagetest.Result {
	t.Helper()
	r := stagetest.Command[commands](t, "", args...)
	if r.Status != status || strings.Contains(r.Out+r.Err, "\x1b") {
		t.Errorf("%q ended as %+v; want status %d and no escape", args, r, status)
	}
	for _, phrase := range phrases {
		if !strings.Contains(r.Out+r.Err, phrase) {
			t.Errorf("%q lacks %q in\n%s%s", args, phrase, r.Out, r.Err)
		}
	}
	return r
}

func TestCommandsAnswerAlikeFromKafkaAndFromAServer(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	const odd = "\xff\x1b[2J"
	event := func(id, version string) { p.Produce(p.Raw(id, `{"tenant_id":"acme","version":`+version+`}`)) }
	event("o-17", "1")
	event("o-17", "4")
	event(odd, "1")
	rekey := p.Rekey()
	rekey.Events.OrderField = "@key"
	p.Start(rekey, p.Apply()).Drain().Stop()
	event("late", "1")

	group := topology.SequenceGroup(p.Config.Name)
	server, err := serve.Open(t.Context(), serve.Config{Copy: query.Config{Address: p.Config.Address}, Listen: "127.0.0.1:0", Tables: []string{group}})
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Run(t.Context()) })
	t.Cleanup(serving.Wait)
	testenv.Eventually(t, "the server answers", func() bool {
		return stagetest.Command[commands](t, "", "get", "o-17", "--server", server.URL()).Status == cli.Done
	})

	for _, from := range [][]string{p.Flags(), {"--server", server.URL()}} {
		with := func(args ...string) []string { return append(args, from...) }
		run(t, cli.Done, with("get", "o-17"), "held for", "2 to 3", "main: applied", p.Source+"/")
		run(t, cli.Done, with("get", odd), `"\xff\x1b[2J"`)
		run(t, cli.Done, with("get", odd, "--json"), `"base64": "/xtbMko="`)
		run(t, cli.Findings, with("get", "late", "--json"), "[]", "not found", "1 source records unread")
		run(t, cli.Findings, with("get", "o-17", "--tenant", "zeta"), "not found")

		var orders []struct {
			Tenant   string `json:"tenant_id"`
			Order    string `json:"order_id"`
			Version  int
			Status   string
			Held     []int
			Appliers map[string]string
		}
		out := run(t, cli.Done, with("get", "o-17", "--json"), `"as_of"`).Out
		if err := json.Unmarshal([]byte(out), &orders); err != nil || len(orders) != 1 {
			t.Fatalf("%s: %v", out, err)
		}
		if o := orders[0]; o.Tenant != "acme" || o.Order != "o-17" || o.Version != 1 || o.Status != "held" || o.Held[0] != 4 || o.Appliers["main"] != "applied" {
			t.Errorf("order is %+v", o)
		}

		run(t, cli.Done, with("orders", "--stuck"), "missing 2 to 3", "1 orders")
		_, cursor, _ := strings.Cut(run(t, cli.Done, with("orders", "--limit", "1"), "o-17").Err, "--after ")
		run(t, cli.Done, with("orders", "--limit", "0", "--after", strings.Fields(cursor)[0]), `"\xff\x1b[2J"`, "1 orders")
		run(t, cli.Done, with("table", group, "--prefix", "o-"), `"o-17\x00\x01acme"`)
		run(t, cli.Findings, with("table", group, "nothing"), "has no row")
		run(t, cli.Failed, with("table", "nobody"), "nobody")
	}
	run(t, cli.Failed, []string{"get", "o-17", "--brokers", p.Config.Brokers[0], "--name", "other"}, "has never started")
}

func TestBadUsage(t *testing.T) {
	t.Setenv(serve.TokenVariable, "")
	run(t, cli.BadUsage, []string{"get", "o-17"}, "--brokers")
	run(t, cli.BadUsage, []string{"get", ""}, "is empty")
	run(t, cli.BadUsage, []string{"get", "o-17", "--server", "localhost"}, "must be a URL")
	run(t, cli.BadUsage, []string{"orders", "--status", "lost"}, "must be one of", "quarantined")
	run(t, cli.BadUsage, []string{"orders", "--limit=-1"}, "--limit")
	run(t, cli.BadUsage, []string{"orders", "--after", "?"}, "cursor")
	run(t, cli.BadUsage, []string{"serve", "--listen", "0.0.0.0:0"}, "needs a token") // without --brokers it could not listen anyway
}
