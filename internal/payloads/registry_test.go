package payloads

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/test/schematest"
)

const event = `{"tenant_id":"acme","order_id":"a","version":1,"type":"paid","cents":42}`

func open(t *testing.T, flags conn.Registry) *Decoder {
	t.Helper()
	return must(Open(conn.Config{Registry: flags}))(t)
}

func wantValue(t *testing.T, d *Decoder, r formats.Record, want string) {
	t.Helper()
	if got, err := d.Value(&r); string(got) != want || err != nil {
		t.Errorf("%q: got %s, %v; want %s", r.Value, got, err, want)
	}
}

// wantFailure takes an empty reason for a transient error.
func wantFailure(t *testing.T, d *Decoder, value []byte, reason, text string) {
	t.Helper()
	_, err := d.Value(&formats.Record{Value: value})
	if got, _ := fault.Reason(err); err == nil || got != reason || !strings.Contains(err.Error(), text) || (reason == "") != (fault.Wait(err) > 0) {
		t.Errorf("%q: got %q, %v; want %q, %q", value, got, err, reason, text)
	}
}

func write(t *testing.T, dir, name, text string) string {
	path := filepath.Join(dir, name)
	must(0, os.MkdirAll(filepath.Dir(path), 0o700))(t)
	must(0, os.WriteFile(path, []byte(text), 0o600))(t)
	return path
}

func TestEachRecordIsReadByItsWritersSchemaWhichIsFetchedOnce(t *testing.T) {
	t.Parallel()
	registry := schematest.Start(t)
	d := open(t, registry.Flags())
	for range 3 {
		wantValue(t, d, formats.Record{Value: []byte(event)}, event)
		wantValue(t, d, formats.Record{Value: registry.Avro(schematest.AvroV1)(event)}, event)
		wantValue(t, d, formats.Record{Value: registry.Protobuf(schematest.Protobuf)(event)}, event)
		wantValue(t, d, formats.Record{Value: registry.JSONSchema("order")(event)}, event)
		wantValue(t, d, formats.Record{Value: registry.Avro(schematest.AvroV2)(event)},
			`{"note":null,"cents":42,"type":"paid","version":1,"order_id":"a","tenant_id":"acme"}`)
	}
	if n := registry.Requests.Load(); n != 4 {
		t.Errorf("%d requests for 4 schemas", n)
	}
	wantValue(t, d, formats.Record{Value: append(registry.Register(sr.Schema{Schema: `"bytes"`}), "abc"...)}, `"YWJj"`)
}

func TestASchemaIDInAHeader(t *testing.T) {
	t.Parallel()
	registry := schematest.Start(t)
	d := open(t, registry.Flags())
	for i, c := range []struct {
		framed []byte
		prefix int
	}{{registry.Avro(schematest.AvroV1)(event), 5}, {registry.Protobuf(schematest.Protobuf)(event), 6}} {
		registered, _ := registry.Fake.GetSchema(fmt.Sprint("subject-", i+1), 1)
		guid := uuid.MustParse(registered.GUID)
		for _, id := range [][]byte{c.framed[:c.prefix], append(append([]byte{1}, guid[:]...), c.framed[5:c.prefix]...)} {
			r := formats.Record{Value: c.framed[c.prefix:], Headers: []formats.Header{{Key: "__value_schema_id", Value: id}}}
			wantValue(t, d, r, event)
			if again := must(d.Encode(&r, []byte(event)))(t); !bytes.Equal(again, r.Value) {
				t.Errorf("encoded as %q, want %q", again, r.Value)
			}
		}
	}
}

