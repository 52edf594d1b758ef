// Package kafka is all that Orderly asks of its Kafka clients: topics, offsets, committed reads,
// transactions, group membership and recorded settings.
package kafka

import (
	"context"
	"errors"
	"hash/fnv"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/pipeline/conn"
)

// Cluster is a connection to Kafka.
type Cluster struct {
	Conn   conn.Config
	Client *kgo.Client
	Admin  *kadm.Client
	// Log is slog's default logger until the caller sets its own.
	Log *slog.Logger
}

// brisk shortens franz-go's waits, which would otherwise decide how long a restart pauses an order.
var brisk = []kgo.Opt{
	kgo.MetadataMinAge(50 * time.Millisecond),
	kgo.RetryBackoffFn(func(tries int) time.Duration { return min(10*time.Millisecond<<min(tries, 7), time.Second) }),
	kgo.DisableClientMetrics(),
}

// Dial connects, or says quickly why it cannot.
func Dial(ctx context.Context, c conn.Config) (*Cluster, error) {
	client, err := c.Connect(ctx, append([]kgo.Opt{
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchMaxBytes(MaxRecordBytes),
		kgo.RecordDeliveryTimeout(time.Minute),
	}, brisk...)...)
	if err != nil {
		return nil, err
	}
	return &Cluster{Conn: c, Client: client, Admin: kadm.NewClient(client), Log: slog.Default()}, nil
}

// Close ends the connection.
func (c *Cluster) Close() { c.Client.Close() }

// NewClient returns another client of the same cluster.
func (c *Cluster) NewClient(opts ...kgo.Opt) (*kgo.Client, error) {
	return c.Conn.Franz(append(opts, brisk...)...)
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
	if key == nil {
		key = []byte{}
	}
	return int32(p.rule.Partition(&kgo.Record{Key: key}, int(n)))
}

// Denied reports whether err is a refusal that only an operator can lift.
func Denied(err error) bool {
	for _, denial := range []error{
		kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed,
		kerr.TransactionalIDAuthorizationFailed, kerr.InvalidTransactionTimeout, kerr.MessageTooLarge, kerr.InvalidRecord,
		ErrCannotFence,
	} {
		if errors.Is(err, denial) {
			return true
		}
	}
	return false
}

// Sleep waits for d, unless ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// retry repeats a request while Kafka says that it may succeed later, for at most half a minute.
func retry(ctx context.Context, request func() error) error {
	deadline := time.Now().Add(30 * time.Second)
	for wait := time.Millisecond; ; wait = min(2*wait, 250*time.Millisecond) {
		err := request()
		if !kerr.IsRetriable(err) && !errors.Is(err, kerr.ConcurrentTransactions) || time.Now().After(deadline) {
			return err
		}
		if stop := Sleep(ctx, wait); stop != nil {
			return errors.Join(stop, err)
		}
	}
}
