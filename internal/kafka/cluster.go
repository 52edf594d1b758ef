// Package kafka is all that Orderly asks of its Kafka clients: topics, offsets, committed reads,
// transactions, group membership and recorded settings.
package kafka

import (
	"context"
	"errors"
	"hash/fnv"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/conn"
)

// Cluster is a connection to Kafka.
type Cluster struct {
	Conn   conn.Config
	Client *kgo.Client
	Admin  *kadm.Client
	// Log is slog's default logger until the caller sets its own.
	Log *slog.Logger

	// dialer has no monitor in a Cluster that was not dialled.
	dialer dialer
}

// brisk shortens franz-go's waits, which would otherwise decide how long a restart pauses an order.
var brisk = []kgo.Opt{
	kgo.MetadataMinAge(50 * time.Millisecond),
	kgo.RetryBackoffFn(wait.Backoff{First: 10 * time.Millisecond, Max: time.Second}.Delay),
	kgo.DisableClientMetrics(),
}

// Dial connects, or says quickly why it cannot.
func Dial(ctx context.Context, c conn.Config) (*Cluster, error) {
	return NewMonitor(slog.Default(), 10*time.Second).Dial(ctx, c)
}

// Dial is [Dial] with this monitor and its logger.
func (m *Monitor) Dial(ctx context.Context, c conn.Config) (*Cluster, error) {
	dial, err := c.Dialer()
	if err != nil {
		return nil, err
	}
	cluster := &Cluster{Conn: c, Log: m.log, dialer: dialer{m, dial}}
	cluster.Client, err = c.Connect(ctx, cluster.options(
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchMaxBytes(MaxRecordBytes),
		kgo.RecordDeliveryTimeout(time.Minute),
	)...)
	if err != nil {
		return nil, err
	}
	cluster.Admin = kadm.NewClient(cluster.Client)
	return cluster, nil
}

// options adds what all of the cluster's clients share.
func (c *Cluster) options(opts ...kgo.Opt) []kgo.Opt {
	if c.dialer.monitor == nil {
		return slices.Concat(opts, brisk)
	}
	return slices.Concat(opts, brisk, []kgo.Opt{
		kgo.Dialer(c.dialer.DialContext),
		kgo.WithHooks(c.dialer.monitor),
		// Dial has shown that TLS and SASL are right, so a connection that closes at once is a broker that restarts.
		kgo.AlwaysRetryEOF(),
		// The monitor ends a request that makes no progress, so one that crawls may go on.
		kgo.RequestTimeoutOverhead(longestTimeout),
	})
}

// Close ends the connection.
func (c *Cluster) Close() { c.Client.Close() }

// NewClient returns another client of the same cluster.
func (c *Cluster) NewClient(opts ...kgo.Opt) (*kgo.Client, error) {
	return c.Conn.Franz(c.options(opts...)...)
}

// Placement is a rule that gives each key its partition.
type Placement struct{ rule kgo.TopicPartitioner }

var (
	// Murmur2 is the Java client's placement.
	Murmur2 = Placement{kgo.StickyKeyPartitioner(nil).ForTopic("")}
	// FNV is plain goka's placement.
	FNV = Placement{kgo.StickyKeyPartitioner(kgo.SaramaCompatHasher(func(key []byte) uint32 {
		h := fnv.New32a()
		_, _ = h.Write(key) // a hash never fails
		return h.Sum32()
	})).ForTopic("")}
)

// Partition returns where key belongs among n partitions.
func (p Placement) Partition(key []byte, n int32) int32 {
	return (&Placer{Placement: p}).Partition(key, n)
}

// Placer places many keys without an allocation for each. One goroutine uses it.
type Placer struct {
	Placement Placement
	record    kgo.Record
}

// Partition is [Placement.Partition].
func (p *Placer) Partition(key []byte, n int32) int32 {
	if key == nil {
		key = []byte{}
	}
	p.record.Key = key
	return int32(p.Placement.rule.Partition(&p.record, int(n)))
}

// Denied reports whether err is a refusal that only an operator can lift.
func Denied(err error) bool {
	for _, denial := range []error{
		kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed,
		kerr.TransactionalIDAuthorizationFailed, kerr.InvalidTransactionTimeout, kerr.MessageTooLarge, kerr.InvalidRecord,
		kerr.RecordListTooLarge, ErrCannotFence,
	} {
		if errors.Is(err, denial) {
			return true
		}
	}
	return false
}

// retry repeats a request while Kafka says that it may succeed later, for at most half a minute.
func retry(ctx context.Context, request func() error) error {
	deadline := time.Now().Add(30 * time.Second)
	var err error
	for range (wait.Backoff{First: time.Millisecond, Max: 250 * time.Millisecond}).Attempts(ctx) {
		err = request()
		if !kerr.IsRetriable(err) && !errors.Is(err, kerr.ConcurrentTransactions) || time.Now().After(deadline) {
			return err
		}
	}
	return errors.Join(context.Cause(ctx), err)
}
