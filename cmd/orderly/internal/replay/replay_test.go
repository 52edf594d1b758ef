package replay_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/testenv"
)

func TestATopicGetsTheRangeAgainInSequence(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		r.to.ToTopic, r.to.OutputKey = r.Output, apply.KeyTenantOrder
		r.CreateTopic(r.Output, 2, nil)
		r.shop()
		r.replay(cli.Done, "--since 40m --dry-run", "6 events of 3 orders", "Nothing was replayed")
		r.replay(cli.Done, "--since 40m --tenant misspelt", "Check the spelling", "Nothing was replayed")
		r.replay(cli.Failed, "--since 40m", "a second time", "nothing was replayed")
		r.replay(cli.Done, "--since 40m --tenant acme --yes", "4 events were delivered again")
		r.replay(cli.BadUsage, "--since 1h --until 20m --order c --yes", "1 more events", "--later")
		r.replay(cli.Done, "--since 1h --until 20m --order c --later omit --yes", "2 events were delivered again")
		r.replay(cli.Done, "--since 1h --until 40m --order a --later deliver --yes", "3 events were delivered again")
		r.Produce(r.event("acme", "a", 4, 0, ""))
		r.running.Drain()
		r.want(fmt.Sprint(r.Versions(r.Output)), "map[acme/acme/a:[1 2 3 2 3 1 2 3 4] acme/acme/b:[1 2 3 2 3] zeta/zeta/c:[1 2 3 1 2]]")
		r.wantClean(true)

		// The audit still finds a replay that repeats or alters an event.
		copies := slices.DeleteFunc(r.Read(r.Output), func(c *kgo.Record) bool { return string(c.Key) != "acme/b" })
		twice, altered := *copies[4], *copies[3]
		altered.Value, altered.Headers[len(altered.Headers)-1].Value = []byte("{}"), []byte("other")
		r.ProduceTo(twice.Partition, &kgo.Record{Topic: r.Output, Key: twice.Key, Value: twice.Value, Headers: twice.Headers},
			&kgo.Record{Topic: r.Output, Key: altered.Key, Value: altered.Value, Headers: altered.Headers})
		if report := r.audit(); report.Repeated != 1 || report.Altered != 1 {
			t.Errorf("the audit has %+v", report.Counts)
		}
	})
}

func TestACompactedTopicGetsEachOrdersLastEvent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.to.ToTopic, r.to.OutputKey = r.Output, apply.KeyOrder
	r.CreateTopic(r.Output, 3, map[string]string{"cleanup.policy": "compact"})
	r.shop()
	r.replay(cli.BadUsage, "--since 1h --until 40m --later omit --yes", "older")
	r.replay(cli.Done, "--since 1h --until 40m --tenant acme --yes")
	r.want(fmt.Sprint(r.Versions(r.Output)), "map[acme/a:[1 2 3 3] acme/b:[1 2 3 3] zeta/c:[1 2 3]]")
	r.wantClean(true)
}

func TestTablesAreRestored(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name        string
		to          sink.Config
		setUp       string
		damage      []string
		query, want string
	}{
		{
			name: "latest", to: sink.Config{Table: "t"},
			damage: []string{"UPDATE t SET payload = '{}' WHERE order_id = 'a'", "DELETE FROM t WHERE order_id = 'b'"},
			query:  "SELECT version FROM t", want: "3 3 3",
		},
		{
			name: "events", to: sink.Config{Table: "t", Mode: sink.Events},
			damage: []string{"UPDATE t SET payload = '{}' WHERE order_id = 'a'", "DELETE FROM t WHERE order_id = 'b' AND version = 2"},
			query:  "SELECT version FROM t ORDER BY order_id, seq", want: "1 2 3 1 2 3 1 2 3",
		},
		{
			name: "columns", to: sink.Config{Table: "t", Mode: sink.Columns, Batch: 1},
			setUp:  "CREATE TABLE t (order_id varchar(9) PRIMARY KEY, f1 text, f2 text, f3 text)",
			damage: []string{"UPDATE t SET f1 = 'wrong' WHERE order_id = 'a'", "DELETE FROM t WHERE order_id = 'b'"},
			query:  "SELECT concat(f1, f2, f3) FROM t ORDER BY order_id", want: "a1a2a3 b1b2b3 c1c2c3",
		},
	} {
		for _, driver := range []string{"sqlite", "pgx", "mysql"} {
			t.Run(c.name+"/"+driver, func(t *testing.T) {
				t.Parallel()
				r := newRig(t)
				r.to.Sink = c.to
				if driver == "pgx" {
					r.to.InPlace.Config = r.Rekey().Events
				}
				r.database(driver)
				if c.setUp != "" {
					r.execute(c.setUp)
				}
				r.shop()
				r.execute(c.damage...)
				r.wantClean(false)
				r.replay(cli.Done, "--since 1h --until 40m --yes", "6 of them are from --until on", "9 events were delivered again")
				r.want(r.column(c.query), c.want)
				r.wantClean(true)
			})
		}
	}
}

