package faults

import (
	"database/sql"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/replay"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

var replayScale = flag.Int("replay-scale", 1, "multiplies the orders of TestAReplayIsExactThroughKills")

// replayed is a destination of TestAReplayIsExactThroughKills.
type replayed struct {
	flags  []string
	orders int
	// sink is for the audit.
	sink sink.Config
	// effects returns each order's versions as they took effect. It is nil for a table, which the audit reads.
	effects func() map[string][]string
	// damage is done before the replay.
	damage func()
}

// TestAReplayIsExactThroughKills kills the applier twice in a replay, while new events of every order wait.
func TestAReplayIsExactThroughKills(t *testing.T) {
	testenv.NeedKafka(t)
	for name, open := range map[string]func(*stagetest.Pipeline) replayed{
		"topic": replayedTopic, "statement": replayedStatement, "columns": replayedColumns, "http": replayedEndpoint,
	} {
		for _, way := range []string{"rekey", "in_place"} {
			t.Run(name+"/"+way, func(t *testing.T) {
				t.Parallel()
				p := stagetest.New(t, 4)
				replayThroughKills(t, p, open(p), way == "in_place")
			})
		}
	}
}

func replayThroughKills(t *testing.T, p *stagetest.Pipeline, to replayed, inPlace bool) {
	const versions = 5
	orders := to.orders * *replayScale
	produce := func(version int) {
		records := make([]*kgo.Record, orders)
		for i := range records {
			records[i] = p.Raw(fmt.Sprint("t", i%20), fmt.Sprintf(`{"tenant_id":"t%d","order_id":"o%d","version":%d,"f%[3]d":%[2]d}`, i%20, i, version))
		}
		p.Produce(records...)
	}
	s := &scene{Pipeline: p, kafka: &kafka.Cluster{Conn: p.Conn, Client: p.Client, Admin: p.Admin}}
	group := topology.ApplyGroup(p.Config.Name, "main")
	args := slices.Concat([]string{command(t, "apply"), "--name", p.Config.Name, "--window-records", "500"}, to.flags)
	if inPlace {
		args, s.hops = append(args, "--source", p.Source, "--start", "oldest"), []kafka.Hop{{Topic: p.Source, Group: group}}
	} else {
		p.Start(p.Rekey())
	}
	applier := newInstance(t, args...).start(p.Conn.Brokers).await(running)
	for version := 1; version <= versions; version++ {
		produce(version)
	}
	s.drain()
	if to.damage != nil {
		to.damage()
	}

	// The applier is stopped for the request, so that the new events are sure to come after the replay.
	applier.stop()
	produce(versions + 1)
	run := func(flags ...string) {
		if result := stagetest.Command[tooltest.Replay](t, "", p.Flags(append(flags, "--applier", "main")...)...); result.Status != cli.Done {
			t.Fatalf("%+v", result)
		}
	}
	run("--since", "1h", "--yes", "--detach")
	committed := watchReplay(s, group)
	for range 2 {
		reached := committed()
		applier.start(p.Conn.Brokers)
		testenv.Eventually(t, "the replay commits", func() bool { return committed() > reached })
		applier.kill()
		t.Logf("killed with %d of %d events committed", committed(), orders*versions)
	}
	applier.start(p.Conn.Brokers)
	run("--status")
	s.drain()
	if got := committed(); got != int64(orders*versions) {
		t.Errorf("the replay counted %d events of %d", got, orders*versions)
	}
	if to.effects != nil {
		effects := to.effects()
		for i := range orders {
			if got := fmt.Sprint(effects["o"+strconv.Itoa(i)]); got != "[1 2 3 4 5 1 2 3 4 5 6]" {
				t.Fatalf("order o%d has %s", i, got)
			}
		}
	}
	report, err := tooltest.AuditRun(t.Context(), tooltest.AuditConfig{Address: p.Config.Address, Sink: to.sink})
	s.check(err)
	if readable := to.sink.URL != "" || to.flags[0] == "--to-topic"; report.Clean != readable || report.Violations() > 0 {
		t.Errorf("the audit has %+v", report)
	}
	applier.stop()
}

// TestLiveEventsNeverComeBetweenReplayedOnes replays while every order gets new events, and one of two instances is
// killed. Each order must get its versions up to some point, those again, and then the rest.
func TestLiveEventsNeverComeBetweenReplayedOnes(t *testing.T) {
	testenv.NeedKafka(t)
	for name, open := range map[string]func(*stagetest.Pipeline) replayed{"topic": replayedTopic, "statement": replayedStatement} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const orders, before = 100, 30
			p := stagetest.New(t, 4)
			to, group := open(p), topology.ApplyGroup(p.Config.Name, "main")
			s := &scene{Pipeline: p, kafka: &kafka.Cluster{Conn: p.Conn, Client: p.Client, Admin: p.Admin}}
			p.Start(p.Rekey())
			args := slices.Concat([]string{command(t, "apply"), "--name", p.Config.Name, "--window-records", "50"}, to.flags)
			victim := newInstance(t, args...).start(p.Conn.Brokers)
			other := newInstance(t, args...).start(p.Conn.Brokers).await(running)
			var versions []string
			produce := func() {
				versions = append(versions, strconv.Itoa(len(versions)+1))
				records := make([]*kgo.Record, orders)
				for i := range records {
					records[i] = p.Event("t", fmt.Sprint("o", i), len(versions))
				}
				p.Produce(records...)
			}
			for range before {
				produce()
			}
			s.drain()
			ended := make(chan stagetest.Result, 1)
			go func() {
				ended <- stagetest.Command[tooltest.Replay](t, "", p.Flags("--applier", "main", "--since", "1h", "--yes")...)
			}()
			committed := watchReplay(s, group)
			testenv.Eventually(t, "the replay commits", func() bool {
				if len(versions) < 3*before {
					produce()
				}
				return committed() > 0
			})
			victim.kill()
			produce()
			victim.start(p.Conn.Brokers)
			if result := <-ended; result.Status != cli.Done {
				t.Fatalf("%+v", result)
			}
			produce()
			s.drain()
			effects := to.effects()
			for order, got := range effects {
				again := len(got) - len(versions)
				if again < before || again > len(versions) || !slices.Equal(got, slices.Concat(versions[:again], versions)) {
					t.Fatalf("order %s has %v", order, got)
				}
			}
			report, err := tooltest.AuditRun(t.Context(), tooltest.AuditConfig{Address: p.Config.Address, Sink: to.sink})
			if err != nil || !report.Clean || len(effects) != orders {
				t.Errorf("%d orders, and the audit has %+v, %v", len(effects), report, err)
			}
			victim.await(running).stop()
			other.stop()
		})
	}
}

