package catalog_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/embedded"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// stream is a topic of ten records, all of which the pipeline's one stage has read.
type stream struct {
	t       *testing.T
	records *catalog.Catalog
	topic   *kafka.Topic
}

func (s *stream) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func newStream(t *testing.T, c conn.Config, name string) *stream {
	s, ctx := &stream{t: t}, t.Context()
	cluster, err := kafka.Dial(ctx, c)
	s.check(err)
	t.Cleanup(cluster.Close)
	s.records, err = catalog.Creation{}.Open(ctx, cluster, name)
	s.check(err)
	s.topic, err = cluster.Create(ctx, topology.SequencedTopic(name), 1, 1, map[string]string{})
	s.check(err)
	for range 10 {
		s.check(cluster.Client.ProduceSync(ctx, &kgo.Record{Topic: s.topic.Name}).FirstErr())
	}
	stage := &catalog.Stage{Group: name + ".stage", Topics: map[string]catalog.Topic{s.topic.Name: {Read: true}}}
	s.check(s.records.UpdateStage(ctx, stage.Group, func(*catalog.Stage) (*catalog.Stage, error) { return stage, nil }))
	s.commit(stage.Group, 10)
	return s
}

func (s *stream) commit(group string, next int64) {
	s.check(catalog.Position{{Topic: s.topic.Name, At: next}}.Commit(s.t.Context(), s.records.Cluster, group))
}

func (s *stream) oldest() int64 {
	starts, err := s.records.Cluster.Starts(s.t.Context(), s.topic.Name)
	s.check(err)
	return starts[s.topic.Name][0]
}

func (s *stream) trimsTo(want int64, wantBehind ...string) {
	s.t.Helper()
	behind, err := s.records.Trim(s.t.Context(), s.topic, time.Now().Add(time.Hour))
	s.check(err)
	if got := s.oldest(); got != want || !slices.Equal(behind, wantBehind) {
		s.t.Errorf("trimmed to %d, waiting for %v; want %d and %v", got, behind, want, wantBehind)
	}
}

func TestTrimmingWaitsForEveryConsumerGroupAndShareGroup(t *testing.T) {
	t.Parallel()
	c := testenv.Kafka(t)
	name := c.Name("p")
	s, consumers, sharers := newStream(t, c.Conn, name), name+"-consumers", name+"-sharers"
	share := func(next int64) {
		testenv.Eventually(t, "the share group has its offset", func() bool {
			altered, err := c.Admin.AlterShareGroupOffsets(t.Context(), sharers, kafka.Offsets{s.topic.Name: {0: next}}.Admin())
			return err == nil && altered.Ok()
		})
	}
	s.commit(consumers, 3)
	s.trimsTo(3, consumers)
	share(6)
	s.commit(consumers, 10)
	s.trimsTo(6, sharers)
	share(10)
	s.trimsTo(10)
}

func TestNothingIsTrimmedWhileSomeGroupsCannotBeSeen(t *testing.T) {
	t.Parallel()
	const password = "for-this-test"
	broker, err := embedded.Start(kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser("PLAIN", "admin", password), kfake.User("PLAIN", "stage", password))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(broker.Close)
	c := conn.Config{Brokers: broker.ListenAddrs(), SASL: conn.Plain, SASLUser: "admin", SASLPasswordFile: filepath.Join(t.TempDir(), "password")}
	if err := os.WriteFile(c.SASLPasswordFile, []byte(password), 0o600); err != nil {
		t.Fatal(err)
	}
	s := newStream(t, c, "p")
	s.commit("unseen", 3)
	admin := s.records.Cluster.Admin
	allow := func(acls *kadm.ACLBuilder) {
		_, err := admin.CreateACLs(t.Context(), acls.Allow("User:stage").AllowHosts("*").Operations(kadm.OpAll))
		s.check(err)
	}
	allow(kadm.NewACLs().Topics("p.").Groups("p.").ResourcePatternType(kadm.ACLPatternPrefixed))
	c.SASLUser = "stage"
	s.records, err = catalog.Dial(t.Context(), c, "p")
	s.check(err)
	defer s.records.Cluster.Close()

	_, err = s.records.Trim(t.Context(), s.topic, time.Now().Add(time.Hour))
	stagetest.Refused(t, err, "nothing is trimmed", "Describe on Group *")
	if got := s.oldest(); got != 0 {
		t.Errorf("trimmed to %d", got)
	}
	allow(kadm.NewACLs().Groups("*").ResourcePatternType(kadm.ACLPatternLiteral))
	s.trimsTo(3, "unseen")
}