const logStatement = "INSERT INTO log (id, version) VALUES (@order, @version)"

func (r *rig) logged(order string) string {
	return r.column("SELECT version FROM log WHERE id = '" + order + "' ORDER BY rowid")
}

func TestAStatementRunsAgainOnlyWithConsent(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		r.database("sqlite")
		r.execute("CREATE TABLE log (id text, version int)")
		r.to.Sink.Statement = logStatement
		r.shop()
		r.replay(cli.Failed, "--since 1h", "statement runs a second time", "nothing was replayed")
		if result := r.command("yes\n", "replay", "--applier", "main", "--since", "40m", "--order", "b"); result.Status != cli.Done {
			t.Fatal(result)
		}
		r.want(r.logged("a")+", "+r.logged("b"), "1 2 3, 1 2 3 2 3")
		r.wantClean(true)

		// A table is rebuilt exactly if the applier is stopped first, whatever arrives meanwhile.
		r.running.Stop()
		r.execute("DELETE FROM log", `DELETE FROM "orderly_`+r.Config.Name+`_applied"`)
		r.Produce(r.event("acme", "b", 4, 0, ""))
		r.replay(cli.Done, "--since 1h --yes --detach", "not running", "has yet to finish")
		r.replay(cli.Failed, "--since 1h --yes", "has not finished")
		r.start()
		r.replay(cli.Done, "--status", "9 events were delivered again")
		r.running.Drain()
		r.want(r.logged("a")+", "+r.logged("b"), "1 2 3, 1 2 3 4")
		r.wantClean(true)
	})
}

func TestARestoredDatabaseGetsTheReplayToo(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.database("sqlite")
	r.execute("CREATE TABLE log (id text, version int)")
	r.to.Sink.Statement, r.to.Sink.Table = logStatement, "applied"
	r.shop()
	r.running.Stop()
	tables := []string{"log", "applied", "orderly__positions"}
	for _, table := range tables {
		r.execute("CREATE TABLE backup_" + table + " AS SELECT * FROM " + table)
	}
	r.start()
	r.replay(cli.Done, "--since 40m --order a --yes")
	r.Produce(r.event("acme", "a", 4, 0, ""))
	r.running.Drain().Stop()
	for _, table := range tables {
		r.execute("DELETE FROM "+table, "INSERT INTO "+table+" SELECT * FROM backup_"+table)
	}
	r.start()
	testenv.Eventually(t, "the catch-up", func() bool { return strings.HasSuffix(r.logged("a"), "4") })
	r.want(r.logged("a"), "1 2 3 2 3 4")
}

func refusing(word string, status int) func(order, body string) int {
	return func(_, body string) int {
		if strings.Contains(body, word) {
			return status
		}
		return http.StatusOK
	}
}

func TestCorrectionsStayAndWhatWasDiscardedOrErasedDoesNotReturn(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		e := r.endpoint()
		r.to.OutageLimit = 1
		e.answerWith(refusing("bad", http.StatusUnprocessableEntity))
		r.shop()
		r.Produce(r.event("acme", "a", 4, 5, `,"bad":1`), r.event("acme", "b", 4, 5, `,"bad":1`), r.event("acme", "a", 5, 4, ""))
		testenv.Eventually(t, "two entries", func() bool { return len(r.Quarantine()) == 2 })
		e.answerWith(nil)
		corrected := string(r.event("acme", "a", 4, 5, `,"corrected":1`).Value)
		for _, args := range []string{"quarantine replay --order a --payload -", "quarantine discard --order b"} {
			if result := r.command(corrected, strings.Fields(args)...); result.Status != cli.Done {
				t.Fatal(result)
			}
		}
		testenv.Eventually(t, "the order goes on", func() bool { return strings.Contains(e.String(), "4! 5") })
		records, err := topology.Dial(t.Context(), r.Conn, r.Config.Name)
		if err != nil {
			t.Fatal(err)
		}
		defer records.Cluster.Close()
		if err := erasure.Add(t.Context(), records.Settings, "zeta", ""); err != nil {
			t.Fatal(err)
		}
		r.replay(cli.Done, "--since 20m --yes", "called a second time", "1 events of erased orders", "4 events were delivered again")
		r.want(e.String(), "map[a:[1 2 3 4! 5 3 4! 5] b:[1 2 3 3] c:[1 2 3]]")
		r.replay(cli.Done, "--since 20m --tenant acme --order b --yes")
		for _, setting := range r.Read(catalog.SettingsTopic(r.Config.Name)) {
			if strings.Contains(string(setting.Value), "acme") {
				t.Errorf("the settings, which cannot be erased, name a tenant: %s", setting.Value)
			}
		}
	})
}

func TestARejectionIsReportedAndParksNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	e := r.endpoint()
	r.shop()
	e.answerWith(refusing("f2", http.StatusUnprocessableEntity))
	r.replay(cli.Findings, "--since 1h --yes", "6 events were delivered again", "3 were rejected", "version 2")
	r.Produce(r.event("acme", "a", 4, 0, ""))
	r.running.Drain()
	r.want(e.String(), "map[a:[1 2 3 1 3 4] b:[1 2 3 1 3] c:[1 2 3 1 3]]")
	if result := r.command("", "quarantine", "list", "--notes"); result.Status != cli.Done || strings.Count(result.Out, "rejected version 2") != 3 {
		t.Errorf("the notes are %+v", result)
	}
}

func TestLiveEventsWaitUntilAReplayIsCancelled(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	e := r.endpoint()
	r.shop()
	e.answerWith(refusing("a2", http.StatusConflict))
	r.replay(cli.Done, "--since 1h --order a --yes --detach")
	testenv.Eventually(t, "the replay is stuck", func() bool { return strings.Contains(e.String(), "a:[1 2 3 1]") })
	r.running.Stop()
	r.Produce(r.event("acme", "a", 4, 0, ""))
	r.start()
	testenv.Eventually(t, "it tries again", func() bool { return r.running.Count("retries") > 2 })
	r.want(e.String(), "map[a:[1 2 3 1] b:[1 2 3] c:[1 2 3]]")
	r.replay(cli.Done, "--cancel", "is cancelled")
	r.running.Drain()
	r.want(e.String(), "map[a:[1 2 3 1 4] b:[1 2 3] c:[1 2 3]]")
	r.replay(cli.Findings, "--status", "is cancelled")
}

func TestARangeThatHasLeftKafkaIsNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.to.InPlace.Config = r.Rekey().Events
	e := r.endpoint()
	r.shop()
	trim := func(topic string, most int64) {
		cuts := kafka.Offsets{}
		for _, record := range r.Read(topic) {
			cuts.Set(topic, record.Partition, min(record.Offset+1, most))
		}
		if deleted, err := r.Admin.DeleteRecords(t.Context(), cuts.Admin()); err != nil || deleted.Error() != nil {
			t.Fatal(err, deleted)
		}
	}
	trim(r.Source, 1)
	r.replay(cli.Findings, "--since 1h --order a --yes", "no longer all in Kafka", r.Source+" no longer has", "2 events were delivered again")
	r.want(e.String(), "map[a:[1 2 3 2 3] b:[1 2 3] c:[1 2 3]]")
	trim(topology.JournalTopic(topology.ApplyGroup(r.Config.Name, "main")), kafka.Forever)
	r.replay(cli.Findings, "--since 1h --yes", "no longer all in Kafka", "retention has deleted", "Nothing was replayed")
}

func TestAnEndpointsApplierRunsWithoutItsJournal(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	e := r.endpoint()
	r.shop()
	r.running.Stop()
	journal := topology.JournalTopic(topology.ApplyGroup(r.Config.Name, "main"))
	if _, err := r.Admin.DeleteTopic(t.Context(), journal); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "the journal is deleted", func() bool {
		topics, err := r.Admin.ListTopics(t.Context())
		return err == nil && !topics.Has(journal)
	})
	for i, noCreate := range []bool{true, false} {
		r.to.Stage.NoCreate = noCreate
		r.Produce(r.event("acme", "a", 4+i, 0, ""))
		r.start()
		r.running.Drain()
		if noCreate {
			r.replay(cli.Failed, "--since 1h --yes", "does not list what it delivers", journal)
			r.running.Stop()
		}
	}
	r.replay(cli.Findings, "--since 1h --yes", "did not list its deliveries until", "1 events were delivered again")
	r.want(e.String(), "map[a:[1 2 3 4 5 5] b:[1 2 3] c:[1 2 3]]")
}

func TestFlagsThatCannotWork(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.to.ToTopic = r.Output
	r.Produce(r.event("zeta", "a", 1, 5, ""))
	r.shop()
	r.replay(cli.BadUsage, "", "--since")
	r.replay(cli.BadUsage, "--since soon", "--since")
	r.replay(cli.BadUsage, "--since 1h --until 2h", "after")
	r.replay(cli.BadUsage, "--since 1h --tenant=", "is empty")
	r.replay(cli.BadUsage, "--since 1h --order a --yes", "2 tenants", "--tenant")
	r.replay(cli.BadUsage, "--cancel --order a", "no selection")
	r.replay(cli.Failed, "--status", "no replay")
	r.replay(cli.Failed, "--since 1h --applier other", "no applier")
	r.replay(cli.Done, "--since 1m --json", `"outcome": "not_started"`)
}
