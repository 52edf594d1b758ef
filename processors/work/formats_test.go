package work

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/test/testenv"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func settingIs[T any](t *testing.T, c *catalog.Catalog, key string, want T) {
	t.Helper()
	got, err := kafka.Setting[T](c.Settings, key)
	check(t, err)
	equal(t, got, &want)
}

// stored has what the first release's workers wrote. The file never changes: a new format gets a directory of its own.
func stored(t *testing.T) (byTopic map[string][]codecs.Record) {
	text, err := os.ReadFile("testdata/v1/topics.json")
	check(t, err)
	check(t, json.Unmarshal(text, &byTopic))
	return byTopic
}

var (
	storedTeam = func() (team Team) {
		team.Name, team.Group = "orders", "billing"
		return team
	}()
	storedJob = codecs.Record{
		Position: codecs.Position{Topic: "invoices", Partition: 2, Offset: 91, Timestamp: time.UnixMilli(1_777_636_800_000)},
		Key:      []byte("k"), Value: []byte(`{"id":"a/b"}`), Headers: []codecs.Header{{Key: "h", Value: []byte("1")}},
	}
)

func TestStoredSettingsAndReceipts(t *testing.T) {
	t.Parallel()
	broker, team := testenv.Embedded(t), storedTeam
	for _, topic := range []string{catalog.SettingsTopic(team.Name), team.receiptsTopic()} {
		broker.CreateTopic(topic, 1, nil)
		for _, r := range stored(t)[topic] {
			broker.Produce(&kgo.Record{Topic: topic, Key: r.Key, Value: r.Value})
		}
	}
	c, err := catalog.Dial(t.Context(), broker.Conn, team.Name)
	check(t, err)
	defer c.Cluster.Close()
	r := &runner{records: c}
	r.Team, r.Source = team, "refunds"

	f, err := team.recordedSubscription(c.Settings, &kafka.Topic{Name: "invoices", ID: [16]byte{1, 2, 3}})
	check(t, err)
	if f == nil {
		t.Fatal("the baseline is not found")
	}
	log := receipts.New(c.Cluster, team.receiptsTopic())
	check(t, log.Refresh(t.Context()))
	equal(t, f.settled(log, 2), receipts.Set{{From: 0, To: 91}, {From: 92, To: 100}})

	settingIs(t, c, catalog.StageKey(team.Stage(), "boundary"), boundary{KeyFields: []string{"id"}, Sink: "custom:shop", Ledger: "sqlite:keys"})
	settingIs(t, c, team.migrationKey(), Migration{
		Source: "invoices", FromGroup: "old", WorkTopic: "jobs", Percent: 25, Since: storedJob.Timestamp.UTC(), RolledBack: true,
	})
	settingIs(t, c, (&Worker{runner: r}).soloRunsKey("j-1"), soloRuns{Runs: 1, Token: 7})
	equal(t, c.Settings.Has(team.repairedKey("q-1")), true)
	if r.claim(t.Context(), nil) == nil {
		t.Error("the recorded source is not found")
	}
}

func TestStoredCopies(t *testing.T) {
	var j job
	_, err := readRequeued(stored(t)[catalog.RepairTopic(storedTeam.Stage())][0].Value, &j)
	check(t, err)
	equal(t, j.Record, storedJob)
	equal(t, j.history, history{Deliveries: 3, Attempts: 2, Strikes: 1, Suspect: true, Replays: "q-1"})
	equal(t, original(stored(t)["jobs"][0]), storedJob)

	// Sinks have stored these keys.
	for want, keyFields := range map[string][]string{"billing:invoices/2/91@1777636800000": nil, "billing:a%2Fb/k": {"id", "@key"}} {
		var c Config
		c.Team, c.KeyFields = storedTeam, keyFields
		f, err := newFields(c.withDefaults())
		check(t, err)
		equal(t, f.identify(&j), nil)
		equal(t, j.IdempotencyKey, want)
	}
}
