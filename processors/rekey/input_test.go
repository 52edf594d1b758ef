package rekey_test

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/load"
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/stages/sequencer"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
)

// run takes the source through all three stages.
func run(p *stagetest.Pipeline, schema codecs.Schema) *stagetest.Running {
	p.T.Helper()
	config := p.Rekey()
	config.Events.Schema = schema
	return p.Start(config, p.Apply()).Drain()
}

func expect(p *stagetest.Pipeline, want map[string]string, reasons ...string) {
	p.T.Helper()
	got := map[string]string{}
	for order, versions := range p.Versions(p.Output) {
		got[order] = strings.Join(versions, " ")
	}
	if !maps.Equal(got, want) {
		p.T.Errorf("released %q, want %q", got, want)
	}
	var quarantined []string
	for _, entry := range p.Quarantine() {
		quarantined = append(quarantined, cmp.Or(entry.Reason, entry.Message))
	}
	slices.Sort(quarantined)
	if !slices.Equal(quarantined, slices.Sorted(slices.Values(reasons))) {
		p.T.Errorf("quarantined %q, want %q", quarantined, reasons)
	}
}

func event(p *stagetest.Pipeline, order, version, more string) *kgo.Record {
	return p.Raw("t", fmt.Sprintf(`{"tenant_id":"t","order_id":%s,"version":%s%s}`, order, version, more))
}

func TestOddIDsAreDistinctOrdersWithTheirBytesUnchanged(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 3)
	want, sent := map[string]string{"t/250": "1 2 3 4", "other/250": "1"}, map[string]bool{}
	records := []*kgo.Record{event(p, "250", "2.0", ""), event(p, `"250"`, `"001"`, ""), event(p, "250", `"3"`, ""), event(p, `"\u003250"`, "4", ""), p.Event("other", "250", 1)}
	for literal, id := range map[string]string{
		"9007199254740992": "9007199254740992", "9007199254740993": "9007199254740993", `"__offset"`: "__offset", `"a/b"`: "a/b",
		`"a\u0000b"`: "a\x00b", `"a"`: "a", `"\u0000orderly/"`: "\x00orderly/", `"é"`: "é", `"e\u0301"`: "e\u0301", `"q\"\\\/"`: `q"\/`,
	} {
		records, want["t/"+id] = append(records, event(p, literal, "2", ""), event(p, literal, "1", "")), "1 2"
	}
	for _, r := range records {
		sent[string(r.Value)] = true
	}
	p.Produce(records...)
	run(p, codecs.Schema{})
	expect(p, want)
	for _, r := range p.Read(p.Output) {
		if !sent[string(r.Value)] {
			t.Errorf("nobody sent %q", r.Value)
		}
	}
}

func TestAnOutputRecordKeepsTheSourcesHeadersAndGetsANewTimestamp(t *testing.T) {
	t.Parallel()
	p, old := stagetest.New(t, 1), time.Now().Add(-time.Hour).Truncate(time.Millisecond)
	r := p.Event("a/b", "o", 1)
	own := []codecs.Header{{Key: "b", Value: []byte("1")}, {Key: "a"}, {Key: "b", Value: []byte{}}, {Key: codecs.HeaderTenant, Value: []byte("x")}, {Key: codecs.HeaderSeed, Value: []byte("whole")}}
	r.Timestamp, r.Headers = old, own
	p.Produce(r)
	applier := p.Apply()
	applier.OutputKey = "tenant-order"
	p.Start(p.Rekey(), applier).Drain()
	want := append(slices.Clone(own),
		codecs.Header{Key: "orderly.tenant", Value: []byte("a/b")}, codecs.Header{Key: "orderly.version", Value: []byte("1")},
		codecs.Header{Key: "orderly.origin", Value: fmt.Appendf(nil, "%s/0/0@%d", p.Source, old.UnixMilli())})
	if got := p.Read(p.Output)[0]; string(got.Key) != "a%2Fb/o" || !reflect.DeepEqual(got.Headers, want) || got.Timestamp.Sub(old) < time.Hour {
		t.Errorf("key %q at %v with %q", got.Key, got.Timestamp, got.Headers)
	}
}

