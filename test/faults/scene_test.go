package faults

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/load"
	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// scene is the shipped binaries on a skewed workload: rekey, an applier to a topic, and with Postgres
// an applier to that.
type scene struct {
	*stagetest.Pipeline
	kafka      *kafka.Cluster
	sinkURL    string // of Postgres, or empty
	spec       load.Spec
	instances  []*instance
	brokerAway atomic.Bool
	// hops, if set, are what drain waits for, in a scene with other stages.
	hops []kafka.Hop
}

func newScene(t testing.TB, cluster *testenv.Cluster, sinkURL string, events int64, copies int, flags ...string) *scene {
	s := &scene{Pipeline: stagetest.On(t, cluster, 24), sinkURL: sinkURL, spec: load.Default()}
	s.kafka = &kafka.Cluster{Conn: s.Conn, Client: s.Client, Admin: s.Admin}
	s.spec.Events, s.spec.Disorder, s.spec.Duplicates, s.spec.Live = events, 0.2, 0.05, int(min(events/50, 10_000))
	stages := [][]string{{command(t, "rekey"), "--source", s.Source, "--start", "oldest"}, {command(t, "apply"), "--to-topic", s.Output}}
	if sinkURL != "" {
		stages = append(stages, []string{command(t, "apply"), "--id", "sql", "--sink", sinkURL})
	}
	for range copies {
		for _, stage := range stages {
			s.instances = append(s.instances, newInstance(t, slices.Concat(stage, []string{"--name", s.Config.Name}, flags)...))
		}
	}
	return s
}

func (s *scene) startAll() {
	for _, i := range s.instances {
		i.start(s.Conn.Brokers)
	}
	for _, i := range s.instances {
		i.await(running)
	}
}

// produce starts sending the workload, and returns a function that waits for the end of that.
func (s *scene) produce() func() {
	return s.sending(func(client *kgo.Client) error {
		_, err := s.spec.Produce(s.T.Context(), client, s.Source)
		return err
	})
}

// produceInParts sends as many records as it is told, each part over about two seconds, and in the end the rest.
func (s *scene) produceInParts(parts <-chan int64) func() {
	return s.sending(func(client *kgo.Client) error {
		const steps, step = 40, 50 * time.Millisecond
		ctx, failure := s.T.Context(), kgo.AbortingFirstErrPromise(client)
		var left, part int64
		for e := range s.spec.All() {
			if left == 0 {
				part = <-parts
				left = cmp.Or(part, -1)
			}
			left--
			if part > steps && left%(part/steps) == 0 && wait.Sleep(ctx, step) != nil {
				break
			}
			client.Produce(ctx, &kgo.Record{Topic: s.Source, Key: []byte(e.Tenant), Value: e.Value}, failure.Promise())
		}
		return errors.Join(client.Flush(ctx), failure.Err())
	})
}

func (s *scene) sending(send func(*kgo.Client) error) func() {
	client, err := s.kafka.NewClient(kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)), kgo.MaxBufferedRecords(100_000), kgo.UnknownTopicRetries(-1))
	s.check(err)
	result := make(chan error, 1)
	go func() {
		defer client.Close()
		result <- send(client)
	}()
	return func() { s.check(<-result) }
}

func (s *scene) check(err error) {
	s.T.Helper()
	if err != nil {
		s.T.Fatal(err)
	}
}

func (s *scene) drain() {
	s.T.Helper()
	ctx, cancel := context.WithTimeout(s.T.Context(), 3*time.Minute+time.Duration(s.spec.Events)*100*time.Microsecond)
	defer cancel()
	name := s.Config.Name
	hops := []kafka.Hop{
		{Topic: s.Source, Group: topology.RekeyGroup(name)},
		{Topic: topology.ByOrderTopic(name), Group: topology.SequenceGroup(name)},
		{Topic: topology.SequencedTopic(name), Group: topology.ApplyGroup(name, "main")},
	}
	if s.sinkURL != "" {
		hops = append(hops, kafka.Hop{Topic: topology.SequencedTopic(name), Group: topology.ApplyGroup(name, "sql")})
	}
	if s.hops != nil {
		hops = s.hops
	}
	s.check(s.kafka.AwaitHops(ctx, hops...))
}

// verify checks the outputs against the generator, and then with the audit.
func (s *scene) verify() {
	s.T.Helper()
	s.drain()
	ctx, checker := s.T.Context(), load.NewChecker(s.spec)
	s.check(s.kafka.ReadAll(ctx, s.Output, func(r *codecs.Record) error {
		checker.See(r.Key, r.Value)
		return nil
	}))
	s.check(checker.Err())
	config := tooltest.AuditConfig{Address: s.Config.Address, Source: s.Source}
	if s.sinkURL != "" {
		s.verifyRows()
		config.Sink = sink.Config{URL: s.sinkURL}
	}
	report, err := tooltest.AuditRun(ctx, config)
	s.check(err)
	s.T.Logf("audit: %+v", report)
	if !report.Clean || len(s.Quarantine()) > 0 {
		s.T.Errorf("the audit is not clean, or something is quarantined")
	}
	for _, i := range s.instances {
		if i.cmd != nil {
			i.stop()
		}
	}
}

func (s *scene) verifyRows() {
	if current := s.currentRows(); current != s.spec.Orders() {
		s.T.Errorf("Postgres has the last version of %d orders of %d", current, s.spec.Orders())
	}
}

// currentRows counts the orders of which Postgres has the last version.
func (s *scene) currentRows() (current int64) {
	db := s.connect(s.sinkURL)
	defer db.Close(s.T.Context())
	rows, err := db.Query(s.T.Context(), "SELECT order_id, version FROM "+s.table())
	s.check(err)
	var order string
	var version int64
	_, err = pgx.ForEachRow(rows, []any{&order, &version}, func() error {
		if version == s.spec.LastVersion(order) {
			current++
		}
		return nil
	})
	s.check(err)
	return current
}
