package route

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/order"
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
	source  *catalog.Source
	parser  *codecs.Parser
	cluster *kafka.Cluster
	old     *kgo.Client
	keyed   *kgo.Client
	table   *mirror.Mirror
	closers []func()
}

// Event is a source record. Its tenant, order and version are read by the pipeline's selectors.
type Event struct {
	// Key is the key on the old topic; the default is the tenant.
	Key     []byte
	Value   []byte
	Headers []codecs.Header
	// Starts says that this is the order's first event. Dense versions tell that by themselves.
	Starts bool
}

// NewProducer connects, and reads the routing table into a temporary directory.
func NewProducer(ctx context.Context, config ProducerConfig) (_ *Producer, err error) {
	records, err := catalog.Dial(ctx, config.Config, config.Pipeline())
	if err != nil {
		return nil, err
	}
	p := &Producer{name: records.Name, cluster: records.Cluster, closers: []func(){records.Cluster.Close}}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	if p.source, err = RequireMigration(records); err != nil {
		return nil, err
	}
	if p.parser, err = p.source.Schema.Parser(); err != nil {
		return nil, err
	}
	if p.keyed, err = p.newClient(nil); err != nil {
		return nil, err
	}
	if p.old, err = p.newClient(config.Partitioner); err != nil {
		return nil, err
	}
	return p, p.follow(ctx)
}

// RequireMigration returns the source of a pipeline that is moving its producers.
func RequireMigration(records *catalog.Catalog) (*catalog.Source, error) {
	source, err := records.RequireSource()
	if err == nil && source.Retired != "" {
		err = fmt.Errorf("pipeline %q has retired topic %s; produce to %s, keyed by order id", records.Name, source.Retired, source.Topic)
	} else if err == nil && source.RouteTo == "" {
		err = fmt.Errorf("pipeline %q is not moving its producers; start rekey with --route-to first", records.Name)
	}
	return source, err
}

func (p *Producer) newClient(partitioner kgo.Partitioner) (*kgo.Client, error) {
	if partitioner == nil {
		partitioner = kgo.StickyKeyPartitioner(nil)
	}
	client, err := p.cluster.NewClient(kgo.RecordPartitioner(partitioner), kgo.ProducerLinger(0))
	if err == nil {
		p.closers = append(p.closers, client.Close)
	}
	return client, err
}

func (p *Producer) follow(ctx context.Context) error {
	topic, err := p.cluster.Describe(ctx, TableTopic(p.name))
	if err != nil {
		return fmt.Errorf("the router has not started yet: %w", err)
	}
	dir, err := os.MkdirTemp("", "orderly-routes-")
	if err != nil {
		return err
	}
	p.table = mirror.New(p.cluster, topic, dir, 32<<20)
	p.closers = append(p.closers, func() { _ = errors.Join(p.table.Discard(), os.RemoveAll(dir)) }) // it is only a copy
	if err := p.table.Hold(ctx, topic.All()); err != nil {
		return err
	}
	following, stop := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	p.closers = append(p.closers, func() { stop(); <-stopped })
	go func() {
		defer close(stopped)
		for ok := true; ok; ok = kafka.Sleep(following, time.Second) == nil {
			_ = p.table.Follow(following) // meanwhile Send waits, since the copy is not current
		}
	}()
	return nil
}

// Close ends the producer.
func (p *Producer) Close() {
	for _, closer := range slices.Backward(p.closers) {
		closer()
	}
	p.closers = nil
}

type outgoing struct {
	Event
	fields codecs.Event
	key    string // in the routing table
}

