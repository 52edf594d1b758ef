package faults

import (
	"bufio"
	"database/sql"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/test/schematest"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

const confluentKafka = "2.16.2"

// confluentPython installs confluent-kafka into the user's cache once, and returns the Python that has it.
var confluentPython = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "orderly", "confluent-kafka-"+confluentKafka)
	python, installed := filepath.Join(dir, "bin", "python"), filepath.Join(dir, "installed")
	if _, err := os.Stat(installed); err == nil {
		return python, nil
	}
	for _, step := range [][]string{
		{"python3", "-m", "venv", dir},
		{python, "-m", "pip", "install", "-q", "--disable-pip-version-check", "--no-compile", "confluent-kafka[avro,protobuf]==" + confluentKafka},
	} {
		if out, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%v: %w: %s", step, err, out)
		}
	}
	return python, os.WriteFile(installed, nil, 0o600)
})

func need[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// descriptorSet writes what protoc would for the producer's schema, with more fields for its key and value.
func descriptorSet(t *testing.T, moreKey, moreValue string) string {
	sources := map[string]string{
		"money.proto": `syntax = "proto3"; package shop; message Money { string amount = 1; }`,
		"order.proto": `syntax = "proto3"; package shop; import "google/protobuf/timestamp.proto"; import "money.proto";
			message Key { string shop = 1; ` + moreKey + ` }
			message Order { string order_id = 1; int64 version = 2; Money total = 3; google.protobuf.Timestamp at = 4; ` + moreValue + ` }`,
	}
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(sources)})}
	var set descriptorpb.FileDescriptorSet
	for _, file := range need(compiler.Compile(t.Context(), "google/protobuf/timestamp.proto", "money.proto", "order.proto"))(t) {
		set.File = append(set.File, protodesc.ToFileDescriptorProto(file))
	}
	path := filepath.Join(t.TempDir(), "descriptors")
	need(0, os.WriteFile(path, need(proto.Marshal(&set))(t), 0o600))(t)
	return path
}

// startConfluentProducer returns a function that sends the next version of every order.
func startConfluentProducer(t *testing.T, p *stagetest.Pipeline, kind, registry string, orders int) (send func()) {
	producer := exec.CommandContext(t.Context(), need(confluentPython())(t), "testdata/confluent_producer.py",
		kind, strings.Join(p.Conn.Brokers, ","), registry, p.Source, fmt.Sprint(orders),
		descriptorSet(t, "", ""), descriptorSet(t, "string zone = 2;", "string note = 5; map<string, string> tags = 6;"))
	producer.Stderr, producer.SysProcAttr = t.Output(), diesWithTheTest()
	requests, answers := need(producer.StdinPipe())(t), bufio.NewReader(need(producer.StdoutPipe())(t))
	need(0, producer.Start())(t)
	t.Cleanup(func() { _ = producer.Wait() }) // the test's context has killed it
	return func() {
		need(io.WriteString(requests, "\n"))(t)
		need(answers.ReadString('\n'))(t)
	}
}

func TestConfluentsAvroAndProtobufReachTypedTablesThroughKills(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"avro", "protobuf"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			testenv.NeedKafka(t)
			testTypedTablesThroughKills(t, kind)
		})
	}
}

func testTypedTablesThroughKills(t *testing.T, kind string) {
	const orders, versions = 500, 6
	postgres, mariadb := testenv.Postgres(t), testenv.MySQL(t)
	databases := []struct {
		id, url, timestamp string
		db                 *sql.DB
	}{{"postgres", postgres, "timestamptz", need(sql.Open("pgx", postgres))(t)}, {"mariadb", mariadb, "datetime(3)", testenv.OpenMySQL(t, mariadb)}}
	defer databases[0].db.Close()
	p, registry := stagetest.New(t, 3), schematest.Start(t)
	name := p.Config.Name
	mapping := []string{"--sql-table", "orders"}
	for _, column := range []string{"shop=@tenant", "id=@order", "version=@version", "total=total.amount", "changed_at=at", "note=note"} {
		mapping = append(mapping, "--sql-column", column)
	}

	// Only the rekey is told of the registry.
	instances := []*instance{newInstance(t, command(t, "rekey"), "--name", name, "--source", p.Source, "--start", "oldest",
		"--schema-registry", registry.URL, "--tenant-field", "@key.shop")}
	hops := []kafka.Hop{{Topic: p.Source, Group: topology.RekeyGroup(name)}, {Topic: topology.ByOrderTopic(name), Group: topology.SequenceGroup(name)}}
	for _, d := range databases {
		need(d.db.ExecContext(t.Context(), "CREATE TABLE orders (shop varchar(20), id varchar(20), version bigint, total decimal(12,2), changed_at "+
			d.timestamp+", note varchar(20), PRIMARY KEY (shop, id))"))(t)
		instances = append(instances, newInstance(t, slices.Concat([]string{command(t, "apply"), "--name", name, "--id", d.id, "--sink", d.url}, mapping)...))
		hops = append(hops, kafka.Hop{Topic: topology.SequencedTopic(name), Group: topology.ApplyGroup(name, d.id)})
	}
	for _, i := range instances {
		i.start(p.Conn.Brokers)
	}
	send := startConfluentProducer(t, p, kind, registry.URL, orders)
	for version := 1; version <= versions; version++ {
		victim := instances[version%len(instances)].await(running)
		send()
		// An applier dies once a database has begun to show this version, and the rekey while it is on the way.
		if victim != instances[0] {
			testenv.Eventually(t, "a row of the new version", func() bool {
				var newest sql.NullInt64
				need(0, databases[version%len(instances)-1].db.QueryRowContext(t.Context(), "SELECT max(version) FROM orders").Scan(&newest))(t)
				return newest.Int64 == int64(version)
			})
		}
		victim.kill()
		victim.start(p.Conn.Brokers)
	}
	need(0, (&kafka.Cluster{Conn: p.Conn, Client: p.Client, Admin: p.Admin}).AwaitHops(t.Context(), hops...))(t)

	for _, d := range databases {
		for n := range orders {
			at := time.Date(2026, 1, 1, 0, 0, n, versions*1e6, time.UTC).Format("2006-01-02 15:04:05.000")
			if d.id == "postgres" {
				at += "Z"
			}
			var right int
			need(0, d.db.QueryRowContext(t.Context(), fmt.Sprintf("SELECT count(*) FROM orders WHERE shop = 'shop-%d' AND id = 'o-%d' AND version = %d "+
				"AND total = %[2]d.%02[3]d AND changed_at = '%s' AND note = 'é %[3]d'", n%3, n, versions, at)).Scan(&right))(t)
			if right != 1 {
				t.Fatalf("%s has no right row for order %d", d.id, n)
			}
		}
		audit := stagetest.Command[tooltest.Audit](t, "", p.Flags("--source", p.Source, "--applier", d.id, "--sink", d.url, "--sql-table", "orders")...)
		if audit.Status != cli.Done {
			t.Errorf("the audit of %s is not clean: %+v", d.id, audit)
		}
	}
	if entries := p.Quarantine(); len(entries) > 0 {
		t.Errorf("%d entries in the quarantine, the first for %s", len(entries), entries[0].Message)
	}
}
