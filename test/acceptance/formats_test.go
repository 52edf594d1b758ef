package acceptance

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/stages/routing"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/state/store"
	"github.com/orderly/orderly/test/testenv"
)

// fixtures has what the first release stored. Deployed pipelines have such bytes, so the files never change:
// a new format gets a directory of its own.
const fixtures = "testdata/v1"

var (
	when     = time.UnixMilli(1_777_636_800_000)
	orderKey = codecs.AppendOrderKey(nil, []byte("o\x0017"), []byte("acme"))
	original = codecs.Record{
		Position: codecs.Position{Topic: "events", Partition: 14, Offset: 91, Timestamp: when},
		Value:    []byte(`{"note":"` + strings.Repeat("long ", 200) + `"}`),
		Headers:  []codecs.Header{{Key: "h", Value: []byte("1")}, {Key: "h"}},
	}
)

func records(t *testing.T, name string) (stored []codecs.Record) {
	check(t, json.Unmarshal(must(os.ReadFile(filepath.Join(fixtures, name+".json")))(t), &stored))
	return stored
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestStoredTable(t *testing.T) {
	t.Run("in Kafka", func(t *testing.T) {
		table := must(store.Open(store.Options{Dir: t.TempDir(), CacheBytes: 1 << 20}))(t)
		defer table.Close()
		for _, r := range records(t, "table") {
			table.Load(r.Key, r.Value)
		}
		check(t, table.Loaded(7, when))
		checkTable(t, table)
	})
	t.Run("in LevelDB", func(t *testing.T) {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(fixtures+"/leveldb")))
		table := must(store.Open(store.Options{Dir: dir, TopicID: [16]byte{1, 2, 3}, CacheBytes: 1 << 20}))(t)
		defer table.Close()
		if next, current := table.Position(); next != 7 || !current.Equal(when) {
			t.Fatalf("the directory is at offset %d of %v", next, current)
		}
		checkTable(t, table)
	})
}

func checkTable(t *testing.T, table *store.Table) {
	row := must(table.Get(orderKey))(t)
	var s order.State
	check(t, s.Decode(row))
	equal(t, fmt.Sprintf("%s %d %d %d %v %v %v %v %v", s.Version, s.Tie, s.Held, s.ReleasedAt, s.Source, s.Final, s.Moved, s.NewRoute, s.HandedOver),
		"2 5 1 1777636800000 {14 91 1777636799000} true false true false")
	// The row remembers events by fingerprint, so that must stay too.
	for event, want := range map[*codecs.Event]order.Verdict{
		{Version: []byte("1"), ID: []byte("e-1")}:     order.Duplicate,
		{Version: []byte("2"), Payload: []byte("{}")}: order.Duplicate,
		{Version: []byte("2"), Payload: []byte("[]")}: order.Conflict,
	} {
		equal(t, codecs.Schema{}.Rules().Step(&s, order.Event{Version: event.Version, Fingerprint: event.Fingerprint()}, 0), want)
	}
	if newer := append([]byte{row[0] + 1}, row[1:]...); !errors.Is(new(order.State).Decode(newer), order.ErrFormat) {
		t.Error("a row of a later format was read")
	}
	for line, want := range map[formats.QueueKind]formats.Queue{
		formats.Held:     {Len: 1, Low: 4, Since: when.UnixMilli(), Reason: "version_gap"},
		formats.Blocked:  {Len: 1, Low: 4, Since: 1, WakeAt: 2, Attempts: 3, Reason: "sink_rejected", Message: "no", ParkedBy: "q-1"},
		formats.Deferred: {Len: 1, Low: 4, Reason: "deferred"},
	} {
		equal(t, must(formats.DecodeQueue(must(table.Get(line.AppendQueueKey(nil, orderKey)))(t)))(t), want)
		entries := map[uint64]formats.Entry{}
		check(t, mirror.Entries(table, line, line.AppendEntryPrefix(nil, orderKey), func(position uint64, e formats.Entry) bool {
			entries[position] = e
			return true
		}))
		equal(t, entries, map[uint64]formats.Entry{4: {Record: original, Since: when}}) // the blocked one is split over rows
	}
	equal(t, formats.Action(must(table.Get(formats.AppendRepairedKey(nil, "q-0")))(t)), formats.Discard)
}

func TestStoredEventHeaders(t *testing.T) {
	stored := records(t, "events")
	var full, plain codecs.Event
	if !full.Read(&stored[0]) || !plain.Read(&stored[1]) {
		t.Fatal("the records are not read as Orderly's")
	}
	equal(t, full, codecs.Event{
		Tenant: []byte("acme"), Order: []byte("o-17"), Version: []byte("3"), ID: []byte("e-91"), Origin: []byte("events/14/91@1777636800000"), Tie: 5,
		Final: true, NewRoute: true, Handover: true, Seed: codecs.PartialPast, Key: []byte("kept"), Payload: []byte("{}"), Headers: original.Headers,
	})
	equal(t, must(formats.ParseOrigin(plain.Origin))(t), original.Position)
	var joined codecs.Event
	joined.Read(&records(t, "by-order")[0])
	equal(t, fmt.Sprintf("%s %s %s %s", joined.Tenant, joined.Version, joined.Origin, joined.ID), "acme 3 events/14/91@1777636800000 e-91")
	// Sinks have stored these keys.
	equal(t, plain.IdempotencyKey("orders", false), "dfaf930428a4237895046241f5d7c569")
	equal(t, plain.IdempotencyKey("orders", true), "7162798043e0c4763e1ac11152407143")
}

