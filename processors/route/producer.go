// Package route moves producers from a tenant-keyed topic to an order-keyed one without splitting an order.
//
// The router, a stage that runs inside rekey, decides each order's route and publishes it in a table.
// A [Producer] asks it, and follows that table. No producer's clock takes part.
package route

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/stages/routing"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
)

// ProducerConfig says which pipeline to produce for.
type ProducerConfig struct {
	pipeline.Address
	// Partitioner places records on the old topic, and must be the one that the application has used so far.
	// The default is Java's.
	Partitioner kgo.Partitioner
}

// Producer sends each event on its order's route. It is safe for concurrent use.
type Producer struct {
	name    string
	records *topology.Catalog
	// from is the old topic, and to the order-keyed one.
	from, to string
	parser   *codecs.Parser
	cluster  *kafka.Cluster
	old      *kgo.Client
	keyed    *kgo.Client
	table    *mirror.Mirror
	closers  []func()
	erased   atomic.Pointer[erasure.Set]
	// maxBytes is the size of a batch that both routes take, since an order can change its route.
	maxBytes int
	// routing ends when the old topic is retired.
	routing context.Context
	retire  context.CancelFunc
}

// Event is a source record. Its tenant, order and version are read by the pipeline's selectors.
type Event struct {
	// Key is the key on the old topic; the default is the tenant. Set it if a selector reads @key.
	Key     []byte
	Value   []byte
	Headers []codecs.Header
	// Starts says that this is the order's first event. Dense versions tell that by themselves.
	Starts bool
}

// NewProducer connects, and reads the routing table into a temporary directory.
func NewProducer(ctx context.Context, config ProducerConfig) (_ *Producer, err error) {
	records, err := topology.Dial(ctx, config.Config, config.Pipeline())
	if err != nil {
		return nil, err
	}
	p := &Producer{name: records.Name, records: records, cluster: records.Cluster, closers: []func(){records.Cluster.Close}}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	source, err := records.RequireSource()
	if err == nil && source.Retired == "" {
		source, err = routing.RequireMigration(records)
	}
	if err != nil {
		return nil, err
	}
	p.from, p.to = source.Routes()[0], source.Routes()[1]
	p.routing, p.retire = context.WithCancel(context.Background())
	if p.parser, err = source.Schema.Parser(); err != nil {
		return nil, err
	}
	if p.maxBytes, err = p.limitOf(ctx, source); err != nil {
		return nil, err
	}
	if p.keyed, err = p.newClient(nil); err != nil {
		return nil, err
	}
	if p.old, err = p.newClient(config.Partitioner); err != nil {
		return nil, err
	}
	p.followSettings()
	if p.routing.Err() != nil {
		return p, nil
	}
	if err := p.follow(ctx); err != nil {
		return nil, err
	}
	return p, nil
}

// followSettings takes in the erasures, and whether the old topic is retired.
func (p *Producer) followSettings() {
	if erasure.Count(p.records.Settings) != p.erased.Load().Len() {
		if erased, err := erasure.Load(p.records.Settings); err == nil {
			p.erased.Store(erased)
		}
	}
	if source, err := p.records.Source(); err == nil && source != nil && source.Retired != "" {
		p.retire()
	}
}

// defaultBatch is the most that franz-go puts in a batch, and within Kafka's default limit.
const defaultBatch = 1_000_012

func (p *Producer) limitOf(ctx context.Context, source *topology.Source) (int, error) {
	limit := kafka.MaxRecordBytes
	for _, name := range source.Routes() {
		if name == source.Retired {
			continue
		}
		switch topic, err := p.cluster.Describe(ctx, name); {
		case kafka.Denied(err): // a producer needs only Write
			limit = min(limit, defaultBatch)
		case err != nil:
			return 0, err
		default:
			limit = min(limit, topic.MaxBytes())
		}
	}
	return limit, nil
}

func (p *Producer) batchBytes(topic string) int32 {
	if topic == p.from || topic == p.to {
		return int32(p.maxBytes)
	}
	return int32(min(p.maxBytes, defaultBatch))
}

func (p *Producer) newClient(partitioner kgo.Partitioner) (*kgo.Client, error) {
	if partitioner == nil {
		partitioner = kgo.StickyKeyPartitioner(nil)
	}
	// ProduceSync ends the linger once it has all its records, so they go in few batches and with no wait.
	client, err := p.cluster.NewClient(kgo.RecordPartitioner(partitioner), kgo.ProducerLinger(5*time.Millisecond), kgo.ProducerBatchMaxBytesFn(p.batchBytes))
	if err == nil {
		p.closers = append(p.closers, client.Close)
	}
	return client, err
}

func (p *Producer) follow(ctx context.Context) error {
	topic, err := p.cluster.Describe(ctx, routing.TableTopic(p.name))
	if err != nil {
		return fmt.Errorf("the router has not started yet: %w", err)
	}
	dir, err := os.MkdirTemp("", "orderly-routes-")
	if err != nil {
		return err
	}
	p.table = mirror.New(p.cluster, topic, dir, 32<<20)
	p.closers = append(p.closers, func() { _ = errors.Join(p.table.Discard(), os.RemoveAll(dir)) }) // it is only a copy
	if err := p.table.Restore(ctx, topic.All()); err != nil {
		return err
	}
	following, stop := context.WithCancel(p.routing)
	var followers sync.WaitGroup
	p.closers = append(p.closers, func() { stop(); followers.Wait() })
	followers.Go(func() { p.records.Watch(following, p.followSettings) })
	followers.Go(func() {
		for ok := true; ok; ok = wait.Sleep(following, time.Second) == nil {
			_ = p.table.Follow(following) // meanwhile Send waits, since the copy is not current
		}
	})
	return nil
}

// Close ends the producer.
func (p *Producer) Close() {
	for _, closer := range slices.Backward(p.closers) {
		closer()
	}
	p.closers = nil
}
