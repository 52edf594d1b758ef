package testenv

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/embedded"
	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/test/servers"
)

// Cluster is one test's view of a Kafka cluster. Its methods fail that test when they cannot do their job.
type Cluster struct {
	Conn   conn.Config
	Real   bool
	Fake   *kfake.Cluster // Nil when Real.
	Client *kgo.Client
	Admin  *kadm.Client

	t     testing.TB
	mu    sync.Mutex
	names []string
}

// Kafka returns the shared real cluster if ORDERLY_TEST_KAFKA is set, and a fresh embedded broker otherwise.
func Kafka(t testing.TB) *Cluster {
	t.Helper()
	addrs := server(t, servers.KafkaVariable)
	if addrs == "" {
		return Embedded(t)
	}
	c := connect(t, strings.Split(addrs, ","), nil)
	t.Cleanup(c.deleteNamed)
	return c
}

// Embedded always returns a fresh embedded broker, for tests that inject faults through Fake.
func Embedded(t testing.TB, opts ...kfake.Opt) *Cluster {
	t.Helper()
	fake, err := embedded.Start(opts...)
	check(t, "embedded broker", err)
	t.Cleanup(fake.Close)
	return connect(t, fake.ListenAddrs(), fake)
}

// NeedKafka skips the test when ORDERLY_TEST_KAFKA is not set.
func NeedKafka(t testing.TB) {
	t.Helper()
	serverOrSkip(t, servers.KafkaVariable)
}

// OwnKafka starts a private real cluster, for tests that restart or specially configure brokers. It skips
// the test when ORDERLY_TEST_KAFKA is not set.
func OwnKafka(t testing.TB, options servers.KafkaOptions) (*Cluster, *servers.Kafka) {
	t.Helper()
	serverOrSkip(t, servers.KafkaVariable)
	// A short-lived broker does not earn back the cost of Java's optimizing compiler.
	options.JavaOptions = append([]string{"-XX:TieredStopAtLevel=1"}, options.JavaOptions...)
	kafka, err := servers.StartKafka(t.Context(), options)
	check(t, "private cluster", err)
	t.Cleanup(func() { check(t, "stop Kafka", kafka.Close()) })
	return connect(t, kafka.Addrs(), nil), kafka
}

// At returns a view of a cluster that a parent test has started.
func At(t testing.TB, addrs []string) *Cluster { return connect(t, addrs, nil) }

func connect(t testing.TB, addrs []string, fake *kfake.Cluster) *Cluster {
	t.Helper()
	c := &Cluster{Conn: conn.Config{Brokers: addrs}, Real: fake == nil, Fake: fake, t: t}
	var err error
	// Admin answers from cached metadata up to this age.
	c.Client, err = c.Conn.Connect(t.Context(), kgo.MetadataMinAge(10*time.Millisecond))
	check(t, "test cluster", err)
	t.Cleanup(c.Client.Close)
	c.Admin = kadm.NewClient(c.Client)
	return c
}

// Name returns a unique name that starts with prefix. Topics and groups that start with the name are
// deleted when the test ends.
func (c *Cluster) Name(prefix string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	name := prefix + "-" + suffix()
	c.names = append(c.names, name)
	return name
}

func (c *Cluster) named(all []string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(all, func(candidate string) bool {
		return !slices.ContainsFunc(c.names, func(name string) bool { return strings.HasPrefix(candidate, name) })
	})
}

// deleteNamed only logs a failure: a group whose member the test killed cannot be deleted yet.
func (c *Cluster) deleteNamed() {
	ctx, cancel := bounded()
	defer cancel()
	if err := errors.Join(c.deleteGroups(ctx), c.deleteTopics(ctx)); err != nil {
		c.t.Logf("cleanup left something behind: %v", err)
	}
}

func (c *Cluster) deleteGroups(ctx context.Context) error {
	groups, err := c.Admin.ListGroups(ctx)
	if err != nil {
		return err
	}
	deleted, err := c.Admin.DeleteGroups(ctx, c.named(groups.Groups())...)
	return errors.Join(err, deleted.Error())
}

func (c *Cluster) deleteTopics(ctx context.Context) error {
	topics, err := c.Admin.ListTopics(ctx)
	if err != nil {
		return err
	}
	deleted, err := c.Admin.DeleteTopics(ctx, c.named(topics.Names())...)
	return errors.Join(err, deleted.Error())
}
