package sink_test

import (
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/orderly/orderly/processors/sink"
)

// wantNoSecret looks for the secret that every test uses.
func wantNoSecret(t *testing.T, text string) {
	t.Helper()
	if strings.Contains(text, "hunter") {
		t.Errorf("a secret shows in: %s", text)
	}
}

func TestFlags(t *testing.T) {
	var c sink.Config
	parser, err := kong.New(&c)
	must(t, err)
	_, err = parser.Parse([]string{"--sink", "https://shop.example/orders", "--http-header", "Accept: a, b", "--http-header", "X-Shop: 1"})
	must(t, err)
	if len(c.Headers) != 2 {
		t.Errorf("headers are %q", c.Headers)
	}
	build(t, c)
}

func TestRefusedConfigs(t *testing.T) {
	const file, web = "sqlite:orders.db", "https://shop.example/"
	for _, test := range []struct {
		config sink.Config
		want   string
	}{
		{sink.Config{}, "must start with"},
		{sink.Config{URL: "host=db password=hunter2"}, "must start with"},
		{sink.Config{URL: "postgres:hunter2"}, "must look like"},
		{sink.Config{URL: "postgres://ann:1/hunter2@db/shop"}, "percent-encoded"},
		{sink.Config{URL: "postgres://ann:a@hunter2@db/shop"}, "percent-encoded"},
		{sink.Config{URL: "postgres://ann:hunter2%zz@db/shop"}, "not a valid Postgres URL"},
		{sink.Config{URL: "postgres://ann:hunter2/shop"}, "not a valid Postgres URL"},
		{sink.Config{URL: "postgres://db/shop", Table: strings.Repeat("t", 64)}, "63 bytes"},
		{sink.Config{URL: "https://ann:hunter2%zz@shop.example/"}, "must look like"},
		{sink.Config{URL: "https:///hunter2"}, "must look like"},
		{sink.Config{URL: "sqlite:"}, "name a file"},
		{sink.Config{URL: "sqlite::memory:"}, "name a file"},
		{sink.Config{URL: "sqlite://orders.db"}, "name a file"},
		{sink.Config{URL: file, Password: "hunter2"}, "no passwords"},
		{sink.Config{URL: file, Timeout: -1}, "--sink-timeout"},
		{sink.Config{URL: file, Batch: -1}, "--sql-batch"},
		{sink.Config{URL: file, Mode: "newest"}, "use latest"},
		{sink.Config{URL: file, Mode: sink.Statement}, "needs --sql-statement"},
		{sink.Config{URL: file, Mode: sink.Events, Statement: "SELECT @key"}, "drop one"},
		{sink.Config{URL: file, Statement: "SELECT @order_id"}, "unknown parameter"},
		{sink.Config{URL: file, Statement: "-- SELECT @order"}, "uses nothing"},
		{sink.Config{URL: file, Table: "a.b.c"}, "SCHEMA.TABLE"},
		{sink.Config{URL: file, Headers: []string{"A: hunter2"}}, "http(s)://"},
		{sink.Config{URL: web, Table: "orders"}, "--sql-"},
		{sink.Config{URL: web, Password: "hunter2"}, "needs a user"},
		{sink.Config{URL: web, Password: "hunter2", PasswordFile: "f"}, "not both"},
		{sink.Config{URL: web, Headers: []string{"Bearer hunter2"}}, "NAME: VALUE"},
		{sink.Config{URL: web, Headers: []string{"A: hunter2\r\nB: c"}}, "NAME: VALUE"},
		{sink.Config{URL: web, Headers: []string{"idempotency-key: 1"}}, "itself"},
	} {
		t.Run(test.want, func(t *testing.T) {
			_, err := sink.New(test.config)
			wantError(t, err, transient, test.want)
			wantNoSecret(t, err.Error())
		})
	}
}

func TestDestination(t *testing.T) {
	t.Setenv("PGPORT", "")
	// The configs of a row go to one place, and no two rows do.
	rows := [][]sink.Config{
		{
			{URL: "postgres://hunter:hunter2@db/shop"},
			{URL: "postgresql://bob@DB:5432/shop?password=hunter3&sslmode=require", Mode: sink.Latest},
			{URL: "postgres:///?host=db&dbname=shop", Password: "hunter4"},
		},
		{{URL: "postgres://db:5433/shop"}},
		{{URL: "postgres://db/other"}},
		{{URL: "postgres://db/shop?search_path=eu"}},
		{{URL: "postgres://db/shop", Table: "orders"}},
		{{URL: "postgres://db/shop", Mode: sink.Events}},
		{{URL: "postgres://db/shop", Statement: "SELECT @key"}, {URL: "postgres://db/shop", Statement: "SELECT @order"}},
		{{URL: "sqlite:/data/a.db"}, {URL: "sqlite:///data/a.db"}},
		{{URL: "sqlite:/data/b.db"}},
		{
			{URL: "https://hunter:hunter2@shop.example/hook/hunter5?token=hunter3"},
			{URL: "https://shop.example:443/hook/hunter5?api_key=hunter4", Headers: []string{"A: hunter6"}},
		},
		{{URL: "https://shop.example/hook/hunter5?queue=hunter7"}},
		{{URL: "https://shop.example/other"}},
		{{URL: "http://shop.example/other"}},
	}
	seen := map[string]bool{"": true}
	for _, row := range rows {
		want := row[0].Destination()
		wantNoSecret(t, want)
		if seen[want] {
			t.Errorf("%s has the destination of another row: %q", row[0].URL, want)
		}
		seen[want] = true
		for _, c := range row[1:] {
			if got := c.Destination(); got != want {
				t.Errorf("%s goes to %q, want %q", c.URL, got, want)
			}
		}
	}
	// Destinations are recorded, so a change of form would refuse every existing applier.
	if got := rows[0][0].Destination(); got != "postgres://db:5432/shop mode=latest" {
		t.Errorf("destination is %q", got)
	}
}