// watchReplay returns a function that gives how many events of a replay have committed.
func watchReplay(s *scene, group string) func() int64 {
	table, next, events := group+"-table", map[int32]int64{}, map[int32]int64{}
	return func() (sum int64) {
		ends, err := s.kafka.StableEnds(s.T.Context(), table) // a killed applier's transaction stays open
		s.check(err)
		spans := map[int32]kafka.Span{}
		for partition, end := range ends[table] {
			spans[partition], next[partition] = kafka.Span{From: next[partition], To: end}, end
		}
		s.check(s.kafka.Read(s.T.Context(), table, spans, func(r *codecs.Record) error {
			if string(r.Key) != formats.FeedKey {
				return nil
			}
			progress, err := replay.DecodeProgress(r.Value)
			events[r.Partition] = progress.Events
			return err
		}))
		for _, n := range events {
			sum += n
		}
		return sum
	}
}

func replayedTopic(p *stagetest.Pipeline) replayed {
	return replayed{flags: []string{"--to-topic", p.Output}, orders: 20_000, effects: func() map[string][]string {
		effects := map[string][]string{}
		for _, r := range p.Read(p.Output) {
			record := formats.FromKafka(r)
			effects[string(r.Key)] = append(effects[string(r.Key)], string(record.Header(codecs.HeaderVersion)))
		}
		return effects
	}}
}

func newPostgres(t testing.TB, table string) (url string, db *sql.DB) {
	url = testenv.Postgres(t)
	db, err := sql.Open("pgx", url)
	if err == nil {
		t.Cleanup(func() { _ = db.Close() })
		_, err = db.Exec(table)
	}
	if err != nil {
		t.Fatal(err)
	}
	return url, db
}

func replayedStatement(p *stagetest.Pipeline) replayed {
	url, db := newPostgres(p.T, "CREATE TABLE log (seq bigserial, id text, version text)")
	flags := []string{"--sink", url, "--sql-statement", "INSERT INTO log (id, version) VALUES (@order, @version)"}
	return replayed{flags: flags, orders: 600, sink: sink.Config{URL: url}, effects: func() map[string][]string {
		rows, err := db.Query("SELECT id, version FROM log ORDER BY seq")
		if err != nil {
			p.T.Fatal(err)
		}
		defer rows.Close()
		effects := map[string][]string{}
		for err == nil && rows.Next() {
			var order, version string
			err = rows.Scan(&order, &version)
			effects[order] = append(effects[order], version)
		}
		if err != nil || rows.Err() != nil {
			p.T.Fatal(err, rows.Err())
		}
		return effects
	}}
}

func replayedColumns(p *stagetest.Pipeline) replayed {
	url, db := newPostgres(p.T, "CREATE TABLE orders (order_id text PRIMARY KEY, version int, f1 int, f3 int, f6 int)")
	flags := []string{"--sink", url, "--sql-mode", "columns", "--sql-table", "orders"}
	return replayed{flags: flags, orders: 4000, sink: sink.Config{URL: url, Table: "orders"}, damage: func() {
		if _, err := db.Exec("UPDATE orders SET f1 = -1; DELETE FROM orders WHERE f3 % 2 = 0"); err != nil {
			p.T.Fatal(err)
		}
	}}
}

func replayedEndpoint(p *stagetest.Pipeline) replayed {
	var mu sync.Mutex
	seen, effects := map[string]bool{}, map[string][]string{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		mu.Lock()
		defer mu.Unlock()
		if key, order := r.Header.Get("Idempotency-Key"), r.Header.Get("Orderly-Order"); !seen[key] {
			seen[key], effects[order] = true, append(effects[order], r.Header.Get("Orderly-Version"))
		}
	}))
	p.T.Cleanup(server.Close)
	return replayed{flags: []string{"--sink", server.URL}, orders: 1000, effects: func() map[string][]string {
		mu.Lock()
		defer mu.Unlock()
		return effects
	}}
}
