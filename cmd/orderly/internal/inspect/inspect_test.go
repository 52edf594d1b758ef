package inspect_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/inspect"
	"github.com/orderly/orderly/cmd/orderly/internal/run"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/test/stagetest"
)

// events writes three events of each of twenty orders; n counts all events.
func events(event func(order, version, n int) string) string { return rounds(20, 3, event) }

func answer(t *testing.T, stdin string, args ...string) inspect.Answer {
	t.Helper()
	return answerWith(t, cli.Done, stdin, args...)
}

func answerWith(t *testing.T, status int, stdin string, args ...string) (a inspect.Answer) {
	t.Helper()
	result := stagetest.Command[inspect.Command](t, stdin, append(args, "--json")...)
	if err := json.Unmarshal([]byte(result.Out), &a); err != nil || result.Status != status {
		t.Fatalf("%v: status %d, %s%+v", err, result.Status, result.Err, a)
	}
	return a
}

func TestSuggestsFlags(t *testing.T) {
	debezium := func(o, v, n int) string {
		row := func(v int) string {
			return fmt.Sprintf(`{"id":%d,"store_id":%d,"customer_id":%d,"version":%d}`, 1000+o, 1+o%3, o%7, v)
		}
		images := [...]string{"null", row(1), row(2), "null"}
		return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"version":"3.0.1.Final","lsn":%d,"txId":%d,"ts_ms":%d},"op":"%c"}`,
			images[v-1], images[v], 24023128+56*n, 500+n, 1700000000000+n, "cud"[v-1])
	}
	for name, c := range map[string]struct {
		event func(o, v, n int) string
		want  string
	}{
		"defaults": {func(o, v, n int) string {
			return fmt.Sprintf(`{"event_id":"e%d","tenant_id":"t%d","order_id":"o%d","version":%d,"schema_version":1}`, n, o%3, o, v)
		}, "--tenant-field tenant_id --order-field order_id --version-field version --event-id-field event_id --versions dense"},
		"Debezium": {debezium,
			"--format debezium --tenant-field after.store_id,before.store_id"},
		"Debezium with schemas": {func(o, v, n int) string { return `{"schema":{"version":1},"payload":` + debezium(o, v, n) + `}` },
			"--format debezium --tenant-field payload.after.store_id,payload.before.store_id"},
		"CloudEvents": {func(o, v, n int) string {
			return fmt.Sprintf(`{"specversion":"1.0","id":"e%d","source":"/shop","subject":"o%d","time":"2024-05-01T10:00:%02dZ","data":{"cents":%d}}`, n, o, n, 100*v)
		}, "--format cloudevents"},
		"Shopify": {func(o, v, _ int) string {
			return fmt.Sprintf(`{"id":82098291194615%04d,"order_number":%d,"created_at":"2024-05-01T10:00:00-04:00","updated_at":"2024-05-01T10:0%d:00-04:00",`+
				`"customer":{"id":%d},"total_price":"%d.00","line_items":[{"id":1}]}`, o, 1001+o, v/2, o%5, v)
		}, "--tenant-field none --order-field id --version-field updated_at --event-id-field none --versions increasing"},
		"from zero": {func(o, v, _ int) string { return fmt.Sprintf(`{"order":{"id":%d},"n":%d}`, o, v-1) },
			"--tenant-field none --order-field order.id --version-field n --event-id-field none --versions dense --first-version 0"},
		"a counter of the whole log": {func(o, v, _ int) string { return fmt.Sprintf(`{"orderId":%d,"sequence":%d}`, o, 3*o+v) },
			"--tenant-field none --order-field orderId --version-field sequence --event-id-field none --versions increasing"},
		"no version": {func(o, v, _ int) string { return fmt.Sprintf(`{"order_id":%d,"cents":%d}`, o, 100*v) },
			"--tenant-field none --order-field order_id --event-id-field none --versions arrival"},
	} {
		t.Run(name, func(t *testing.T) {
			a := answer(t, events(c.event), "-")
			if got := strings.Join(a.Flags, " "); got != c.want || a.Orders != 20 || a.Released+a.Duplicates != 60 {
				t.Errorf("got  %s\nwant %s\n%+v", got, c.want, a)
			}
		})
	}
}

const troubled = `{"tenant_id":"a","order_id":"1","version":2}
{"tenant_id":"a","order_id":"1","version":2}
{"tenant_id":"a","order_id":"1","version":1}
{"tenant_id":"a","order_id":"1","version":1,"other":true}
{"tenant_id":"b","order_id":"1","version":1}
{"tenant_id":"b","order_id":"1","version":3}
{"tenant_id":"b","order_id":"\u001b[2J","version":"x"}
{"tenant_id":`

func TestForetellsWhatRunDoes(t *testing.T) {
	a := answer(t, troubled, "-")
	counts := fmt.Sprintf("read %d, released %d, duplicates %d, held %d, quarantined %d", a.Read, a.Released, a.Duplicates, a.Held, a.Quarantined)
	ran := stagetest.Command[run.Command](t, troubled, append(a.Flags, "-")...)
	if counts != "read 8, released 3, duplicates 1, held 1, quarantined 3" || !strings.Contains(ran.Err, counts) {
		t.Errorf("inspect: %s\nrun: %s", counts, ran.Err)
	}
	text := stagetest.Command[inspect.Command](t, troubled, "-").Out
	for _, want := range []string{"waits for version 2", "version_conflict", "line 8", `\x1b[2J`} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
}

func TestGivenFlagsStand(t *testing.T) {
	a := answerWith(t, cli.Findings, troubled, "-", "--tenant-field", "none", "--versions", "increasing", "--sample", "3")
	if a.Schema.TenantField != "none" || a.Schema.VersionField != "version" || a.Released != 1 || a.Quarantined != 1 || !a.Partial {
		t.Errorf("%+v", a)
	}
}

func TestFlagsSurviveAShell(t *testing.T) {
	input := events(func(o, v, _ int) string {
		return fmt.Sprintf(`{"it's $(echo x).y":{"order_id":%d},"version":%d}`, o, v)
	})
	line := strings.Split(stagetest.Command[inspect.Command](t, input, "-").Out, "\n")[2]
	out, err := exec.CommandContext(t.Context(), "sh", "-c", `printf '%s\n' `+line).Output()
	if a := answer(t, input, "-"); err != nil || a.Released != 60 || !slices.Equal(strings.Split(strings.TrimSpace(string(out)), "\n"), a.Flags) {
		t.Errorf("%v: %s became %q; %+v", err, line, out, a)
	}
}

func TestReadsATopicAndWritesNothing(t *testing.T) {
	p := stagetest.New(t, 3)
	records := []*kgo.Record{{Topic: p.Source, Key: []byte("shop0")}}
	for n := range 60 {
		r := p.Raw(fmt.Sprint("shop", n%20%3), "\x08\x01 not JSON")
		for name, value := range map[string]string{"specversion": "1.0", "id": fmt.Sprint("e", n), "subject": fmt.Sprint(n % 20), "sequence": fmt.Sprint(1 + n/20)} {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: "ce_" + name, Value: []byte(value)})
		}
		records = append(records, r)
	}
	p.Produce(records...)
	a := answer(t, "", p.Flags("--source", p.Source, "--tombstones", "skip")...)
	want := "--format cloudevents --tenant-field @key --versions dense --tombstones skip"
	if strings.Join(a.Flags, " ") != want || a.Released != 60 || a.Skipped != 1 || a.Partial {
		t.Errorf("%+v", a)
	}
	topics, err := p.Admin.ListTopics(t.Context())
	if made := slices.DeleteFunc(topics.Names(), func(name string) bool { return !strings.HasPrefix(name, p.Config.Name) }); err != nil || len(made) != 1 {
		t.Errorf("topics %v, %v", made, err)
	}
}

func TestRefusals(t *testing.T) {
	for want, args := range map[string][]string{
		"give a FILE or --source": {},
		"--order-field":           {"-", "--order-field", "a..b"},
		"has no events":           {"-"},
		"--brokers":               {"--source", "t"},
	} {
		if r := stagetest.Command[inspect.Command](t, "", args...); r.Status == cli.Done || !strings.Contains(r.Err, want) {
			t.Errorf("%v: %+v", args, r)
		}
	}
}