func TestBadRecordsAreQuarantinedWholeAndTheStageGoesOn(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	bad := []*kgo.Record{
		event(p, "1", "2.5", ""), event(p, "1", "-1", ""), event(p, "1", `"x"`, ""), event(p, "1", "null", ""), event(p, "null", "1", ""),
		p.Raw("t", `{"tenant_id":"t","order_id":1,"version":1,"cut":"o`), {Topic: p.Source, Value: []byte{}}, {Topic: p.Source, Key: []byte("t")},
		p.Raw("t", `{"order_id":1,"version":1}`),
	}
	for _, r := range bad {
		r.Headers = []codecs.Header{{Key: "h", Value: []byte("v")}}
	}
	p.Produce(append(bad, event(p, "1", "1", ""))...)
	run(p, codecs.Schema{})
	expect(p, map[string]string{"t/1": "1"}, "version_invalid", "version_invalid", "version_invalid", "version_missing", "order_id_missing",
		"invalid_json", "empty_value", "tombstone", "tenant_missing")
	for i, entry := range p.Quarantine() {
		got, sent := entry.Record, bad[i]
		if !reflect.DeepEqual([]any{got.Key, got.Value, got.Headers, got.Offset}, []any{sent.Key, sent.Value, sent.Headers, int64(i)}) || !strings.Contains(entry.Message, " --") {
			t.Errorf("entry %+v is not record %+v with a flag in its message", entry, sent)
		}
	}
}

func TestFramings(t *testing.T) {
	t.Parallel()
	cloud := func(p *stagetest.Pipeline, sequence string) *kgo.Record {
		r := p.Raw("t", "\x00\x08Avro \xff")
		r.Headers = []codecs.Header{{Key: "ce_subject", Value: []byte("o")}, {Key: "ce_sequence", Value: []byte(sequence)}}
		return r
	}
	for name, c := range map[string]struct {
		schema  codecs.Schema
		records func(*stagetest.Pipeline) []*kgo.Record
		want    map[string]string
	}{
		"schema registry": {codecs.Schema{}, func(p *stagetest.Pipeline) []*kgo.Record {
			return []*kgo.Record{p.Raw("t", "\x00\x00\x00\x00{"+string(event(p, `"o"`, "1", "").Value))}
		}, map[string]string{"t/o": "1"}},
		"CloudEvents": {
			codecs.Schema{TenantField: "@key", OrderField: "@header:ce_subject", VersionField: "@header:ce_sequence"},
			func(p *stagetest.Pipeline) []*kgo.Record { return []*kgo.Record{cloud(p, "002"), cloud(p, "001")} },
			map[string]string{"t/o": "1 2"},
		},
		"Debezium": {
			codecs.Schema{TenantField: "none", OrderField: "after.id,before.id", VersionField: "source.lsn", Versions: "increasing", Tombstones: "skip"},
			func(p *stagetest.Pipeline) []*kgo.Record {
				return []*kgo.Record{
					p.Raw("7", `{"before":null,"after":{"id":7},"source":{"lsn":99},"op":"c"}`),
					p.Raw("7", `{"before":{"id":7},"after":null,"source":{"lsn":120},"op":"d"}`), {Topic: p.Source, Key: []byte("7")},
				}
			},
			map[string]string{"/7": "99 120"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 2)
			p.Produce(c.records(p)...)
			run(p, c.schema)
			expect(p, c.want)
		})
	}
}

func TestVersionModes(t *testing.T) {
	t.Parallel()
	const a, b, noon = `,"event_id":"a"`, `,"event_id":"b"`, "2026-05-01T12:00:00.000000000Z"
	for name, c := range map[string]struct {
		schema     codecs.Schema
		events     [][2]string
		want       string
		duplicates int64
		reasons    []string
	}{
		"dense": {
			codecs.Schema{}, [][2]string{{"2", a}, {"2", a + `,"retry":1`}, {"2", b}, {"1", ""}, {"1", ""}, {"1", `,"x":1`}, {"0", ""}, {"4", ""}},
			"1 2", 1, []string{"event_id_conflict", "version_conflict", "version_conflict", "version_below_first"},
		},
		"dense by id":  {codecs.Schema{Duplicates: "id"}, [][2]string{{"2", a}, {"2", a + `,"retry":1`}, {"1", a}, {"1", a + `,"retry":1`}}, "1 2", 2, nil},
		"dense from 0": {codecs.Schema{FirstVersion: "0"}, [][2]string{{"1", ""}, {"0", ""}}, "0 1", 0, nil},
		"increasing": {
			codecs.Schema{Versions: "increasing", Duplicates: "id"},
			[][2]string{{`"2026-05-01 12:00:00"`, a}, {`"2026-05-01T14:00:00+02:00"`, b}, {`"2026-05-01T12:00:00Z"`, a}, {`"2026-05-01 11:00:00"`, ""}, {"5", ""}},
			noon + " " + noon, 1, []string{"version_stale", "version_kind_changed"},
		},
		"arrival": {codecs.Schema{Versions: "arrival"}, [][2]string{{"9", a}, {"9", ""}, {"9", ""}, {"9", a}, {"1", a}, {"null", b}}, "1 2 3 4", 1, []string{"event_id_conflict"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 2)
			for _, e := range c.events {
				p.Produce(event(p, `"o"`, e[0], e[1]))
			}
			if got := run(p, c.schema).Count(sequencer.CountDuplicates); got != c.duplicates {
				t.Errorf("%d duplicates, want %d", got, c.duplicates)
			}
			expect(p, map[string]string{"t/o": c.want}, c.reasons...)
		})
	}
}

