package acceptance

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/schematest"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// registryRig is a pipeline whose producers use a schema registry.
type registryRig struct {
	*stagetest.Pipeline
	registry *schematest.Registry
	inPlace  bool
}

func newRegistryRig(t *testing.T) registryRig {
	t.Parallel()
	return registryRig{Pipeline: stagetest.New(t, 2), registry: schematest.Start(t)}
}

func inBothLayouts(t *testing.T, test func(t *testing.T, r registryRig)) {
	t.Parallel()
	for _, inPlace := range []bool{false, true} {
		t.Run(fmt.Sprint("in place ", inPlace), func(t *testing.T) {
			r := newRegistryRig(t)
			r.inPlace = inPlace
			test(t, r)
		})
	}
}

// start tells only the stage that reads the source of the registry, and only if named is set.
func (r registryRig) start(schema codecs.Schema, named bool) *stagetest.Running {
	rekey, apply := r.Rekey(), r.Apply()
	rekey.Events.Schema = schema
	if named {
		rekey.Stage.Registry = r.registry.Flags()
	}
	if !r.inPlace {
		return r.Start(rekey, apply)
	}
	apply.Stage, apply.InPlace.Config = rekey.Stage, rekey.Events
	return r.Start(apply)
}

func orderJSON(order string, version int) string {
	return fmt.Sprintf(`{"tenant_id":"t","order_id":%q,"version":%d,"type":"paid","cents":7}`, order, version)
}

func (r registryRig) send(values ...[]byte) {
	for _, value := range values {
		r.ProduceTo(0, &kgo.Record{Topic: r.Source, Key: []byte("t"), Value: value})
	}
}

func (r registryRig) wantOutput(values ...[]byte) {
	r.T.Helper()
	var got [][]byte
	for _, record := range r.Read(r.Output) {
		got = append(got, record.Value)
	}
	if !slices.EqualFunc(got, values, bytes.Equal) {
		r.T.Fatalf("the output is %q, want %q", got, values)
	}
}

func wantResult(t testing.TB, got stagetest.Result, status int, phrases ...string) {
	t.Helper()
	if got.Status != status || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(got.Out+got.Err, p) }) {
		t.Fatalf("got %+v; want status %d and %q", got, status, phrases)
	}
}

func (r registryRig) audit() stagetest.Result {
	return stagetest.Command[tooltest.Audit](r.T, "", r.Flags("--source", r.Source, "--wait", "1ms")...)
}

func (r registryRig) quarantine(stdin string, args ...string) stagetest.Result {
	return stagetest.Command[tooltest.Quarantine](r.T, stdin, append(args, r.Flags()...)...)
}

func TestAnOrderKeepsItsSequenceAndItsBytesAcrossSchemas(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, r registryRig) {
		values := [][]byte{
			[]byte(orderJSON("a", 1)), r.registry.Avro(schematest.AvroV1)(orderJSON("a", 2)), r.registry.Avro(schematest.AvroV2)(orderJSON("a", 3)),
			r.registry.Protobuf(schematest.Protobuf)(orderJSON("a", 4)), r.registry.JSONSchema("order")(orderJSON("a", 5)),
		}
		r.send(values[3], values[0], values[2], values[1], values[1], values[4])
		r.start(codecs.Schema{}, true).Drain()
		r.wantOutput(values...)
		wantResult(t, r.audit(), cli.Done)
	})
}

func TestAColumnFollowsARenamedField(t *testing.T) {
	r := newRegistryRig(t)
	renamed := strings.Replace(schematest.AvroV1, `"name":"type"`, `"name":"kind","aliases":["type"]`, 1)
	r.send(r.registry.Avro(schematest.AvroV1)(orderJSON("a", 1)), r.registry.Avro(renamed)(`{"tenant_id":"t","order_id":"a","version":2,"kind":"shipped"}`))
	path := filepath.Join(t.TempDir(), "db")
	db, err := sql.Open("sqlite", path)
	if err == nil {
		defer db.Close()
		_, err = db.ExecContext(t.Context(), "CREATE TABLE t (order_id text PRIMARY KEY, type text)")
	}
	if err != nil {
		t.Fatal(err)
	}
	rekey, apply := r.Rekey(), r.Apply()
	rekey.Stage.Registry, apply.ToTopic, apply.Sink = r.registry.Flags(), "", sink.Config{URL: "sqlite:" + path, Table: "t", Mode: sink.Columns}
	r.Start(rekey, apply).Drain().Stop()
	var kind string
	if err := db.QueryRowContext(t.Context(), "SELECT type FROM t").Scan(&kind); err != nil || kind != "shipped" {
		t.Errorf("the column has %q: %v", kind, err)
	}
	wantResult(t, stagetest.Command[tooltest.Audit](t, "", r.Flags("--sink", apply.Sink.URL)...), cli.Done)
}