func TestStoredQuarantine(t *testing.T) {
	var reader formats.QuarantineReader
	var entries []formats.Quarantined
	stored := records(t, "quarantine")
	for _, r := range stored {
		if entry := must(reader.Read(&r))(t); entry != nil {
			entry.At = time.Time{}
			entries = append(entries, *entry)
		}
	}
	whole := formats.Quarantined{ID: "q-1", Stage: "orders.rekey", Reason: "version_invalid", Message: "no", Row: orderKey, Record: original}
	split := whole
	split.ID = "q-2"
	if len(entries) != 3 || len(stored) < 4 {
		t.Fatalf("%d records have %d entries", len(stored), len(entries))
	}
	equal(t, entries[:2], []formats.Quarantined{whole, split})
	equal(t, fmt.Sprintf("%s %s %v", entries[2].ID, entries[2].Repair, entries[2].Record.Position), "q-1 replay events/14/91")
}

func TestStoredRepair(t *testing.T) {
	equal(t, must(formats.DecodeRepair(records(t, "repairs")[0].Value))(t), formats.Repair{Action: formats.Replay, ID: "q-1", Row: orderKey, Record: original})
}

func TestStoredRouting(t *testing.T) {
	stored, last := records(t, "routing"), routing.Mark{Version: "3", Token: "ab"}
	if key := orderkey.Text([]byte("a/b"), []byte("o-17")); !bytes.Equal(stored[0].Key, key) {
		t.Errorf("the key is now %s", key)
	}
	equal(t, must(routing.DecodeEntry(stored[0].Value))(t), routing.Entry{Format: 1, Route: routing.Old, Phase: routing.Paused, Last: last, Moves: 2, Policy: 4})
	var request routing.Request
	check(t, json.Unmarshal(stored[1].Value, &request))
	equal(t, request, routing.Request{Action: "barrier", Starts: true, Last: last, Moves: 2, To: routing.New, NoPause: true})
}

func TestStoredSettings(t *testing.T) {
	t.Parallel()
	p := testenv.Embedded(t)
	topic := catalog.SettingsTopic("orders")
	p.CreateTopic(topic, 1, nil)
	for _, r := range append(records(t, "settings"), records(t, "cutover")...) {
		p.Produce(&kgo.Record{Topic: topic, Key: r.Key, Value: r.Value})
	}
	c := must(topology.Dial(t.Context(), p.Conn, "orders"))(t)
	defer c.Cluster.Close()
	source := must(c.Source())(t)
	source.Schema = source.Schema.Using(nil) // the decoder is not stored
	equal(t, source, &topology.Source{
		Topic: "events", Start: "group:old", Cutoffs: map[int32]int64{0: 91}, Expired: true, InPlace: "main", TenantWide: true, RouteTo: "keyed", Retired: "older",
		Schema: codecs.Schema{
			TenantField: "@key", OrderField: "after.id,before.id", VersionField: "lsn", EventIDField: "none", Versions: order.Increasing,
			FirstVersion: "1", TypeField: "op", FinalTypes: []string{"d"}, Tombstones: "skip",
		},
	})
	equal(t, must(c.Stages())(t), []*catalog.Stage{{
		Group: "orders.rekey", Placement: "murmur2", Table: "orders.rekey-table", Topics: map[string]catalog.Topic{"events": {ID: "0102", Partitions: 24, Read: true, Own: true}},
	}})
	equal(t, must(c.Appliers())(t), []topology.Applier{{ID: "db", Sink: "custom:shop"}, {ID: "main", Topic: "out", OutputKey: "order"}})
	equal(t, must(c.Admission("main"))(t), &topology.Admission{
		Quotas: map[string]float64{"acme": 2.5}, Delays: map[string]time.Duration{"viewed": time.Minute}, Coalesce: map[string]time.Duration{"moved": time.Second},
		Lifted: map[string]time.Time{},
	})
	equal(t, must(kafka.Setting[routing.Policy](c.Settings, routing.PolicyKey("orders")))(t),
		&routing.Policy{Version: 4, Tenants: []string{"acme"}, Percent: 25, Existing: routing.Barrier})
	if !c.Settings.Has(catalog.StartedKey("orders.rekey", "events", 3)) || c.Settings.Has(catalog.StandbyKey("orders.rekey")) {
		t.Errorf("the settings are %q", c.Settings.Keys(""))
	}
}