func TestReferencesEvenToDeletedSubjects(t *testing.T) {
	t.Parallel()
	registry := schematest.Start(t)
	refer := func(name string, schema sr.Schema) []sr.SchemaReference {
		_, version, err := registry.Fake.RegisterSchema(name, schema)
		return []sr.SchemaReference{{Name: name, Subject: name, Version: must(version, err)(t)}}
	}
	unit := refer("a.Unit", sr.Schema{Schema: `{"type":"enum","name":"a.Unit","symbols":["EUR"]}`})
	money := refer("b.Money", sr.Schema{Schema: `{"type":"record","name":"Money","namespace":"b","fields":[{"name":"unit","type":"a.Unit"}]}`, References: unit})
	avro := registry.Register(sr.Schema{
		Schema:     `{"type":"record","name":"b.O","fields":[{"name":"total","type":"Money"},{"name":"unit","type":"a.Unit"}]}`,
		References: append(money, unit...),
	})
	protobuf := registry.Register(sr.Schema{
		Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; import "common/money.proto"; message O { common.Money total = 1; }`,
		References: refer("common/money.proto", sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; package common; message Money { int32 cents = 1; }`}),
	})
	client := must(sr.NewClient(sr.URLs(registry.URL)))(t)
	for _, subject := range []string{"subject-1", "b.Money"} {
		must(client.DeleteSubject(t.Context(), subject, sr.SoftDelete))(t)
	}
	d := open(t, registry.Flags())
	wantValue(t, d, formats.Record{Value: append(avro, 0, 0)}, `{"total":{"unit":"EUR"},"unit":"EUR"}`)
	wantValue(t, d, formats.Record{Value: append(protobuf, 0, 0x0a, 2, 8, 7)}, `{"total":{"cents":7}}`)
}

func TestOnlyTheRegistrysOwnRefusalIsPermanent(t *testing.T) {
	t.Parallel()
	registry := schematest.Start(t)
	value := registry.Avro(schematest.AvroV1)(event)
	d := open(t, registry.Flags())
	registry.Down.Store(true)
	for range 100 {
		wantFailure(t, d, value, "", "HTTP 503")
	}
	if n := registry.Requests.Load(); n > 20 {
		t.Errorf("%d requests to a registry that is down", n)
	}
	registry.Down.Store(false)
	must(0, wait.Every(10*time.Millisecond).Until(t.Context(), func() (bool, error) {
		_, err := d.Value(&formats.Record{Value: value})
		return err == nil, nil
	}))(t)
	wantFailure(t, d, value[:len(value)-1], ReasonUndecodable, "does not fit schema 1: it is cut off")
	wantFailure(t, d, append(value, 0), ReasonUndecodable, "left over")
	wantFailure(t, d, []byte{0, 0, 0, 0, 99, 1}, ReasonUnknown, "no schema 99")
	wantFailure(t, d, registry.Register(sr.Schema{Schema: `"nonsense"`}), ReasonInvalid, "cannot be used")
	wantFailure(t, open(t, conn.Registry{URLs: []string{registry.URL + "/wrong"}}), value, "", "HTTP 404; check the address")
	wantFailure(t, nil, value, ReasonNoRegistry, "give --schema-registry URL, or --schema-file 1=FILE")

	down := schematest.Start(t)
	down.Down.Store(true)
	wantValue(t, open(t, conn.Registry{URLs: []string{down.URL, registry.URL}}), formats.Record{Value: value}, event)
}

func TestAReplicaThatLagsIsAskedAgain(t *testing.T) {
	t.Parallel()
	registry, empty := schematest.Start(t), schematest.Start(t)
	replica := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if empty.Requests.Load() == 0 {
			empty.ServeHTTP(w, r)
		} else {
			registry.ServeHTTP(w, r)
		}
	}))
	defer replica.Close()
	wantValue(t, open(t, conn.Registry{URLs: []string{replica.URL}}), formats.Record{Value: registry.Avro(schematest.AvroV1)(event)}, event)
}

