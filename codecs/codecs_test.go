package codecs

import (
	"bytes"
	"encoding/json"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/selectors"
)

func parse(t testing.TB, schema Schema, r Record) (Event, string) {
	t.Helper()
	parser, err := schema.Parser()
	if err != nil {
		t.Fatal(err)
	}
	var e Event
	if refusal := parser.Parse(&r, &e); refusal != nil {
		return e, refusal.Reason
	}
	return e, ""
}

func TestSelectors(t *testing.T) {
	for _, c := range []struct{ selector, payload, want, reason string }{
		{"a.b", `{"a":{"b":250}}`, "250", ""},
		{"a.b", ` { "a" : { "b" : "250" } } ` + "\r\n", "250", ""},
		{"a.1.id", `{"a":[{"id":1},{"id":2}]}`, "2", ""},
		{`a\.b`, `{"a":{"b":1},"a.b":2}`, "2", ""},
		{"id", `{"\u0069d":"\u00e9\ud83d\ude00"}`, "é😀", ""},
		{"id", `{"id":1,"id":2}`, "2", ""},
		{"a.id, b.id", `{"a":null,"b":{"id":3}}`, "3", ""},
		{"a.id,@key", `{"a":{"id":1},"a":{}}`, "key", ""},
		{"id,@header:h", "\x01binary", "last", ""},
		{"id", "\uFEFF" + `{"id":1}`, "1", ""},
		{"id", `{"other":{"id":1}}`, "", "order_id_missing"},
		{"id", `{"id":""}`, "", "order_id_missing"},
		{"id", `{"id":true}`, "", "order_id_invalid"},
		{"id", `{"id":"\ud800"}`, "", "order_id_invalid"},
		{"id", `{"id":"` + strings.Repeat("x", selectors.MaxField+1) + `"}`, "", "order_id_too_long"},
		{"id", `{"id":1}{"id":`, "", "invalid_json"},
		{"id", `{"id":1,}`, "", "invalid_json"},
		{"id", `{"id":1,"deep":` + strings.Repeat("[", 10_001) + strings.Repeat("]", 10_001) + `}`, "", "invalid_json"},
	} {
		headers := []Header{{Key: "h", Value: []byte("first")}, {Key: "h", Value: []byte("last")}}
		e, reason := parse(t, Schema{OrderField: c.selector, TenantField: None, Versions: "arrival"}, Record{Key: []byte("key"), Value: []byte(c.payload), Headers: headers})
		if string(e.Order) != c.want || reason != c.reason {
			t.Errorf("%s in %.60q: %q, %q; want %q, %q", c.selector, c.payload, e.Order, reason, c.want, c.reason)
		}
	}
	for _, selector := range []string{"a..b", "a,", "@head:x", "@header:", "."} {
		if _, err := (Schema{OrderField: selector}).Parser(); err == nil || !strings.Contains(err.Error(), "--order-field") {
			t.Errorf("selector %q: %v", selector, err)
		}
	}
}

// Nesting is refused at its limit, so the rest of a hostile payload costs neither time nor memory.
func TestDeepNestingIsRefusedInBoundedMemory(t *testing.T) {
	record := Record{Value: append([]byte(`{"a":`), bytes.Repeat([]byte("["), 32<<20)...)}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, reason := parse(t, Schema{}, record)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; reason != "invalid_json" || used > 16<<20 {
		t.Errorf("%q after allocating %d bytes", reason, used)
	}
}

func TestSchemaMayOnlyGainPlaces(t *testing.T) {
	was := Schema{}.WithDefaults()
	for schema, ok := range map[*Schema]bool{
		{}: true, {OrderField: "order_id,before.order_id"}: true, {Tombstones: "skip"}: true,
		{OrderField: "id,order_id"}: false, {OrderField: "order_id2"}: false, {Versions: "arrival"}: false, {FirstVersion: "0"}: false,
	} {
		if err := schema.WithDefaults().Follows(was); (err == nil) != ok {
			t.Errorf("%+v: %v", schema, err)
		}
	}
}

func TestIdempotencyKeys(t *testing.T) {
	b := func(s string) []byte { return []byte(s) }
	base := Event{Tenant: b("a"), Order: b("bc"), Version: b("1"), Payload: b("x"), Origin: b("t/0/1@1")}
	key := func(numbered bool, change func(*Event)) string {
		e := base
		change(&e)
		return e.IdempotencyKey("orders", numbered)
	}
	same := func(*Event) {}
	for name, c := range map[string]struct {
		numbered, equal bool
		change          func(*Event)
	}{
		"another route":        {false, true, func(e *Event) { e.Origin, e.Tie = b("u/3/9@2"), 5 }},
		"a tie":                {false, false, func(e *Event) { e.Payload = b("y") }},
		"a moved boundary":     {false, false, func(e *Event) { e.Tenant, e.Order = b("ab"), b("c") }},
		"an id like the bytes": {false, false, func(e *Event) { e.ID = b("x") }},
		"another count":        {true, true, func(e *Event) { e.Version = b("2") }},
		"the same bytes again": {true, false, func(e *Event) { e.Origin = b("t/0/2@1") }},
	} {
		if (key(c.numbered, same) == key(c.numbered, c.change)) != c.equal {
			t.Errorf("%s: equal keys is not %v", name, c.equal)
		}
	}
}

func FuzzExtractAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{`{"a":{"id":"x\n"},"b":[1,2e3]}`, `{"a":{"id":12.0}}`, `{"a":1} x`, `{"a":{"id":"x"`, `[]`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		e, reason := parse(t, Schema{OrderField: "a.id", TenantField: None, EventIDField: None, Versions: "arrival"}, Record{Value: payload})
		document := Unframe(payload)
		if readable := reason != "invalid_json" && reason != "empty_value" && reason != reasons.Tombstone; readable != json.Valid(document) {
			t.Fatalf("%q got %q", payload, reason)
		}
		var outer, inner map[string]json.RawMessage
		var want string
		if json.Unmarshal(document, &outer) != nil || json.Unmarshal(outer["a"], &inner) != nil || !utf8.Valid(document) {
			return
		}
		if json.Unmarshal(inner["id"], &want) != nil {
			want = string(inner["id"])
		}
		if (reason == "" || reason == "order_id_missing") && string(e.Order) != want {
			t.Fatalf("%q has id %q, not %q", payload, want, e.Order)
		}
	})
}

func FuzzOrderKey(f *testing.F) {
	f.Add([]byte("a\x00\x01b"), []byte("\x00\x01"))
	f.Add([]byte("\x00orderly/"), []byte(""))
	f.Fuzz(func(t *testing.T, order, tenant []byte) {
		key := AppendOrderKey(nil, order, tenant)
		if o, te, ok := orderkey.Split(key); !ok || !bytes.Equal(o, order) || !bytes.Equal(te, tenant) || bytes.HasPrefix(key, []byte(formats.RuntimePrefix)) {
			t.Fatalf("%q and %q became %q", order, tenant, key)
		}
	})
}

func BenchmarkParse(b *testing.B) {
	parser, _ := Schema{}.Parser()
	r := Record{Value: []byte(`{"event_id":"r3vf8sy9","tenant_id":"t0","order_id":"o-r3vf8sy9","version":1,"sent_us":1767225600000000,"type":"created",` +
		`"data":{"cents":25588,"customer":"c-0xvtktxm","items":[{"sku":"dn92d7b2","qty":3}],"note":"fragile twice wrap door no"}}`)}
	for b.Loop() {
		var e Event
		parser.Parse(&r, &e)
	}
}
