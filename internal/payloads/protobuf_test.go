package payloads

import (
	"encoding/base64"
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/orderly/orderly/test/schematest"
)

const mixedProtobuf = `syntax = "proto3";
	enum Kind { NONE = 0; PAID = 1; }
	message R {
		string id = 1; int32 a = 2; sint32 b = 3; uint32 c = 4; sint64 d = 5; uint64 e = 6; sfixed32 f = 7; fixed64 g = 8;
		Kind kind = 9; bytes raw = 10; bool yes = 11; optional int64 maybe = 12; repeated sint32 packed = 13; repeated R children = 14;
		map<int32, string> names = 15; oneof either { string text = 16; R inner = 17; } R one = 300;
	}`

func TestProtobufAgreesWithTheLibraryOnDamagedAndMergedRecords(t *testing.T) {
	codec := compiled(t, sr.TypeProtobuf, mixedProtobuf).(*message)
	var samples [][]byte
	for _, text := range []string{
		`{"id":"o-1","a":-1,"b":-2,"c":4000000000,"d":-9007199254740993,"e":18446744073709551615,"f":-5,"g":6,"kind":"PAID","raw":"AP8=","yes":true}`,
		`{"maybe":0,"packed":[1,-1,300],"children":[{"id":"x"},{}],"names":{"-7":"n"},"text":"t","one":{"a":1,"packed":[2]}}`,
		`{"inner":{"b":2},"one":{"id":"y","packed":[3]},"kind":7}`,
		`{"inner":{"c":3},"names":{"0":""}}`,
	} {
		samples = append(samples, must(codec.encode([]byte(text)))(t))
	}
	random, accepted := rand.New(rand.NewPCG(3, 4)), 0
	const rounds = 4000
	for range rounds {
		var body []byte
		for range 1 + random.IntN(3) {
			body = append(body, samples[random.IntN(len(samples))]...)
		}
		body = damaged(random, body)
		theirs := dynamicpb.NewMessage(codec.descriptor)
		if !libraryReads(body, theirs) {
			_, _ = codec.appendJSON(nil, body) // it may be more lenient, but must not panic
			continue
		}
		accepted++
		text, err := codec.appendJSON(nil, body)
		if err != nil {
			t.Fatalf("%x: %v", body, err)
		}
		own := dynamicpb.NewMessage(codec.descriptor)
		if err := proto.Unmarshal(must(codec.encode(text))(t), own); err != nil || !proto.Equal(own, theirs) {
			t.Fatalf("%x: got %s, but the library %s", body, text, protojson.Format(theirs))
		}
		samePicks(t, codec, body, text, "id", "e", "maybe", "packed", "text", "one")
	}
	if accepted < rounds/10 || accepted > rounds*9/10 {
		t.Fatalf("%d of %d were valid, so one side is hardly tested", accepted, rounds)
	}
}

func libraryReads(body []byte, into proto.Message) bool {
	defer func() { _ = recover() }() // see appendByLibrary
	return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(body, into) == nil
}

func TestAStructThatMakesTheLibraryPanicIsUndecodable(t *testing.T) {
	codec := compiled(t, sr.TypeProtobuf, `syntax = "proto3"; import "google/protobuf/struct.proto"; message M { google.protobuf.Struct s = 1; }`)
	if text, err := codec.appendJSON(nil, []byte{0x0a, 7, 0x0a, 5, 0x0a, 1, 'k', 0x08, 1}); err == nil {
		t.Errorf("got %s", text)
	}
}

func TestProtobufAsJSON(t *testing.T) {
	for _, c := range []struct{ file, in, want string }{
		{
			`syntax = "proto3"; enum E { NEW = 0; } message M { int64 version = 1; E e = 2; optional int32 n = 3; M m = 4; repeated double d = 5; string snake_case = 6; }`,
			`{"snakeCase":"x","d":[0.1,"NaN"]}`, `{"version":0,"e":"NEW","n":null,"m":null,"d":[0.1,"NaN"],"snake_case":"x"}`,
		},
		{
			`syntax = "proto2"; message M { optional int32 n = 1 [default = 5]; optional string s = 2; optional group G = 3 { optional float f = 4; } }`,
			`{"g":{"f":0.1}}`, `{"n":5,"s":null,"g":{"f":0.1}}`,
		},
		{
			`edition = "2023"; message M { int32 a = 1; int32 b = 2 [features.field_presence = IMPLICIT]; }`,
			`{}`, `{"a":null,"b":0}`,
		},
		{
			`syntax = "proto3"; import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto"; import "google/protobuf/struct.proto";
			import "google/protobuf/duration.proto"; import "google/protobuf/any.proto"; message M { google.protobuf.Timestamp at = 1;
			google.protobuf.Int64Value n = 2; google.protobuf.Struct s = 3; google.protobuf.Duration d = 4; google.protobuf.Any any = 5; } message N { string x = 1; }`,
			"", `{"at":"2026-03-04T05:06:07.89Z","n":0,"s":{"a":[1,"b"]},"d":"1.500s","any":{"@type":"type.googleapis.com/N","x":"y"}}`,
		},
		{
			`syntax = "proto3"; import "confluent/meta.proto"; import "confluent/type/decimal.proto"; import "google/type/money.proto"; message M {
			confluent.type.Decimal price = 1 [(confluent.field_meta) = {params: [{key: "scale", value: "2"}]}]; google.type.Money fee = 2; }`,
			"", `{"price":-1.28,"fee":{"currency_code":"EUR","units":3,"nanos":0}}`,
		},
		{
			`syntax = "proto3"; message M { repeated .M.TagsEntry tags = 1; message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; } }`,
			"", `{"tags":{"a":1}}`,
		},
	} {
		if c.in == "" {
			c.in = c.want
		}
		codec := compiled(t, sr.TypeProtobuf, c.file)
		if got, err := codec.appendJSON(nil, must(codec.encode([]byte(c.in)))(t)); string(got) != c.want || err != nil {
			t.Errorf("got %s, %v; want %s", got, err, c.want)
		}
	}
}

func TestAMessageIndexCountsWhatTheSchemaDeclares(t *testing.T) {
	const file = `syntax = "proto3"; message A {} message B { map<string, string> m = 1; message C { string c = 1; } }`
	serialized := must(proto.Marshal(protodesc.ToFileDescriptorProto(schematest.Compile(t, file))))(t)
	for text, index := range map[string][]byte{file: {4, 2, 0}, base64.StdEncoding.EncodeToString(serialized): {4, 2, 2}} {
		s := must(Definition{Type: sr.TypeProtobuf, Text: text}.compile("the schema"))(t)
		codec, rest, err := s.codecAt(append(index, 'x'))
		if err != nil || codec.(*message).descriptor.FullName() != "B.C" || string(rest) != "x" {
			t.Errorf("index %v: got %q, %v", index, rest, err)
		}
		if _, _, err := s.codecAt([]byte{2, 8}); err == nil {
			t.Error("an index beyond the file's messages is accepted")
		}
	}
}