func TestARegistryThatIsDownHoldsEventsBackAndQuarantinesNone(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, r registryRig) {
		old, changed := r.registry.Avro(schematest.AvroV1), r.registry.Avro(schematest.AvroV2)
		values := [][]byte{old(orderJSON("a", 1)), changed(orderJSON("a", 2)), old(orderJSON("a", 3))}
		// Without versions, nothing would put right an event that overtook another.
		schema := codecs.Schema{Versions: "arrival"}
		stages := r.start(schema, true)
		r.send(values[0])
		stages.Drain()
		r.registry.Down.Store(true)
		r.ProduceTo(0, r.Raw("one key", string(values[1])), r.Raw("another", string(values[2])))
		saysWhy := func() bool {
			status, _ := json.Marshal(stages.Stages[0].Status())
			return bytes.Contains(status, []byte("HTTP 503"))
		}
		testenv.Eventually(t, "the status names the registry", saysWhy)
		stages.Stop()
		stages = r.start(schema, false)
		testenv.Eventually(t, "the next start waits too", saysWhy)
		r.wantOutput(values[0])
		wantResult(t, r.audit(), cli.Failed, "HTTP 503")

		r.registry.Down.Store(false)
		stages.Drain()
		r.wantOutput(values...)
		if entries := r.Quarantine(); len(entries) > 0 {
			t.Errorf("quarantined: %s", entries[0].Message)
		}
	})
}

func TestAHeldEventWaitsForTheRegistryAfterARestart(t *testing.T) {
	r := newRegistryRig(t)
	r.inPlace = true
	first, second := []byte(orderJSON("a", 1)), r.registry.Avro(schematest.AvroV1)(orderJSON("a", 2))
	r.send(second)
	r.start(codecs.Schema{}, true).Drain().Stop()
	r.registry.Down.Store(true)
	stages := r.start(codecs.Schema{}, false)
	r.send(first)
	testenv.Eventually(t, "a retry", func() bool { return stages.Count("retries") > 0 })
	r.registry.Down.Store(false)
	stages.Drain()
	r.wantOutput(first, second)
}

func TestQuarantinedAvroAndProtobufAreShownAndCorrectedAsJSON(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, r registryRig) {
		avro, protobuf := r.registry.Avro(schematest.AvroV1), r.registry.Protobuf(schematest.Protobuf)
		rival := strings.Replace(orderJSON("a", 1), "paid", "rival", 1)
		r.send(avro(orderJSON("a", 1)), protobuf(rival), avro(orderJSON("", 3)))
		schema := codecs.Schema{TenantField: "@all:@key+tenant_id"}
		stages := r.start(schema, true).Drain()
		wantResult(t, r.quarantine("", "show", "--reason", "version_conflict"), cli.Done, "value as JSON", rival)
		wantResult(t, r.quarantine("", "show", "--reason", "order_id_missing", "--json"), cli.Done, `"decoded_value"`, `"cents"`)
		if got := stagetest.Command[tooltest.Get](t, "", r.Flags("a")...); !strings.Contains(got.Out, "version_conflict") {
			t.Errorf("get does not find the order's entry: %+v", got)
		}

		replay := func(reason, payload string) stagetest.Result {
			return r.quarantine(payload, "replay", "--reason", reason, "--payload", "-")
		}
		if got := replay("order_id_missing", `{"tenant_id":"t","order":"a","version":3}`); got.Status == cli.Done || !strings.Contains(got.Out+got.Err, "has no field") {
			t.Fatalf("a payload with a field too many: %+v", got)
		}
		wantResult(t, replay("version_conflict", orderJSON("a", 2)+"\n"), cli.Done)
		wantResult(t, replay("order_id_missing", orderJSON("a", 3)), cli.Done)
		stages.Drain()
		r.wantOutput(avro(orderJSON("a", 1)), protobuf(orderJSON("a", 2)), avro(orderJSON("a", 3)))
		wantResult(t, r.audit(), cli.Done)
	})
}

func TestFramedRecordsWithNoRegistry(t *testing.T) {
	r := newRegistryRig(t)
	avro := r.registry.Avro(schematest.AvroV1)
	values := [][]byte{avro(orderJSON("a", 1)), avro(orderJSON("a", 2)), avro(orderJSON("a", 3))}
	r.send(values...)
	_, err := r.Rekey().Open(t.Context())
	stagetest.Refused(t, err, "nothing was started", "give --schema-registry URL")

	// Among JSON they are quarantined, and can be replayed once the schema is known.
	last := []byte(orderJSON("a", 4))
	r.send(last)
	r.start(codecs.Schema{}, false).Drain().Stop()
	wantResult(t, r.quarantine("", "list"), cli.Findings, "schema_registry_missing")
	path := filepath.Join(t.TempDir(), "order.avsc")
	must(0, os.WriteFile(path, []byte(schematest.AvroV1), 0o600))(t)
	rekey := r.Rekey()
	rekey.Stage.Registry.Files = []string{"1=" + path}
	stages := r.Start(rekey, r.Apply())
	must(0, os.Remove(path))(t) // the pipeline has recorded it
	wantResult(t, r.quarantine("", "replay", "--all"), cli.Done)
	stages.Drain()
	r.wantOutput(append(values, last)...)
}