func TestARegistryWithTLSAndCredentials(t *testing.T) {
	t.Parallel()
	registry, dir := schematest.Start(t), t.TempDir()
	value := registry.Avro(schematest.AvroV1)(event)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		if user+":"+password == "key:s3cret" || r.Header.Get("Authorization") == "Bearer s3cret" && r.Header.Get("Target-Sr-Cluster") == "c1" {
			registry.ServeHTTP(w, r)
		} else {
			http.Error(w, "refused "+password, http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	urls, secret := []string{server.URL}, write(t, dir, "secret", "s3cret\n")
	ca := write(t, dir, "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	cluster := []string{"target-sr-cluster=c1"}
	for _, c := range []conn.Config{
		{Registry: conn.Registry{URLs: urls, CAFile: ca, User: "key", PasswordFile: secret}},
		{Registry: conn.Registry{URLs: urls, CAFile: ca, TokenFile: secret, Headers: cluster}},
		{Registry: conn.Registry{URLs: urls, CAFile: ca, OAuth: true, Headers: cluster}, SASL: conn.OAuthBearer, OAuthTokenFile: secret},
	} {
		wantValue(t, must(Open(c))(t), formats.Record{Value: value}, event)
	}
	wantFailure(t, open(t, conn.Registry{URLs: urls, User: "key", PasswordFile: secret}), value, "", "certificate")
	refused := open(t, conn.Registry{URLs: urls, CAFile: ca, User: "other", PasswordFile: secret})
	wantFailure(t, refused, value, "", "HTTP 401; give --schema-registry with --schema-registry-user")
	if _, err := refused.Value(&formats.Record{Value: value}); strings.Contains(err.Error(), "s3cret") {
		t.Errorf("the error has the password: %v", err)
	}
}

func TestRegistrySettingsThatCouldLeakAreRefused(t *testing.T) {
	for want, flags := range map[string]conn.Registry{
		"must hold no credentials": {URLs: []string{"https://key:s3cret@registry.invalid"}},
		"unencrypted":              {URLs: []string{"http://registry.invalid"}, TokenFile: "token"},
		"add --schema-registry":    {TokenFile: "token"},
		"is not a URL":             {URLs: []string{"key:s3cret@registry.invalid:8081"}},
		"not Authorization":        {URLs: []string{"https://registry.invalid"}, Headers: []string{"authorization=s3cret"}},
	} {
		err := conn.Config{Brokers: []string{"localhost:1"}, Registry: flags}.Check()
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestSchemaFilesNeedNoRegistry(t *testing.T) {
	t.Parallel()
	registry, dir := schematest.Start(t), t.TempDir()
	framed := registry.Avro(schematest.AvroV1)(event)
	avsc := write(t, dir, "order.avsc", "\uFEFF"+schematest.AvroV1)
	files := func(files ...string) *Decoder { return open(t, conn.Registry{Files: files}) }

	wantValue(t, files(avsc), formats.Record{Value: framed[5:]}, event)
	wantValue(t, files("1="+avsc), formats.Record{Value: framed}, event)
	wantFailure(t, files(avsc), framed, ReasonUndecodable, "--schema-file 1=FILE")
	wantFailure(t, files("2="+avsc), framed, ReasonNoRegistry, "--schema-file 1=FILE")
	outer := write(t, dir, "outer.avsc", `{"type":"record","name":"Outer","fields":[{"name":"order","type":"shop.Order"}]}`)
	wantValue(t, files("import="+avsc, outer), formats.Record{Value: framed[5:]}, `{"order":`+event+`}`)

	write(t, dir, "common/id.proto", `syntax = "proto3"; message ID { int32 n = 1; }`)
	file := write(t, dir, "shop/v1/order.proto", `syntax = "proto3"; package shop; import "common/id.proto"; message First {} message Key { ID id = 1; }`)
	if key, err := files("key=" + file + "#Key").Key(&formats.Record{Key: []byte{0x0a, 2, 8, 7}}); string(key) != `{"id":{"n":7}}` {
		t.Errorf("the key is %s, %v", key, err)
	}
	for want, flags := range map[string][]string{
		"has no message Other": {file + "#Other"},
		"given twice":          {avsc, "value=" + avsc},
		"not an Avro schema":   {outer},
		"imports gone.proto":   {write(t, dir, "bad.proto", `syntax = "proto3"; import "gone.proto";`)},
	} {
		if _, err := Load(conn.Registry{Files: flags}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
