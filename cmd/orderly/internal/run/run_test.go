package run

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

const sample = "../../../../examples/orders.jsonl"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "events")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestEveryFormOfTheSampleGivesTheSameResult(t *testing.T) {
	t.Parallel()
	clean := read(t, sample)
	lines := strings.Split(strings.TrimSpace(clean), "\n")
	var want string
	for _, number := range []int{1, 2, 4, 5, 3, 6, 9, 8, 10} {
		want += lines[number-1] + "\n"
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	check(t, err)
	array := "[\n  " + strings.Join(lines, ",\n  ") + "\n]\n"
	for name, args := range map[string][]string{
		"clean":            {sample},
		"standard input":   {"-"},
		"byte-order mark":  {write(t, "\uFEFF"+clean)},
		"CRLF":             {write(t, strings.ReplaceAll(clean, "\n", "\r\n"))},
		"blank lines":      {write(t, "\n"+strings.ReplaceAll(clean, "\n", "\n \n"))},
		"no final newline": {write(t, strings.TrimSpace(clean))},
		"UTF-16":           {write(t, utf16)},
		"array":            {write(t, array)},
		"records":          {write(t, `{"count":10,"page":{"items":`+array+`,"next":null}}`), "--records", "page.items"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			report := filepath.Join(t.TempDir(), "report")
			r := stagetest.Command[Command](t, clean, append(args, "--report", report)...)
			if r != (stagetest.Result{Out: want, Err: "read 10, released 9, duplicates 1, held 0, quarantined 0\n"}) {
				t.Errorf("status %d\n%s%s", r.Status, r.Out, r.Err)
			}
			if got := read(t, report); got != `{"read":10,"released":9,"duplicates":1,"held":0,"quarantined":0}`+"\n" {
				t.Errorf("the report is %s", got)
			}
		})
	}
}

func TestAFileTooLargeForMemory(t *testing.T) {
	t.Parallel()
	var text strings.Builder
	for version := 1; text.Len() < inMemory+1<<20; version++ {
		fmt.Fprintf(&text, `{"tenant_id":"t","order_id":"a","version":%d,"note":"%0100000d"}`+"\n", version, 0)
	}
	if r := stagetest.Command[Command](t, "", write(t, text.String())); r.Status != cli.Done || r.Out != text.String() {
		t.Errorf("status %d with %d of %d bytes: %s", r.Status, len(r.Out), text.Len(), r.Err)
	}
}

func TestFindingsNameTheirLines(t *testing.T) {
	t.Parallel()
	const first = `{"tenant_id":"a","order_id":"o","version":1}`
	out := filepath.Join(t.TempDir(), "out")
	r := stagetest.Command[Command](t, first+`

{"tenant_id":"a","order_id":"o","version":3}
{"tenant_id":"a","order_id":"o","version":1,"other":"content"}
{"tenant_id":"a","order_id":"\u001b[2J","version":2}
{"tenant_id":"a","order_id":"o","version":2.5}
{"tenant_id":"a","order_
`, "-", "--out", out)
	for _, want := range []string{
		`line 3: held: version 3 of order "o"`, "line 4: quarantined (version_conflict)", "line 5: held", "line 6: quarantined (version_invalid)",
		"line 7: quarantined", "read 6, released 1, duplicates 0, held 2, quarantined 3",
	} {
		if !strings.Contains(r.Err, want) {
			t.Errorf("%q is not in\n%s", want, r.Err)
		}
	}
	if r.Status != cli.Findings || r.Out != "" || strings.Contains(r.Err, "\x1b") || read(t, out) != first+"\n" {
		t.Errorf("%+v, and the file has %q", r, read(t, out))
	}
}

func TestIntoSQL(t *testing.T) {
	t.Parallel()
	into := func(t *testing.T, url, driver, source string) {
		for range 2 { // the second run changes nothing
			if r := stagetest.Command[Command](t, "", sample, "--sink", url); r.Status != cli.Done {
				t.Fatalf("%+v", r)
			}
		}
		db, err := sql.Open(driver, source)
		check(t, err)
		defer db.Close()
		rows, err := db.QueryContext(t.Context(), `SELECT tenant_id, order_id, version, payload ->> 'type' FROM orderly_orders ORDER BY 1, 2`)
		check(t, err)
		var got []string
		for rows.Next() {
			var tenant, order, version, kind string
			check(t, rows.Scan(&tenant, &order, &version, &kind))
			got = append(got, fmt.Sprintf("%s/%s %s %s", tenant, order, version, kind))
		}
		check(t, rows.Err())
		if !slices.Equal(got, []string{"acme/o-17 4 delivered", "acme/o-18 2 paid", "birch/o-17 3 refunded"}) {
			t.Errorf("the rows are %q", got)
		}
	}
	t.Run("SQLite", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "orders.db")
		into(t, "sqlite:"+path, "sqlite", path)
	})
	t.Run("Postgres", func(t *testing.T) {
		url := testenv.Postgres(t)
		into(t, url, "pgx", url)
	})
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	input := write(t, "[{}")
	for _, c := range []struct {
		args   []string
		status int
		phrase string
	}{
		{[]string{input + ".absent"}, cli.Failed, "no such file"},
		{[]string{input}, cli.Failed, "line 1"},
		{[]string{input, "--out", input}, cli.BadUsage, "would be overwritten"},
		{[]string{input, "--out", "a", "--report", "a"}, cli.BadUsage, "the same file"},
		{[]string{input, "--sink", "oracle://db"}, cli.BadUsage, "--sink must start"},
		{[]string{input, "--name", "../up"}, cli.BadUsage, "--name"},
	} {
		if r := stagetest.Command[Command](t, "", c.args...); r.Status != c.status || !strings.Contains(r.Err, c.phrase) || r.Out != "" {
			t.Errorf("%q ended as %+v", c.args, r)
		}
	}
}

func TestARunCanBeRepeatedOnItsDatabaseAndAnotherIsRefused(t *testing.T) {
	t.Parallel()
	for _, versions := range []string{"dense", "arrival"} {
		path := filepath.Join(t.TempDir(), "db")
		first, other := write(t, `{"tenant_id":"t","order_id":"17","version":1,"from":"a"}`), write(t, `{"tenant_id":"t","order_id":"17","version":1,"from":"b"}`)
		run := func(file string, more ...string) stagetest.Result {
			return stagetest.Command[Command](t, "", append(more, file, "--sink", "sqlite:"+path, "--sql-mode", "events", "--versions", versions)...)
		}
		for range 2 {
			if got := run(first); got.Status != 0 {
				t.Fatalf("%+v", got)
			}
		}
		if got := run(other); got.Status != cli.Failed || !strings.Contains(got.Err, "another file") {
			t.Errorf("another file gave %+v", got)
		}
		if got := run(other, "--share"); got.Status != 0 {
			t.Errorf("with --share: %+v", got)
		}
		db, err := sql.Open("sqlite", path)
		check(t, err)
		var rows int
		check(t, db.QueryRow("SELECT count(*) FROM orderly_orders_events").Scan(&rows))
		check(t, db.Close())
		if rows != 2 {
			t.Errorf("%s: %d rows of two events", versions, rows)
		}
	}
}
