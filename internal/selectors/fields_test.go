package selectors

import (
	"strings"
	"testing"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/test/schematest"
)

// selected returns a field's text, or the reason of a refusal after "!".
func selected(t testing.TB, decoder *payloads.Decoder, f Field, r formats.Record) string {
	t.Helper()
	f.Name = "id"
	x, err := NewExtractor(f)
	if err != nil {
		t.Fatal(err)
	}
	var out [1][]byte
	if refusal := x.Using(decoder).Extract(&r, out[:]); refusal != nil {
		return "!" + refusal.Reason
	}
	return string(out[0])
}

func decoderOf(t testing.TB, registry *schematest.Registry) *payloads.Decoder {
	decoder, err := payloads.Open(conn.Config{Registry: registry.Flags()})
	if err != nil {
		t.Fatal(err)
	}
	return decoder
}

func TestSelectors(t *testing.T) {
	r := formats.Record{
		Key: []byte(`{"payload":{"id":7},"mongo":"{\"$oid\":\"ab\"}"}`),
		Value: []byte(`{"store":"a/b%","n":12,"a+b":"plus","@at":{"x.y":1},"none":null,"yes":true,"broken":"{\"id\":1","number":"12",` +
			`"outbox":" {\"id\":\"o\\\"1\",\"deeper\":\"[{\\\"v\\\":3}]\"} "}`),
		Headers: []formats.Header{
			{Key: "text", Value: []byte("1234")}, {Key: "long", Value: []byte{0, 0, 0, 0, 0, 0, 1, 2}},
			{Key: "minus", Value: []byte{255, 254}}, {Key: "odd", Value: []byte{0, 0, 1}},
		},
	}
	for _, c := range []struct {
		field Field
		want  string
	}{
		{Field{Selector: "@all:store+n"}, "a%2Fb%25/12"},
		{Field{Selector: `@all:a\+b+@key.payload.id+@header:text`}, "plus/7/1234"},
		{Field{Selector: "@all:store+none"}, "!id_missing"},
		{Field{Selector: "@all:store+none,n"}, "12"},
		{Field{Selector: "@all:store+yes,n"}, "!id_invalid"},
		{Field{Selector: "a+b"}, "plus"},
		{Field{Selector: Path("@at", "x.y")}, "1"},
		{Field{Selector: "@key.mongo.$oid"}, "ab"},
		{Field{Selector: "@key"}, string(r.Key)},
		{Field{Selector: "outbox.id"}, `o"1`},
		{Field{Selector: "outbox.deeper.0.v"}, "3"},
		{Field{Selector: "broken.id"}, "!id_missing"},
		{Field{Selector: "number.0"}, "!id_missing"},
		{Field{Selector: "@header:long", Integer: true}, "258"},
		{Field{Selector: "@header:text", Integer: true}, "1234"},
		{Field{Selector: "@header:long"}, "\x00\x00\x00\x00\x00\x00\x01\x02"},
		{Field{Selector: "@header-int:text"}, "825373492"},
		{Field{Selector: "@header-int:minus"}, "-2"},
		{Field{Selector: "@header-int:odd"}, "!id_invalid"},
		{Field{Selector: "@header-int:absent,n"}, "12"},
		{Field{Selector: "none,yes", Raw: true}, "true"},
		{Field{Selector: "none,absent", Raw: true, Optional: true}, "null"},
		{Field{Selector: "absent", Raw: true, Optional: true}, ""},
		{Field{Selector: "@key.payload", Raw: true}, `{"id":7}`},
		{Field{Selector: "@header:text", Raw: true}, `"1234"`},
	} {
		if got := selected(t, nil, c.field, r); got != c.want {
			t.Errorf("%+v: got %q, want %q", c.field, got, c.want)
		}
	}
	for _, selector := range []string{"@all:a", "@all:a+", "@all:a+@all:b+c", "@key.", "@header-int:", "@keys"} {
		if _, err := NewExtractor(Field{Selector: selector}); err == nil {
			t.Errorf("%q is accepted", selector)
		}
	}
	if got := selected(t, nil, Field{Selector: "a", Raw: true, Optional: true}, formats.Record{Value: []byte("x")}); got != "!invalid_json" {
		t.Errorf("a raw field of what is not JSON gives %q", got)
	}
}

