package payloads

import (
	"bytes"
	"encoding/json"
	"math/big"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func compiled(t testing.TB, kind sr.SchemaType, text string) codec {
	t.Helper()
	return must(Definition{Type: kind, Text: text}.compile("the schema"))(t).bare
}

func TestAvroAsJSONAndBack(t *testing.T) {
	at := time.Date(2026, 3, 4, 5, 6, 7, 890_000_000, time.UTC)
	for _, c := range []struct {
		schema string
		value  any
		want   string
	}{
		{`"long"`, int64(-9007199254740993), `-9007199254740993`},
		{`"string"`, "a\"\\\n\x01é", `"a\"\\\n\u0001é"`},
		{`"float"`, float32(0.1), `0.1`},
		{`"double"`, 1e300, `1e+300`},
		{`"bytes"`, []byte{0, 255}, `"AP8="`},
		{`["null","int","string"]`, "7", `"7"`},
		{`["null","int","string"]`, int32(7), `7`},
		{`["string","null"]`, nil, `null`},
		{`{"type":"enum","name":"E","symbols":["A","B"]}`, "B", `"B"`},
		{`{"type":"map","values":{"type":"array","items":"boolean"}}`, map[string]any{"k": []any{true, false}}, `{"k":[true,false]}`},
		{`{"type":"int","logicalType":"date"}`, at, `"2026-03-04"`},
		{`{"type":"int","logicalType":"time-millis"}`, 3723500 * time.Millisecond, `"01:02:03.5"`},
		{`["null",{"type":"long","logicalType":"timestamp-millis"}]`, at, `"2026-03-04T05:06:07.89Z"`},
		{`{"type":"long","logicalType":"timestamp-micros"}`, int64(-1), `"1969-12-31T23:59:59.999999Z"`},
		{`{"type":"long","logicalType":"local-timestamp-nanos"}`, at, `"2026-03-04T05:06:07.89"`},
		{`{"type":"long","logicalType":"made-up"}`, int64(3), `3`},
		{`{"type":"bytes","logicalType":"decimal","precision":30,"scale":2}`, big.NewRat(-5, 100), `-0.05`},
		{`{"type":"fixed","name":"D","size":12,"logicalType":"decimal","precision":25,"scale":3}`, json.Number("12345678901234567890.12"), `12345678901234567890.120`},
		{`{"type":"bytes","logicalType":"big-decimal"}`, big.NewRat(5, 4), `1.25`},
		{`{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}`, [16]byte{15: 1}, `"00000000-0000-0000-0000-000000000001"`},
		{
			`{"type":"record","name":"a.List","fields":[{"name":"next","type":["null","List"]}]}`,
			map[string]any{"next": map[string]any{"next": nil}}, `{"next":{"next":null}}`,
		},
	} {
		body := must(avro.MustParse(c.schema).Encode(c.value))(t)
		codec := compiled(t, sr.TypeAvro, c.schema)
		if got, err := codec.appendJSON(nil, body); string(got) != c.want || err != nil {
			t.Errorf("%s: got %s, %v; want %s", c.schema, got, err, c.want)
		}
		if back, err := codec.encode([]byte(c.want)); !bytes.Equal(back, body) || err != nil {
			t.Errorf("%s: %s is encoded as %x, %v; want %x", c.schema, c.want, back, err, body)
		}
	}
}

const mixedAvro = `{"type":"record","name":"R","fields":[{"name":"id","type":"string"},{"name":"n","type":["null","long"]},
	{"name":"lines","type":{"type":"array","items":{"type":"record","name":"L","fields":[{"name":"raw","type":"bytes"},
		{"name":"kind","type":{"type":"enum","name":"K","symbols":["A","B"]}},{"name":"two","type":{"type":"fixed","name":"F","size":2}}]}}},
	{"name":"tags","type":{"type":"map","values":["string","boolean"]}},{"name":"last","type":["null","L"]},{"name":"end","type":"long"}]}`

func damaged(random *rand.Rand, body []byte) []byte {
	body = bytes.Clone(body)
	for range random.IntN(3) {
		body[random.IntN(len(body))] = byte(random.IntN(1 << (1 + random.IntN(8))))
	}
	if random.IntN(10) == 0 {
		return body[:random.IntN(len(body))]
	}
	return body
}

// samePicks requires that picking gives the members that the whole document has.
func samePicks(t *testing.T, c codec, body, whole []byte, names ...string) {
	t.Helper()
	want := &Path{Slot: -1}
	for i, name := range names {
		want.Add([]string{name}, i)
	}
	var members map[string]json.RawMessage
	var p Picker
	if err := json.Unmarshal(whole, &members); err != nil {
		t.Fatalf("%x gives %s: %v", body, whole, err)
	}
	if err := c.pick(&p, want, body); err != nil || len(p.found) != len(names) {
		t.Fatalf("%x: picked %d values, %v", body, len(p.found), err)
	}
	for _, found := range p.found {
		if !bytes.Equal(found.JSON, members[found.At.Name]) {
			t.Fatalf("%x: picked %s as %s from %s", body, found.At.Name, found.JSON, whole)
		}
	}
}

func TestAvroAgreesWithTheLibraryOnDamagedRecords(t *testing.T) {
	library, codec := avro.MustParse(mixedAvro), compiled(t, sr.TypeAvro, mixedAvro)
	line := map[string]any{"raw": []byte("xyz"), "kind": "B", "two": []byte("ab")}
	sound := must(library.Encode(map[string]any{
		"id": "o-1", "n": int64(1 << 40), "lines": []any{line, line}, "tags": map[string]any{"k": "v"}, "last": line, "end": int64(-3),
	}))(t)
	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	const rounds = 10_000
	for range rounds {
		body := damaged(random, sound)
		var value any
		rest, theirs := library.Decode(body, &value)
		text, own := codec.appendJSON(nil, body)
		picked := codec.pick(new(Picker), &Path{Slot: -1}, body)
		if valid := theirs == nil && len(rest) == 0; valid != (own == nil) || valid != (picked == nil) {
			t.Fatalf("%x: the errors are %v and %v, but the library's is %v with %d bytes left", body, own, picked, theirs, len(rest))
		}
		if own != nil || !utf8.Valid(text) {
			continue
		}
		accepted++
		if want := must(json.Marshal(value))(t); !reflect.DeepEqual(must(decodeJSON(text))(t), must(decodeJSON(want))(t)) {
			t.Fatalf("%x: got %s, but the library %s", body, text, want)
		}
		samePicks(t, codec, body, text, "n", "last", "end")
	}
	if accepted < rounds/10 || accepted > rounds*9/10 {
		t.Fatalf("%d of %d were valid, so one side is hardly tested", accepted, rounds)
	}
}

func TestAvroThatAsksForEndlessWorkIsRefused(t *testing.T) {
	for schema, body := range map[string][]byte{
		`{"type":"array","items":"null"}`:                                          {0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 0},
		`{"type":"record","name":"L","fields":[{"name":"l","type":["null","L"]}]}`: append(bytes.Repeat([]byte{2}, 100_000), 0),
	} {
		codec := compiled(t, sr.TypeAvro, schema)
		if _, err := codec.appendJSON(nil, body); err == nil || codec.pick(new(Picker), &Path{Slot: -1}, body) == nil {
			t.Errorf("%s is accepted", schema)
		}
	}
}

func TestJSONThatDoesNotFitIsNotEncodedAsAvro(t *testing.T) {
	codec := compiled(t, sr.TypeAvro, `{"type":"record","name":"R","fields":[{"name":"n","type":"int"}]}`)
	for text, want := range map[string]string{
		`{"n":1,"m":2}`: `no field "m"`, `{}`: `needs the field "n"`, `{"n":"1"}`: "not of type int", `{"n":1.5}`: "not of type int", `{"n":3000000000}`: "overflow",
	} {
		if _, err := codec.encode([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

// BenchmarkAvro is why records are not decoded by the library.
func BenchmarkAvro(b *testing.B) {
	const schema = `{"type":"record","name":"R","fields":[{"name":"tenant_id","type":"string"},{"name":"order_id","type":"string"},
		{"name":"version","type":"long"},{"name":"type","type":"string"},{"name":"note","type":["null","string"]}]}`
	library, codec := avro.MustParse(schema), compiled(b, sr.TypeAvro, schema)
	body := must(codec.encode([]byte(`{"tenant_id":"acme","order_id":"o-123456","version":3,"type":"paid","note":"leave it at the door"}`)))(b)
	b.Run("pick", func(b *testing.B) {
		var p Picker
		want, doc := &Path{Slot: -1}, Document{Body: body, codec: codec}
		for i, name := range []string{"tenant_id", "order_id", "version"} {
			want.Add([]string{name}, i)
		}
		for b.Loop() {
			_, _ = p.Pick(&doc, want)
		}
	})
	b.Run("library", func(b *testing.B) {
		for b.Loop() {
			var value any
			_, _ = library.Decode(body, &value, avro.AliasInput())
		}
	})
}
