package diagnose_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/diagnose"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/test/schematest"
	"github.com/orderly/orderly/test/stagetest"
)

func TestCommand(t *testing.T) {
	const hostile = "acme\x1b[2J"
	p := stagetest.New(t, 4)
	var records []*kgo.Record
	for n := range 400 {
		r := p.Raw(fmt.Sprint("t", n), fmt.Sprintf(`{"order":{"id":%d}}`, n))
		r.Timestamp = time.Now().Add(-time.Minute)
		if n%2 == 0 {
			r.Key = []byte(hostile)
		}
		records = append(records, r)
	}
	p.Produce(records...)
	run := func(args ...string) stagetest.Result {
		for flag, value := range map[string]string{"--source": p.Source, "--window": "500ms"} {
			if !slices.Contains(args, flag) {
				args = append(args, flag, value)
			}
		}
		return stagetest.Command[diagnose.Command](t, "", p.Flags(args...)...)
	}

	result := run("--json")
	var answer struct {
		Verdict string
		Hot     int32 `json:"hot_partition"`
		Keys    []struct {
			Key   string
			Share float64
		} `json:"top_keys"`
	}
	if err := json.Unmarshal([]byte(result.Out), &answer); err != nil || answer.Verdict != "key_skew" ||
		answer.Hot != kafka.Murmur2.Partition([]byte(hostile), 4) || answer.Keys[0].Key != hostile || fmt.Sprintf("%.3f", answer.Keys[0].Share) != "0.500" {
		t.Errorf("%v: %+v", err, result)
	}

	if out := run().Out; !strings.Contains(out, "which no group reads") || !strings.Contains(out, "PARTITION  RECORDS") || strings.Contains(out, "LAG") {
		t.Errorf("with no group it prints %s", out)
	}

	ahead, behind := p.Config.Name+"-ahead", p.Config.Name+"-behind"
	for group, offset := range map[string]int64{ahead: 100, behind: 1} {
		if err := p.Admin.CommitAllOffsets(t.Context(), group, kafka.Offsets{p.Source: {answer.Hot: offset}}.Admin()); err != nil {
			t.Fatal(err)
		}
	}
	result = run("--order-field", "order.id")
	t.Log(result.Out)
	for _, want := range []string{`group "` + behind, ahead, "Verdict: slow_consumer", "no members", `"acme\x1b[2J"`, "broker's CPU", "Retention may delete"} {
		if !strings.Contains(result.Out, want) || result.Status != cli.Done {
			t.Errorf("no %q in %+v", want, result)
		}
	}

	for want, args := range map[string][]string{behind: {"--group", "typo"}, `topic "absent"`: {"--source", "absent"}, "--window is": {"--window", "1ms"}} {
		if result := run(args...); result.Status == cli.Done || !strings.Contains(result.Err, want) {
			t.Errorf("%v: %+v", args, result)
		}
	}
}

func TestDiagnoseReadsAvroKeysAndValues(t *testing.T) {
	t.Parallel()
	p, registry := stagetest.New(t, 4), schematest.Start(t)
	key, value := registry.Avro(`"string"`), registry.Avro(schematest.AvroV1)
	var records []*kgo.Record
	for n := range 200 {
		records = append(records, p.Raw(string(key(`"acme"`)), string(value(fmt.Sprintf(`{"tenant_id":"acme","order_id":"o-%d","version":1}`, n)))))
	}
	p.Produce(records...)
	for want, flags := range map[string][]string{
		"give --schema-registry URL": nil, `Key "acme"`: {"--schema-registry", registry.URL}, "Keyed by order_id": {"--schema-registry", registry.URL},
	} {
		result := stagetest.Command[diagnose.Command](t, "", p.Flags(append(flags, "--source", p.Source, "--window", "500ms")...)...)
		if !strings.Contains(result.Out, want) {
			t.Errorf("no %q in %+v", want, result)
		}
	}
}
