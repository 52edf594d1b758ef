package codecs

import (
	"fmt"
	"strings"
	"testing"

	"github.com/orderly/orderly/state/order"
)

func record(key, value string, headers ...string) Record {
	var r Record
	if key != "" {
		r.Key = []byte(key)
	}
	if value != "" {
		r.Value = []byte(value)
	}
	for ; len(headers) > 0; headers = headers[2:] {
		r.Headers = append(r.Headers, Header{Key: headers[0], Value: []byte(headers[1])})
	}
	return r
}

func change(op, before, after, source string) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"db":"sales",%s},"op":%q,"ts_ms":1}`, before, after, source, op)
}

func TestWhatEachFormatFinds(t *testing.T) {
	const (
		pg      = `"schema":"public","lsn":700`
		mongo   = `"collection":"orders","ts_ms":1772442000000,"ord":3`
		canal   = `{"database":"sales","table":"orders","es":1772442000000,"pkNames":["id"],"isDdl":false,`
		maxwell = `{"database":"sales","table":"orders","ts":1772442000,`
		cloud   = `{"specversion":"1.0","id":"e1","source":"/shop","subject":"o1","time":"2026-03-02T09:00:00Z"`
	)
	binary := []string{"ce_specversion", "1.0", "ce_id", "e1", "ce_source", "/shop", "ce_subject", "o1", "ce_time", "2026-03-02T09:00:00Z"}
	debezium, byShop := Schema{Format: "debezium"}, Schema{Format: "debezium", TenantField: "after.shop,before.shop"}
	for _, c := range []struct {
		name   string
		schema Schema
		r      Record
		// want is the tenant, order and version, or a reason code.
		want string
	}{
		{"no key", debezium, record("", change("c", "null", `{"id":4}`, pg)), "sales 4 700"},
		{"a key of another name", debezium, record(`{"no":"A/4"}`, change("d", `{"no":"A/4"}`, "null", pg)), "sales A/4 700"},
		{"a composite key", debezium, record(`{"shop":"a/b","id":4}`, change("c", "null", `{"id":4}`, pg)), "sales a%2Fb/4 700"},
		{"a key that only places the record", debezium, record(`{"shop":9}`, change("c", "null", `{"id":4}`, pg)), "sales 4 700"},
		{"with schemas", debezium, record(`{"schema":{},"payload":{"no":4}}`, `{"schema":{},"payload":`+change("r", "null", `{"no":4}`, pg)+`}`), "sales 4 700"},
		{"a schema for each tenant", debezium, record("", change("c", "null", `{"id":4}`, `"schema":"north","lsn":700`)), "sales/north 4 700"},
		{"an incremental snapshot", debezium, record("", change("r", "null", `{"id":4}`, `"snapshot":"incremental","lsn":null,"sequence":"[\"600\",\"650\"]"`)), "sales 4 650"},
		{"a tenant in a whole delete", byShop, record(`{"id":4}`, change("d", `{"id":4,"shop":9}`, "null", pg)), "9 4 700"},
		{"a tenant that a delete has as zero", byShop, record(`{"id":4}`, change("d", `{"id":4,"shop":0}`, "null", pg)), "tenant_missing"},
		{"a tenant of zero in the key", byShop, record(`{"shop":0,"id":4}`, change("d", `{"id":4,"shop":0}`, "null", pg)), "0 0/4 700"},
		{"an id that a delete has as zero", debezium, record(`{"no":7}`, change("d", `{"id":0,"no":7}`, "null", pg)), "order_id_missing"},
		{"an id that a delete has as null", debezium, record(`{"no":7}`, change("d", `{"id":null,"no":7}`, "null", pg)), "order_id_missing"},
		{"a second table", debezium, record(`{"id":4}`, change("d", `{"id":4}`, "null", pg+`,"table":"customers"`)), "sales customers/4 700"},
		{"a tombstone", debezium, record(`{"id":4}`, ""), "tombstone"},
		{"a truncation", debezium, record("", change("t", "null", "null", pg)), "table_truncated"},
		{"another connector", debezium, record("", change("c", "null", `{"id":4}`, `"ts_ms":5`)), "version_missing"},
		{"no envelope", debezium, record("", `{"id":4}`), "format_mismatch"},
		{"no JSON", debezium, record("", "\x01"), "invalid_json"},
		{"MySQL", debezium, record("", change("u", "null", `{"id":4}`, `"file":"db.1-bin.000012","pos":345,"row":1`)), "sales 4 12000000000345"},
		{"a document", debezium, record("", change("c", "null", `"{\"_id\": {\"$oid\": \"ab\"}}"`, mongo)), "sales ab 1772442000000000000000003"},
		{"its delete", debezium, record(`{"id":"{\"$oid\": \"ab\"}"}`, change("d", "null", "null", mongo)), "sales ab 1772442000000000000000003"},
		{"its text id", debezium, record(`{"id":"\"ab\""}`, change("d", "null", "null", mongo)), "sales ab 1772442000000000000000003"},

		{"Canal", Schema{Format: "canal"}, record("", canal+`"type":"DELETE","data":[{"id":"4"}]}`), "sales 4 1772442000000"},
		{"two rows", Schema{Format: "canal"}, record("", canal+`"type":"DELETE","data":[{"id":"4"},{"id":"5"}]}`), "several_rows"},
		{"a statement", Schema{Format: "canal"}, record("", canal+`"type":"ALTER","data":null}`), "tombstone"},
		{"a new key", Schema{Format: "canal"}, record("", canal+`"type":"UPDATE","data":[{"id":"4"}],"old":[{"id":"3"}]}`), "key_changed"},
		{"Maxwell", Schema{Format: "maxwell"}, record(`{"pk.no":4}`, maxwell+`"type":"insert","position":"log.000002:80","data":{"no":4}}`), "sales 4 2000000000080"},
		{"another table", Schema{Format: "maxwell"}, record("", strings.Replace(maxwell, "orders", "carts", 1)+`"type":"insert","data":{"id":4}}`), "sales carts/4 1772442000"},
		{"a bootstrap's start", Schema{Format: "maxwell"}, record("", maxwell+`"type":"bootstrap-start","data":{}}`), "tombstone"},
		{"DynamoDB", Schema{Format: "dynamodb"}, record("", `{"eventID":"x","dynamodb":{"Keys":{"sk":{"N":"4"},"pk":{"S":"a"}},"SequenceNumber":"000000000000000000123"}}`), " a/4 123"},
		{"through Kinesis", Schema{Format: "dynamodb"}, record("", `{"dynamodb":{"Keys":{"pk":{"S":"a"}},"ApproximateCreationDateTime":1772442000123}}`), " a 1772442000123"},

		{"structured", Schema{Format: "cloudevents"}, record("", cloud+`}`), "/shop o1 2026-03-02T09:00:00.000000000Z"},
		{"a sequence", Schema{Format: "cloudevents", TenantField: None}, record("", cloud+`,"sequence":"002"}`), " o1 2"},
		{"binary data has no attributes", Schema{Format: "cloudevents"}, record("", `{"sequence":9,"subject":"x"}`, binary...), "/shop o1 2026-03-02T09:00:00.000000000Z"},
		{"no data is no tombstone", Schema{Format: "cloudevents"}, record("", "", binary...), "/shop o1 2026-03-02T09:00:00.000000000Z"},
		{"the router", Schema{Format: "debezium-outbox"}, record(`"o1"`, "\x01", "id", "e1"), " o1 "},
		{"no id", Schema{Format: "debezium-outbox"}, record("o1", "{}"), "format_mismatch"},
	} {
		e, got := parse(t, c.schema, c.r)
		if got == "" {
			got = fmt.Sprintf("%s %s %s", e.Tenant, e.Order, e.Version)
		}
		if got != c.want {
			t.Errorf("%s, %s: got %q, want %q", c.schema.Format, c.name, got, c.want)
		}
	}
}

// verdicts runs one order's values through the parser, the headers of NAME.by-order and the state machine.
func verdicts(t *testing.T, schema Schema, values ...string) string {
	t.Helper()
	var row []byte
	var said []string
	var lastRank string
	spilled := map[uint64]uint32{}
	for offset, value := range values {
		parsed, reason := parse(t, schema, record("", value))
		var e Event
		var state order.State
		if reason != "" || !e.Read(&Record{Key: parsed.Order, Value: parsed.Payload, Headers: parsed.AppendJoinedHeaders(nil, nil)}) || state.Decode(row) != nil {
			t.Fatalf("%s: %s", value, reason)
		}
		step := order.Event{Version: e.Version, Fingerprint: e.Fingerprint(), Digest: e.Digest(), Marks: e.Marks, Source: order.Source{Offset: int64(offset)}}
		if digest, ok := spilled[step.Fingerprint]; ok {
			step.Rival, step.RivalDigest = step.Fingerprint, digest
		}
		verdict := schema.Rules().Step(&state, step, 0)
		if spill, ok := state.Spill(); ok {
			spilled[spill.Fingerprint] = spill.Digest
		}
		rank := order.Increasing.RankIn(state.Era, state.Version)
		if rank < lastRank {
			t.Errorf("a sink would refuse %s", value)
		}
		row, lastRank, said = state.Append(nil), rank, append(said, string(verdict))
	}
	return strings.Join(said, " ")
}

func TestReplaysAndSnapshots(t *testing.T) {
	row := func(op, state, source string) string {
		return change(op, "null", fmt.Sprintf(`{"id":1,"state":%q}`, state), source)
	}
	resent := func(value string) string { return strings.Replace(value, `"ts_ms":1}`, `"ts_ms":2}`, 1) }
	read, a, b := row("r", "new", `"lsn":500`), row("u", "a", `"lsn":600`), row("u", "b", `"lsn":600`)
	inFlight := row("u", "c", `"lsn":450,"sequence":"[\"520\",\"450\"]"`)
	unplaced := row("r", "a", `"snapshot":"incremental","file":"","pos":0`)
	canal := func(batch int, from, to string) string {
		return fmt.Sprintf(`{"id":%d,"ts":%[1]d,"database":"d","es":5000,"type":"UPDATE","data":[{"id":"1","s":%q}],"old":[{"s":%q}]}`, batch, to, from)
	}
	maxwell := func(kind string, ts int, more string) string {
		return fmt.Sprintf(`{"database":"d","type":%q,"ts":%d,%s"data":{"id":1}}`, kind, ts, more)
	}
	for _, c := range []struct {
		name, format string
		values       []string
		want         string
	}{
		{"changes at one position, and their replay", "debezium", []string{read, a, b, resent(a), resent(b)}, "release release release duplicate duplicate"},
		{"a snapshot that starts over", "debezium", []string{read, resent(read), row("r", "newer", `"lsn":550`)}, "release duplicate release"},
		{"an unknown older change", "debezium", []string{a, row("u", "old", `"lsn":550`), read, inFlight}, "release version_stale version_stale version_stale"},
		{"a change that a snapshot did not see", "debezium", []string{read, inFlight, a, resent(inFlight), resent(read)}, "release release release duplicate duplicate"},
		{"a snapshot with no position", "debezium", []string{a, unplaced, row("u", "d", `"lsn":700`), resent(a), resent(unplaced)}, "release release release duplicate release"},
		{"a repeat in Canal", "canal", []string{canal(1, "a", "b"), canal(2, "a", "b"), canal(3, "b", "a")}, "release duplicate release"},
		{"a repeat or a change back", "canal", []string{canal(1, "a", "b"), canal(2, "b", "a"), canal(3, "a", "b")}, "release release duplicate_unproven"},
		{"rows of a transaction", "maxwell", []string{
			maxwell("update", 9, `"xid":4,"xoffset":0,`), maxwell("update", 9, `"xid":4,"commit":true,`), maxwell("update", 9, `"xid":4,"xoffset":0,`),
		}, "release release duplicate"},
		{"a bootstrap among positions", "maxwell", []string{
			maxwell("update", 9, `"position":"b.1:4",`), maxwell("bootstrap-insert", 10, ""), maxwell("delete", 11, `"position":"b.1:90",`),
		}, "release release release"},
	} {
		if got := verdicts(t, Schema{Format: c.format}, c.values...); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
	lines := []string{row("c", "x", `"lsn":600`), strings.Replace(row("c", "x", `"lsn":450,"sequence":"[\"620\",\"450\"]"`), `"id":1`, `"id":2`, 1)}
	if got := verdicts(t, Schema{Format: "debezium", OrderField: "after.state"}, lines...); got != "release release" {
		t.Errorf("two rows of an order, the older committed later, give %s", got)
	}
	var long []string
	for lsn := range 3 * order.Remembered {
		long = append(long, row("u", "a", fmt.Sprintf(`"lsn":%d`, 1000+lsn)))
	}
	if got := verdicts(t, Schema{Format: "debezium"}, append(long, long...)...); strings.Count(got, "duplicate") != len(long) {
		t.Errorf("a long replay gives %s", got)
	}
}

func TestAFormatIsPartOfWhatStateMeans(t *testing.T) {
	if err := (Schema{Format: "canal"}).WithDefaults().Follows(Schema{Format: "maxwell"}.WithDefaults()); err == nil || !strings.Contains(err.Error(), "--format") {
		t.Errorf("another format gives %v", err)
	}
	if _, err := (Schema{Format: "Debezium"}).Parser(); err == nil || !strings.Contains(err.Error(), "debezium-outbox") {
		t.Errorf("an unknown format gives %v", err)
	}
}

func BenchmarkParseDebezium(b *testing.B) {
	parser, _ := Schema{Format: "debezium"}.Parser()
	r := record(`{"id":4711}`, change("u", "null", `{"id":4711,"shop_id":7,"status":"paid","cents":4200,"note":"leave it at the door"}`,
		`"version":"3.7.1.Final","connector":"postgresql","name":"shop","ts_ms":1772442000000,"snapshot":"false",`+
			`"sequence":"[\"24023128\",\"24023256\"]","schema":"public","table":"orders","txId":751,"lsn":24023256,"xmin":null`))
	b.ReportAllocs()
	var e Event
	for b.Loop() {
		if refusal := parser.Parse(&r, &e); refusal != nil {
			b.Fatal(refusal)
		}
	}
}
