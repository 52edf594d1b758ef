package work_test

import (
	"database/sql"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/orderly/orderly/cmd/orderly/internal/plan"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/servers"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
	"github.com/orderly/orderly/test/worktest"
)

// queue makes a source with the payloads, and returns the flags that name it.
func queue(c *testenv.Cluster, payloads ...string) (work.Queue, []string) {
	var q work.Queue
	q.Name = c.Name("work")
	q.Group, q.Source = q.Name+"-g", q.Name+".jobs"
	c.CreateTopic(q.Source, 1, nil)
	for _, payload := range payloads {
		c.Produce(&kgo.Record{Topic: q.Source, Value: []byte(payload)})
	}
	return q, []string{"--brokers", strings.Join(c.Conn.Brokers, ","), "--name", q.Name, "--group", q.Group, "--source", q.Source}
}

func expect(t *testing.T, status int, text string, args ...[]string) {
	t.Helper()
	if result := stagetest.Command[orderly](t, "", slices.Concat(args...)...); result.Status != status || !strings.Contains(result.Out+result.Err, text) {
		t.Errorf("%v: got %+v, want status %d and %q", args, result, status, text)
	}
}

func TestASQLSinkKeepsOneRowPerKey(t *testing.T) {
	for _, engine := range []string{"sqlite", "pgx"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			where := filepath.Join(t.TempDir(), "jobs.db")
			url := "sqlite:" + where
			if engine == "pgx" {
				where = testenv.Postgres(t)
				url = where
			}
			c := testenv.Kafka(t)
			q, flags := queue(c, `{"id":"a/\u0000é"}`, `{"id":2}`, `{"id":"2"}`)
			worker := worktest.Spawn(t, slices.Concat([]string{"work", "--sink", url, "--key-field", "id", "--binary"}, flags)...)
			worktest.Settle(t, c, q.Team, q.Source)
			terminate(t, worker)

			db, err := sql.Open(engine, where)
			must(t, err)
			defer db.Close()
			var rows int
			var last string
			var payload []byte
			table := ` FROM "orderly_` + q.Name + `_jobs"`
			must(t, db.QueryRow(`SELECT (SELECT count(*)`+table+`), idempotency_key, payload`+table+` ORDER BY 2 DESC LIMIT 1`).Scan(&rows, &last, &payload))
			if rows != 2 || last != q.Group+":a%2F%00%C3%A9" || string(payload) != `{"id":"a/\u0000é"}` {
				t.Errorf("%d rows, the last with key %q and payload %q", rows, last, payload)
			}
			expect(t, cli.Failed, "would take effect twice", []string{"work", "--sink", url}, flags)
		})
	}
}