func TestAFramedKeyIsOneOrderButAnEarlierPipelineKeepsItsIDs(t *testing.T) {
	t.Parallel()
	for _, earlier := range []bool{false, true} {
		t.Run(fmt.Sprint("earlier ", earlier), func(t *testing.T) {
			r := newRegistryRig(t)
			schema := codecs.Schema{OrderField: "@key", TenantField: codecs.None, Versions: "arrival"}
			keys := [][]byte{r.registry.Avro(`"string"`)(`"a"`), r.registry.Avro(`["null","string"]`)(`"a"`)}
			want := map[string][]string{"/a": {"1", "2"}}
			if earlier {
				r.Produce(r.Raw("b", "x"))
				r.start(schema, false).Drain().Stop()
				records := must(topology.Dial(t.Context(), r.Conn, r.Config.Name))(t)
				defer records.Cluster.Close()
				must(0, records.ChangeSource(t.Context(), func(s *topology.Source) { s.DecodesKeys = false }))(t)
				want = map[string][]string{"/b": {"1"}, "/" + string(keys[0]): {"1"}, "/" + string(keys[1]): {"1"}}
			}
			r.ProduceTo(0, r.Raw(string(keys[0]), "x"), r.Raw(string(keys[1]), "y"))
			r.start(schema, true).Drain()
			if got := r.Versions(r.Output); fmt.Sprint(got) != fmt.Sprint(want) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestTypedHandlersAndCodecsReadAvroAndWaitForTheRegistry(t *testing.T) {
	type order struct {
		ID    string `json:"order_id"`
		Cents int    `json:"cents"`
	}
	t.Parallel()
	for _, style := range []string{"typed", "input", "goka"} {
		t.Run(style, func(t *testing.T) {
			r := newRegistryRig(t)
			r.CreateTopic(r.Output, 2, nil)
			config := r.Config
			config.Registry = r.registry.Flags()
			orders := codecs.JSONCodec[order](must(codecs.NewDecoder(config.Config))(t))
			emit := func(c goka.Context, message any) { c.Emit(goka.Stream(r.Output), c.Key(), message) }
			input := map[string]goka.Edge{
				"typed": pipeline.Stream{Topic: r.Source, Handle: pipeline.Typed(func(c *pipeline.Context, in order, _ *int) error {
					pipeline.SendJSON(c, r.Output, in)
					return nil
				})}.Edge(),
				"input": pipeline.Input(goka.Stream(r.Source), orders, emit),
				"goka":  goka.Input(goka.Stream(r.Source), orders, emit),
			}[style]
			record := r.Raw("t", string(r.registry.Avro(schematest.AvroV2)(orderJSON("a", 1))))
			if style == "typed" {
				record.Headers, record.Value = []kgo.RecordHeader{{Key: "__value_schema_id", Value: record.Value[:5]}}, record.Value[5:]
			}
			r.Produce(record)
			r.registry.Down.Store(true)
			stage := r.Start(stagetest.Graph{Config: config, Graph: goka.DefineGroup(goka.Group(config.Name+".own"),
				input, goka.Output(goka.Stream(r.Output), orders), goka.Persist(new(codec.Bytes)))})
			testenv.Eventually(t, "a retry", func() bool { return stage.Count("retries") > 0 })
			r.registry.Down.Store(false)
			stage.Drain()
			r.wantOutput([]byte(`{"order_id":"a","cents":7}`))
			if headers := r.Read(r.Output)[0].Headers; len(headers) > 0 {
				t.Errorf("JSON has the headers %q", headers)
			}
		})
	}
}

func TestRunEncodesAFileByASchema(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"order.avsc":  schematest.AvroV1,
		"inner.proto": `syntax = "proto3"; message Inner {}`,
		"order.proto": strings.Replace(schematest.Protobuf, "message Order", `import "inner.proto"; message First { Inner i = 1; } message Order`, 1),
	} {
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))(t)
	}
	first, second := orderJSON("a", 1), orderJSON("a", 2)
	for _, file := range []string{"order.avsc", "order.proto#Order"} {
		run := func(events string) stagetest.Result {
			return stagetest.Command[tooltest.Run](t, events, "-", "--schema-file", filepath.Join(dir, file))
		}
		// The spaces are lost only if the event was encoded.
		wantResult(t, run(strings.ReplaceAll(second, ",", ", ")+"\n"+first), cli.Done, first+"\n"+second+"\n")
		wantResult(t, run(first+"\n"+`{"other":1}`), cli.Failed, "line 2", `"other"`)
	}
}
