package inspect_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/inspect"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/test/schematest"
	"github.com/orderly/orderly/test/stagetest"
)

func TestLooksIntoAvroAndProtobufThroughARegistry(t *testing.T) {
	t.Parallel()
	registry := schematest.Start(t)
	for name, serializers := range map[string][]schematest.Serializer{
		"Avro":     {registry.Avro(schematest.AvroV1), registry.Avro(schematest.AvroV2)},
		"Protobuf": {registry.Protobuf(schematest.Protobuf)},
	} {
		p := stagetest.New(t, 2)
		var records []*kgo.Record
		for n := range 18 {
			tenant := f("t%d", n%2)
			value := serializers[n/9%len(serializers)](f(`{"tenant_id":%q,"order_id":"o%d","version":%d}`, tenant, n%6, 1+n/6))
			records = append(records, p.Raw(tenant, string(value)))
		}
		p.Produce(records...)
		a := answer(t, "", p.Flags("--source", p.Source, "--schema-registry", registry.URL)...)
		if got := strings.Join(a.Flags, " "); got != strings.Replace(plainFlags, "event_id ", "none ", 1) || a.Released != 18 || a.Orders != 6 {
			t.Errorf("%s: %+v", name, a)
		}
		a = answerWith(t, cli.Findings, "", p.Flags("--source", p.Source)...)
		if !strings.Contains(a.Open[0].Why, "--schema-registry") {
			t.Errorf("%s with no registry: %+v", name, a)
		}
		registry.Down.Store(true)
		if r := stagetest.Command[inspect.Command](t, "", p.Flags("--source", p.Source, "--schema-registry", registry.URL)...); r.Status != cli.Failed || r.Out != "" {
			t.Errorf("%s with the registry down: %+v", name, r)
		}
		registry.Down.Store(false)
	}
}

func TestFindsDebeziumInAvro(t *testing.T) {
	t.Parallel()
	registry, p := schematest.Start(t), stagetest.New(t, 2)
	const keySchema = `{"type":"record","name":"Key%d","fields":[{"name":"no","type":"long"}]}`
	keys := []schematest.Serializer{registry.Avro(f(keySchema, 1)), registry.Avro(f(keySchema, 2))}
	value := registry.Avro(`{"type":"record","name":"Envelope","fields":[
		{"name":"before","type":["null",{"type":"record","name":"Value","fields":[{"name":"no","type":"long"},{"name":"state","type":"string"}]}]},
		{"name":"after","type":["null","Value"]},
		{"name":"source","type":{"type":"record","name":"Source","fields":[{"name":"db","type":"string"},{"name":"lsn","type":["null","long"]}]}},
		{"name":"op","type":"string"},{"name":"ts_ms","type":"long"}]}`)
	for sent, n := range []int{0, 1, 2, 3, 4, 5, 3, 4, 5} {
		text := f(`{"before":null,"after":{"Value":{"no":%d,"state":%q}},"source":{"db":"d","lsn":{"long":%d}},"op":"u","ts_ms":%d}`, n%2, stages[1+n/2], 100+n, sent)
		p.ProduceTo(0, &kgo.Record{Topic: p.Source, Key: keys[sent/5](f(`{"no":%d}`, n%2)), Value: value(text)})
	}
	a := answer(t, "", p.Flags("--source", p.Source, "--schema-registry", registry.URL)...)
	if strings.Join(a.Flags, " ") != "--format debezium" || a.Released != 6 || a.Duplicates != 3 || a.Orders != 2 {
		t.Errorf("%+v", a)
	}
}