func TestSelectorsReachIntoAvroAndProtobufAsIntoJSON(t *testing.T) {
	registry := schematest.Start(t)
	decoder := decoderOf(t, registry)
	const text = `{"after":{"id":9007199254740993,"name":"é\""},"lines":[{"id":1,"name":"x"}],"tags":{"k":"v"},"outbox":"{\"id\":5}"}`
	for kind, value := range map[string][]byte{
		"JSON": registry.JSONSchema("row")(text),
		"Avro": registry.Avro(`{"type":"record","name":"R","fields":[{"name":"before","default":null,"type":["null",{"type":"record","name":"Row",
			"fields":[{"name":"id","type":"long"},{"name":"name","type":"string"}]}]},{"name":"lines","type":{"type":"array","items":"Row"}},
			{"name":"tags","type":{"type":"map","values":"string"}},{"name":"outbox","type":"bytes"},{"name":"after","type":["null","Row"]}]}`)(text),
		"Protobuf": registry.Protobuf(`syntax = "proto3"; message R { Row before = 1; Row after = 2; repeated Row lines = 3;
			map<string, string> tags = 4; string outbox = 5; } message Row { int64 id = 1; string name = 2; }`)(text),
	} {
		for selector, want := range map[string]string{
			"before.id,after.id": "9007199254740993", "@all:after.name+tags.k": `é"/v`, "lines.0.name": "x", "outbox.id": "5",
			"lines.1.name": "!id_missing", "after": "!id_invalid",
		} {
			if got := selected(t, decoder, Field{Selector: selector}, formats.Record{Value: value}); got != want {
				t.Errorf("%s, %s: got %q, want %q", kind, selector, got, want)
			}
		}
	}
	renamed := registry.Avro(`{"type":"record","name":"R","fields":[{"name":"number","aliases":["order_id"],"type":"int"}]}`)(`{"number":4}`)
	if got := selected(t, decoder, Field{Selector: "@all:order_id+number"}, formats.Record{Value: renamed}); got != "4/4" {
		t.Errorf("a field and its alias give %q", got)
	}
}

func TestAFramedKeyGivesOneIDUnderEverySchema(t *testing.T) {
	registry := schematest.Start(t)
	decoder := decoderOf(t, registry)
	const record = `{"id":7,"shop":"s"}`
	for want, keys := range map[string][][]byte{
		"o-1": {[]byte("o-1"), registry.Avro(`"string"`)(`"o-1"`), registry.Avro(`["null","string"]`)(`"o-1"`), registry.JSONSchema("a")(`"o-1"`)},
		record: {
			registry.Avro(`{"type":"record","name":"K","fields":[{"name":"id","type":"int"},{"name":"shop","type":"string"}]}`)(record),
			registry.Avro(`{"type":"record","name":"K","fields":[{"name":"shop","type":"string"},{"name":"zone","type":"string","default":"eu"},
				{"name":"n","type":["null","int"],"default":null},{"name":"id","type":"long"}]}`)(record),
			registry.Protobuf(`syntax = "proto3"; message K { string shop = 1; int32 id = 2; int32 added = 3; }`)(record),
			registry.JSONSchema("b")(`{ "shop": "s", "id": 7, "n": null }`),
		},
	} {
		for _, key := range keys {
			if got := selected(t, decoder, Field{Selector: "@key"}, formats.Record{Key: key}); got != want {
				t.Errorf("%q: got %q, want %q", key, got, want)
			}
			if got := selected(t, decoder, Field{Selector: "@key.id"}, formats.Record{Key: key}); want == record && got != "7" {
				t.Errorf("%q: its id is %q", key, got)
			}
		}
	}
}

func TestWhatASelectorDoesWithoutTheSchema(t *testing.T) {
	registry := schematest.Start(t)
	framed := registry.Avro(`"string"`)(`"o-1"`)
	small, large := []byte{0, 0, 0, 0, 0, 0, 0, 42}, []byte{0, 0, 0, 0, 2, 0, 0, 0}
	for _, c := range []struct {
		selector string
		record   formats.Record
		want     string
	}{
		{"order_id", formats.Record{Value: framed}, "!schema_registry_missing"},
		{"order_id,@key", formats.Record{Key: []byte("k"), Value: framed}, "k"},
		{"@key", formats.Record{Key: framed}, "!schema_registry_missing"},
		{"@key.id", formats.Record{Key: registry.JSONSchema("k")(`{"id":1}`)}, "1"},
		{"@key", formats.Record{Key: small}, string(small)},
		{"@key,@key-bytes", formats.Record{Key: large}, string(large)},
		{"@key-int", formats.Record{Key: large}, "33554432"},
	} {
		if got := selected(t, nil, Field{Selector: c.selector}, c.record); got != c.want {
			t.Errorf("%s: got %q, want %q", c.selector, got, c.want)
		}
	}
	// The next place could name another order, and an optional field may be there after all.
	registry.Down.Store(true)
	for _, f := range []Field{{Selector: "order_id,@key"}, {Selector: "event_id", Optional: true}} {
		if got := selected(t, decoderOf(t, registry), f, formats.Record{Key: []byte("k"), Value: framed}); got != "!"+ReasonUnavailable {
			t.Errorf("%+v: got %q while the registry is down", f, got)
		}
	}
}

func BenchmarkExtract(b *testing.B) {
	registry := schematest.Start(b)
	text := `{"tenant_id":"acme","order_id":"o-123456","version":3,"type":"` + strings.Repeat("x", 100) + `","cents":4200}`
	x, _ := NewExtractor(Field{Selector: "order_id"}, Field{Selector: "tenant_id"}, Field{Selector: "version"}, Field{Selector: "event_id", Optional: true})
	using := x.Using(decoderOf(b, registry))
	for _, c := range []struct {
		name  string
		x     *Extractor
		value []byte
	}{{"json", x, []byte(text)}, {"avro", using, registry.Avro(schematest.AvroV1)(text)}, {"protobuf", using, registry.Protobuf(schematest.Protobuf)(text)}} {
		b.Run(c.name, func(b *testing.B) {
			r, out := formats.Record{Value: c.value}, make([][]byte, 4)
			for b.Loop() {
				if refusal := c.x.Extract(&r, out); refusal != nil {
					b.Fatal(refusal)
				}
			}
		})
	}
}