func TestAnyProducersPartitionerCompressionAndTransactions(t *testing.T) {
	t.Parallel()
	p, spec := stagetest.New(t, 6), load.Spec{Events: 3000, Disorder: 0.3, Duplicates: 0.1, Hot: 0.45, Live: 100}
	fnv32 := func(key []byte) uint32 { h := fnv.New32a(); _, _ = h.Write(key); return h.Sum32() }
	hashers := []kgo.PartitionerHasher{nil, kgo.SaramaHasher(crc32.ChecksumIEEE), kgo.SaramaCompatHasher(fnv32)}
	compressions := []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for i, events := range slices.Collect(slices.Chunk(slices.Collect(spec.All()), 700)) {
		client, err := p.Conn.Franz(kgo.TransactionalID(p.Source), kgo.RecordPartitioner(kgo.StickyKeyPartitioner(hashers[i%3])), kgo.ProducerBatchCompression(compressions[i%4]))
		for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
			var records []*kgo.Record
			for _, e := range events {
				if end == kgo.TryAbort {
					e.Value = bytes.Replace(e.Value, []byte(`"event_id":"`), []byte(`"event_id":"aborted`), 1)
				}
				records = append(records, p.Raw(e.Tenant, string(e.Value)))
			}
			if err != nil || client.BeginTransaction() != nil || client.ProduceSync(t.Context(), records...).FirstErr() != nil || client.EndTransaction(t.Context(), end) != nil {
				t.Fatal("cannot produce", err)
			}
		}
		client.Close()
	}
	run(p, codecs.Schema{})
	checker := load.NewChecker(spec)
	for _, r := range p.Read(p.Output) {
		checker.See(r.Key, r.Value)
	}
	if err := checker.Err(); err != nil || len(p.Quarantine()) > 0 {
		t.Errorf("%v, with %d quarantined", err, len(p.Quarantine()))
	}
}

func TestWithoutDenseVersionsAnOrderThatChangesPartitionIsReported(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	p.ProduceTo(0, p.Event("t", "o", 10))
	running := run(p, codecs.Schema{Versions: "increasing"})
	p.ProduceTo(1, p.Event("t", "o", 20), p.Event("t", "o", 30))
	if n := running.Drain().Count(sequencer.CountMoved); n != 1 {
		t.Errorf("counted %d moves", n)
	}
	expect(p, map[string]string{"t/o": "10 20 30"}, `order "o" now comes from source partition 1, and without dense versions nothing orders two partitions`)
}

func TestRecordsAtTheSizeLimitPassOrAreQuarantinedWhole(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	const limit = 1048588 // Kafka's default
	noise := make([]byte, limit-200)
	_, _ = rand.Read(noise)
	for i, c := range noise {
		noise[i] = '#' + c%57
	}
	pad := func(text []byte) string { return `,"pad":"` + string(text) + `"` }
	records := []*kgo.Record{
		event(p, `"o"`, "2", pad(noise)), event(p, `"o"`, "1", pad(noise)), event(p, `"o"`, "2", pad(noise[1:])), p.Raw("t", string(noise)),
		event(p, `"big"`, "1", pad(bytes.Repeat([]byte("x"), 5*limit))), p.Raw("t", strings.Repeat("y", 5*limit)),
	}
	for i, r := range records {
		compression := kgo.NoCompression()
		if i >= 4 {
			compression = kgo.ZstdCompression()
		}
		client, err := p.Conn.Franz(kgo.ProducerBatchMaxBytes(6*limit), kgo.ProducerBatchCompression(compression))
		if err != nil || client.ProduceSync(t.Context(), r).FirstErr() != nil {
			t.Fatalf("cannot produce record %d: %v", i, err)
		}
		client.Close()
	}
	run(p, codecs.Schema{})
	expect(p, map[string]string{"t/o": "1 2"}, "version_conflict", "invalid_json", pipeline.ReasonTooLarge, "invalid_json")
	for _, entry := range p.Quarantine() {
		if !slices.ContainsFunc(records, func(r *kgo.Record) bool { return bytes.Equal(r.Value, entry.Record.Value) }) {
			t.Errorf("the %s entry has %d bytes that nobody sent", entry.Reason, len(entry.Record.Value))
		}
	}
}