// Send returns once Kafka has the events, each order's in the order given. It waits for the router when an order
// is new to it or at a barrier, so send many events per call. After an error some may have been sent; send them
// all again, and the pipeline drops the duplicates.
func (p *Producer) Send(ctx context.Context, events ...Event) error {
	pending := make([]*outgoing, len(events))
	for i, event := range events {
		o := &outgoing{Event: event}
		if refusal := p.parser.Parse(&codecs.Record{Key: event.Key, Value: event.Value, Headers: event.Headers}, &o.fields); refusal != nil {
			return fmt.Errorf("event %d, so none was sent: %s: %s", i, refusal.Reason, refusal.Message)
		}
		o.key, pending[i] = string(codecs.TenantOrderKey(o.fields.Tenant, o.fields.Order)), o
	}
	// Another producer may have begun a barrier with the event just before these.
	err := p.catchUp(ctx)
	asked := map[string]Request{}
	for wait := time.Millisecond; err == nil; wait = min(2*wait, 20*time.Millisecond) {
		if pending, err = p.round(ctx, pending, asked); err != nil || len(pending) == 0 {
			return err
		}
		if err = kafka.Sleep(ctx, wait); err != nil {
			err = fmt.Errorf("the router, which runs in rekey, has not cleared order %q: %w", pending[0].key, err)
		}
	}
	return err
}

func (p *Producer) catchUp(ctx context.Context) error {
	ends, err := p.cluster.StableEnds(ctx, p.table.Topic.Name)
	for partition, end := range ends[p.table.Topic.Name] {
		for next, _ := p.table.Table(partition).Position(); next < end && err == nil; next, _ = p.table.Table(partition).Position() {
			err = kafka.Sleep(ctx, time.Millisecond)
		}
	}
	if err != nil {
		return fmt.Errorf("read the routing table: %w", err)
	}
	return nil
}

// round sends what may go now, asks the router for the rest, and returns that rest.
func (p *Producer) round(ctx context.Context, pending []*outgoing, asked map[string]Request) (rest []*outgoing, err error) {
	var old, keyed []*kgo.Record
	// An order's entry is read once, so that all its events in a round take one route.
	entries, waiting := map[string]*Entry{}, map[string]bool{}
	for _, o := range pending {
		entry, read := entries[o.key]
		if !read {
			if entry, err = p.entry(o.key); err != nil {
				return nil, err
			}
			entries[o.key] = entry
		}
		request, cleared := p.decide(o, entry)
		switch {
		case waiting[o.key] || !cleared:
			if !waiting[o.key] && request != asked[o.key] && request.Action != "" {
				keyed, asked[o.key] = append(keyed, request.Record(p.name, o.fields.Tenant, o.fields.Order)), request
			}
			rest, waiting[o.key] = append(rest, o), true
		case entry.Route == New:
			keyed = append(keyed, o.record(p.source.RouteTo, o.fields.Order, entry))
		case o.Key == nil:
			old = append(old, o.record(p.source.Topic, o.fields.Tenant, entry))
		default:
			old = append(old, o.record(p.source.Topic, o.Key, entry))
		}
	}
	return rest, errors.Join(p.old.ProduceSync(ctx, old...).FirstErr(), p.keyed.ProduceSync(ctx, keyed...).FirstErr())
}

func (p *Producer) entry(key string) (*Entry, error) {
	row, err := p.table.Table(kafka.Murmur2.Partition([]byte(key), p.table.Topic.Partitions)).Get([]byte(key))
	if row == nil || err != nil {
		return nil, err
	}
	entry, err := DecodeEntry(row)
	return &entry, err
}

// decide reports whether an event may go on the entry's route, and else what to ask the router, if anything.
func (p *Producer) decide(o *outgoing, entry *Entry) (Request, bool) {
	dense := p.parser.Versions == order.Dense
	switch {
	case entry == nil:
		return Request{Action: "claim", Starts: o.Starts || dense && string(o.fields.Version) == p.parser.FirstVersion}, false
	case entry.Phase == Leaving:
		return Request{Action: "barrier", Last: markOf(&o.fields), Moves: entry.Moves}, false
	case entry.Phase == Paused:
		ahead := order.Compare(o.fields.Version, []byte(entry.Last.Version))
		return Request{}, ahead < 0 || ahead == 0 && (dense || markOf(&o.fields) == entry.Last)
	default:
		return Request{}, true
	}
}

func (o *outgoing) record(topic string, key []byte, entry *Entry) *kgo.Record {
	r := &kgo.Record{Topic: topic, Key: key, Value: o.Value, Headers: o.Headers}
	if entry.Moves > 0 {
		r.Headers = append(slices.Clip(o.Headers), codecs.Header{Key: codecs.HeaderHandover, Value: strconv.AppendInt(nil, int64(entry.Moves), 10)})
	}
	return r
}