func TestTheLedgerHasAKeyBeforeItsCall(t *testing.T) {
	t.Parallel()
	c := testenv.Kafka(t)
	q, flags := queue(c, `{"id":1}`, `{"id":1}`, `{"id":2}`)
	ledger := filepath.Join(t.TempDir(), "ledger.db")
	db, err := sql.Open("sqlite", ledger)
	must(t, err)
	defer db.Close()
	var mu sync.Mutex
	var keys []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		key, rows := strings.Trim(r.Header.Get("Idempotency-Key"), `"`), 0
		if err := db.QueryRow(`SELECT count(*) FROM "orderly_`+q.Name+`_applied" WHERE idempotency_key = ?`, key).Scan(&rows); err != nil || rows != 1 {
			t.Errorf("the ledger has %d rows for %s: %v", rows, key, err)
		}
		body, _ := io.ReadAll(r.Body)
		keys = append(keys, strings.TrimPrefix(key, q.Group))
		if string(body) == `{"id":2}` && len(keys) == 2 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	worker := worktest.Spawn(t, slices.Concat([]string{"work", "--sink", server.URL, "--ledger", "sqlite:" + ledger, "--key-field", "id", "--workers", "1"}, flags)...)
	worktest.Settle(t, c, q.Team, q.Source)
	terminate(t, worker)
	mu.Lock()
	defer mu.Unlock()
	if !slices.Equal(keys, []string{":1", ":2", ":2"}) {
		t.Errorf("the calls had the keys %v", keys)
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	c := testenv.Kafka(t)
	q, flags := queue(c)
	check, run := []string{"work", "check"}, []string{"work", "--sink", "sqlite:" + filepath.Join(t.TempDir(), "db")}
	withSource := func(topic string) []string { return slices.Concat(flags[:len(flags)-1], []string{topic}) }
	expect(t, cli.Done, "as Kafka 4.2 and later do", check, flags)
	expect(t, cli.Done, "the first worker sets share.isolation.level", check, flags)
	expect(t, cli.Findings, "--add-config share.auto.offset.reset=earliest", check, flags, []string{"--no-create"})
	expect(t, cli.Findings, "does not exist", check, withSource(q.Name+".none"))
	expect(t, cli.BadUsage, "give one destination", []string{"work"}, flags)
	expect(t, cli.BadUsage, "at least 2", run, flags, []string{"--max-attempts", "1"})
	expect(t, cli.BadUsage, "at least 1s", run, flags, []string{"--sweep-every", "1ms"})
	expect(t, cli.BadUsage, "is not oldest", []string{"work", "seek", "--to", "17"}, flags)
	expect(t, cli.Failed, "nothing was moved", []string{"work", "seek", "--to", "newest"}, flags)
	expect(t, cli.Failed, "a job has none", run, flags, []string{"--sql-mode", "latest"})
	expect(t, cli.Failed, "a job has no tenant", run, flags, []string{"--sql-statement", "SELECT @order"})
	expect(t, cli.Failed, "has no offsets", []string{"work", "migrate", "run", "--from-group", q.Name + "-typo"}, run[1:], flags)

	sequenced := q.Name + ".sequenced"
	c.CreateTopic(sequenced, 1, nil)
	expect(t, cli.Failed, "--unordered", run, withSource(sequenced))
	expect(t, cli.Done, "", check, withSource(sequenced), []string{"--unordered"})

	must(t, c.Admin.CommitAllOffsets(t.Context(), q.Name+"-old", kafka.Offsets{q.Source: {0: 0}}.Admin()))
	withOldGroup := slices.Clone(flags)
	withOldGroup[slices.Index(flags, q.Group)] = q.Name + "-old"
	expect(t, cli.Findings, "it is a consumer group", check, withOldGroup)

	worktest.SetGroup(t, c, q.Group, "share.isolation.level", "read_uncommitted")
	worktest.SetGroup(t, c, q.Group, "share.delivery.count.limit", "2")
	testenv.Eventually(t, "the settings", func() bool {
		return strings.Contains(stagetest.Command[orderly](t, "", slices.Concat(check, flags)...).Out, "share.delivery.count.limit=5")
	})
	expect(t, cli.Failed, "aborted transactions are run", run, flags)
}

func TestCheckRefusesAnOldBroker(t *testing.T) {
	t.Parallel()
	_, flags := queue(testenv.Embedded(t, kfake.MaxVersions(kversion.V4_1_0())))
	expect(t, cli.Findings, "upgrade to Kafka 4.2", []string{"work", "check"}, flags)
}

func TestCheckOnALockedDownKafka(t *testing.T) {
	if os.Getenv("ORDERLY_TEST_LONG") != "1" {
		t.Skip("starts its own broker; set ORDERLY_TEST_LONG=1")
	}
	t.Parallel()
	c, brokers := testenv.OwnKafka(t, servers.KafkaOptions{
		FormatArgs: []string{"--feature", "share.version=0"},
		Listeners:  map[string]string{"USERS": "SASL_PLAINTEXT"},
		Properties: map[string]string{
			"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:ANONYMOUS",
			"listener.name.users.sasl.enabled.mechanisms": "PLAIN",
			"listener.name.users.plain.sasl.jaas.config":  `org.apache.kafka.common.security.plain.PlainLoginModule required user_worker="secret";`,
		},
	})
	q, flags := queue(c)
	check := []string{"work", "check"}
	expect(t, cli.Findings, "--feature share.version=1", check, flags)
	upgrade(t, c)
	needs := planOf(t, flags)

	password := filepath.Join(t.TempDir(), "password")
	must(t, os.WriteFile(password, []byte("secret"), 0o600))
	flags = append(flags[2:], "--brokers", brokers.ListenerAddrs("USERS")[0], "--sasl", "plain", "--sasl-user", "worker", "--sasl-password-file", password)
	expect(t, cli.Findings, "--operation Read --operation DescribeConfigs --topic "+q.Source, check, flags)
	expect(t, cli.Findings, "--operation Read --group "+q.Group, check, flags)

	grant(t, c, needs)
	testenv.Eventually(t, "the rights", func() bool {
		return stagetest.Command[orderly](t, "", slices.Concat(check, flags)...).Status == cli.Done
	})
	run := slices.Concat([]string{"work", "--sink", "sqlite:" + filepath.Join(t.TempDir(), "db")}, flags)
	job := func() { c.Produce(&kgo.Record{Topic: q.Source, Value: []byte(`{}`)}) }
	job()
	worker := worktest.Spawn(t, run...)
	worktest.Settle(t, c, q.Team, q.Source)
	terminate(t, worker)

	// The same rights are enough for the sweep.
	job()
	worktest.Drop(t, c, q.Group, q.Source, 0)
	worker = worktest.Spawn(t, run...)
	testenv.Eventually(t, "the rescue", func() bool { return len(c.Read(q.Stage()+"-repair")) == 1 })
	worktest.Settle(t, c, q.Team, q.Source)
	terminate(t, worker)
}

func planOf(t *testing.T, flags []string) (needs plan.Needs) {
	result := stagetest.Command[plan.Command](t, "", slices.Concat(flags, []string{"--json"})...)
	if json.Unmarshal([]byte(result.Out), &needs) != nil {
		t.Fatalf("%+v", result)
	}
	return needs
}

func TestThePlansTopicsAreEnough(t *testing.T) {
	t.Parallel()
	c := testenv.Kafka(t)
	q, flags := queue(c, `{}`)
	needs := planOf(t, flags)
	for _, topic := range needs.Topics {
		c.CreateTopic(topic.Name, topic.Partitions, topic.Config)
	}
	for _, group := range needs.Groups {
		worktest.SetGroup(t, c, group, "share.auto.offset.reset", "earliest")
		worktest.SetGroup(t, c, group, "share.isolation.level", "read_committed")
	}
	flags = append(flags, "--no-create")
	testenv.Eventually(t, "the settings", func() bool {
		return stagetest.Command[orderly](t, "", slices.Concat([]string{"work", "check"}, flags)...).Status == cli.Done
	})
	worker := worktest.Spawn(t, slices.Concat([]string{"work", "--sink", "sqlite:" + filepath.Join(t.TempDir(), "db")}, flags)...)
	worktest.Settle(t, c, q.Team, q.Source)
	terminate(t, worker)
}
