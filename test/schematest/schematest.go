// Package schematest is a schema registry for tests, and writes records as its producers do.
package schematest

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bufbuild/protocompile"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/orderly/orderly/pipeline/conn"
)

// Schemas of an order's event, before and after a change that moves every field.
const (
	AvroV1 = `{"type":"record","name":"Order","namespace":"shop","fields":[{"name":"tenant_id","type":"string"},
		{"name":"order_id","type":"string"},{"name":"version","type":"long"},{"name":"type","type":"string","default":""},
		{"name":"cents","type":"long","default":0}]}`
	AvroV2 = `{"type":"record","name":"Order","namespace":"shop","fields":[{"name":"note","type":["null","string"],"default":null},
		{"name":"cents","type":"long","default":0},{"name":"type","type":"string","default":""},{"name":"version","type":"long"},
		{"name":"order_id","type":"string"},{"name":"tenant_id","type":"string"}]}`
	Protobuf = `syntax = "proto3"; package shop;
		message Order { string tenant_id = 1; string order_id = 2; int64 version = 3; string type = 4; int64 cents = 5; }`
)

// Registry is a registry on loopback that ends with the test.
type Registry struct {
	Fake *srfake.Registry
	URL  string
	// Down makes it answer 503. Requests counts all requests, and Refused those.
	Down              atomic.Bool
	Requests, Refused atomic.Int64

	t        testing.TB
	subjects atomic.Int64
}

// Start starts a registry.
func Start(t testing.TB) *Registry {
	r := &Registry{Fake: srfake.NewRegistry(), t: t}
	server := httptest.NewServer(r)
	t.Cleanup(server.Close)
	r.URL = server.URL
	return r
}

func (r *Registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.Requests.Add(1)
	if r.Down.Load() {
		r.Refused.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	if request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/versions") {
		r.registerWithGUID(w, request)
		return
	}
	r.Fake.Handler().ServeHTTP(w, request)
}

// registerWithGUID adds the GUID to the fake's answer, since a producer needs that to name a schema in a header.
func (r *Registry) registerWithGUID(w http.ResponseWriter, request *http.Request) {
	var schema struct {
		ID   int    `json:"id"`
		GUID string `json:"guid"`
	}
	ask := func(request *http.Request) bool {
		answer := httptest.NewRecorder()
		r.Fake.Handler().ServeHTTP(answer, request)
		if answer.Code != http.StatusOK || json.Unmarshal(answer.Body.Bytes(), &schema) != nil {
			http.Error(w, answer.Body.String(), answer.Code)
			return false
		}
		return true
	}
	if ask(request) && ask(httptest.NewRequestWithContext(request.Context(), http.MethodGet, fmt.Sprint("/schemas/ids/", schema.ID), nil)) {
		_ = json.NewEncoder(w).Encode(schema) // the producer reports a broken answer
	}
}

// Flags returns the settings that name the registry.
func (r *Registry) Flags() conn.Registry { return conn.Registry{URLs: []string{r.URL}} }

// Register adds a schema under a subject of its own, and returns its prefix.
func (r *Registry) Register(schema sr.Schema) []byte {
	id, _, err := r.Fake.RegisterSchema(fmt.Sprint("subject-", r.subjects.Add(1)), schema)
	check(r.t, err)
	return binary.BigEndian.AppendUint32([]byte{0}, uint32(id))
}

// Serializer turns JSON into a record's key or value.
type Serializer func(text string) []byte

// Avro registers a schema.
func (r *Registry) Avro(schema string) Serializer {
	prefix, parsed := r.Register(sr.Schema{Schema: schema}), avro.MustParse(schema)
	return func(text string) []byte {
		var value any
		check(r.t, parsed.DecodeJSON([]byte(text), &value))
		encoded, err := parsed.AppendEncode(bytes.Clone(prefix), value)
		check(r.t, err)
		return encoded
	}
}

// Protobuf registers a file, and writes its first message.
func (r *Registry) Protobuf(file string) Serializer {
	prefix := append(r.Register(sr.Schema{Schema: file, Type: sr.TypeProtobuf}), 0)
	descriptor := Compile(r.t, file).Messages().Get(0)
	return func(text string) []byte {
		message := dynamicpb.NewMessage(descriptor)
		check(r.t, protojson.Unmarshal([]byte(text), message))
		encoded, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(bytes.Clone(prefix), message)
		check(r.t, err)
		return encoded
	}
}

// JSONSchema registers a JSON Schema that has a title and no rule.
func (r *Registry) JSONSchema(title string) Serializer {
	schema, err := json.Marshal(map[string]string{"title": title})
	check(r.t, err)
	prefix := r.Register(sr.Schema{Schema: string(schema), Type: sr.TypeJSON})
	return func(text string) []byte { return append(bytes.Clone(prefix), text...) }
}

// Compile compiles a .proto file that imports only well-known types.
func Compile(t testing.TB, file string) protoreflect.FileDescriptor {
	source := &protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(map[string]string{"test.proto": file})}
	files, err := (&protocompile.Compiler{Resolver: protocompile.WithStandardImports(source)}).Compile(t.Context(), "test.proto")
	check(t, err)
	return files[0]
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
