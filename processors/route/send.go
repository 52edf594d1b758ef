package route

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/stages/routing"
	"github.com/orderly/orderly/internal/versions"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/state/order"
)

type outgoing struct {
	Event
	fields codecs.Event
	key    string // in the routing table
	// oldKey is the header that the order-keyed topic needs if the selectors read the key.
	oldKey []codecs.Header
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
		if p.parser.OldKeyTopic != "" {
			o.oldKey = []codecs.Header{{Key: codecs.HeaderOldKey, Value: o.keyOnOld()}}
		}
		// The client would fail only this record, and the order's later events would overtake it.
		if size := o.size(); size > p.maxBytes {
			return fmt.Errorf("event %d, so none was sent: its %d bytes are over the routes' limit of %d; "+
				"shorten it, or raise max.message.bytes on both and start a new producer", i, size, p.maxBytes)
		}
		o.key, pending[i] = string(orderkey.Text(o.fields.Tenant, o.fields.Order)), o
	}
	if p.routing.Err() == nil {
		var err error
		if pending, err = p.sendByTable(ctx, pending); err == nil {
			return nil
		} else if p.records.Settings.Refresh(ctx) == nil {
			p.followSettings()
		}
		if p.routing.Err() == nil {
			return err
		}
	}
	records := make([]*kgo.Record, len(pending))
	for i, o := range pending {
		records[i] = o.moved(p.to, new(routing.Entry))
	}
	return p.keyed.ProduceSync(ctx, records...).FirstErr()
}

// askAgain is how long to wait before repeating a request. The router ignores one that meets an order in another phase.
const askAgain = 2 * time.Second

// sendByTable returns, with an error, the events that may not have been sent.
func (p *Producer) sendByTable(ctx context.Context, pending []*outgoing) ([]*outgoing, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.routing, cancel)()
	// Another producer may have begun a barrier with the event just before these.
	if err := p.catchUp(ctx); err != nil {
		return pending, err
	}
	asked, since := map[string]routing.Request{}, time.Now()
	for {
		read := p.offsetsRead()
		rest, err := p.round(ctx, pending, asked)
		if err != nil || len(rest) == 0 {
			return pending, err
		}
		pending, err = rest, p.awaitTable(ctx, read, since.Add(askAgain))
		if err != nil {
			return pending, fmt.Errorf("the router, which runs in rekey, has not cleared order %q: %w", pending[0].key, err)
		}
		if time.Since(since) > askAgain {
			asked, since = map[string]routing.Request{}, time.Now()
		}
	}
}

// offsetsRead rises whenever the copy of the routing table changes.
func (p *Producer) offsetsRead() (sum int64) {
	for partition := range p.table.Topic.Partitions {
		next, _ := p.table.Table(partition).Position()
		sum += next
	}
	return sum
}

// awaitTable waits until the routing table has changed, or at most until a time.
func (p *Producer) awaitTable(ctx context.Context, read int64, until time.Time) error {
	// The wait grows slowly, so that it adds little to the router's own time.
	for delay := time.Millisecond; ; delay = min(delay+delay/32, 20*time.Millisecond) {
		err := wait.Sleep(ctx, delay)
		if err != nil || p.offsetsRead() != read || time.Now().After(until) {
			return err
		}
	}
}

func (p *Producer) catchUp(ctx context.Context) error {
	ends, err := p.cluster.StableEnds(ctx, p.table.Topic.Name)
	for partition, end := range ends[p.table.Topic.Name] {
		for next, _ := p.table.Table(partition).Position(); next < end && err == nil; next, _ = p.table.Table(partition).Position() {
			err = wait.Sleep(ctx, time.Millisecond)
		}
	}
	if err != nil {
		return fmt.Errorf("read the routing table: %w", err)
	}
	return nil
}

// round sends what may go now, asks the router for the rest, and returns that rest.
func (p *Producer) round(ctx context.Context, pending []*outgoing, asked map[string]routing.Request) (rest []*outgoing, err error) {
	var old, keyed []*kgo.Record
	// An order's entry is read once, so that all its events in a round take one route.
	entries, waiting := map[string]*routing.Entry{}, map[string]bool{}
	for _, o := range pending {
		if p.erased.Load().Has(o.fields.Tenant, o.fields.Order) {
			// The router would not answer, and the pipeline drops the event on either route.
			keyed = append(keyed, o.moved(p.to, new(routing.Entry)))
			continue
		}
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
		case entry.Route == routing.New:
			keyed = append(keyed, o.moved(p.to, entry))
		default:
			old = append(old, o.record(p.from, o.keyOnOld(), entry))
		}
	}
	var routes errgroup.Group
	routes.Go(func() error { return p.old.ProduceSync(ctx, old...).FirstErr() })
	routes.Go(func() error { return p.keyed.ProduceSync(ctx, keyed...).FirstErr() })
	return rest, routes.Wait()
}

func (p *Producer) entry(key string) (*routing.Entry, error) {
	row, err := p.table.Table(kafka.Murmur2.Partition([]byte(key), p.table.Topic.Partitions)).Get([]byte(key))
	if row == nil || err != nil {
		return nil, err
	}
	entry, err := routing.DecodeEntry(row)
	return &entry, err
}

// decide reports whether an event may go on the entry's route, and else what to ask the router, if anything.
func (p *Producer) decide(o *outgoing, entry *routing.Entry) (routing.Request, bool) {
	dense := p.parser.Versions == order.Dense
	switch {
	case entry == nil:
		return routing.Request{Action: "claim", Starts: o.Starts || dense && string(o.fields.Version) == p.parser.FirstVersion}, false
	case entry.Phase == routing.Leaving:
		return routing.Request{Action: "barrier", Last: routing.MarkOf(&o.fields), Moves: entry.Moves}, false
	case entry.Phase == routing.Paused:
		ahead := versions.Compare(o.fields.Version, []byte(entry.Last.Version))
		return routing.Request{}, ahead < 0 || ahead == 0 && (dense || routing.MarkOf(&o.fields) == entry.Last)
	default:
		return routing.Request{}, true
	}
}

// size bounds the event's record on either route.
func (o *outgoing) size() int {
	const handover = len(codecs.HeaderHandover) + 32
	return formats.Size(nil, o.Value, slices.Concat(o.Headers, o.oldKey)) + max(len(o.Key), len(o.fields.Tenant), len(o.fields.Order)) + handover
}

func (o *outgoing) keyOnOld() []byte {
	if o.Key == nil {
		return o.fields.Tenant
	}
	return o.Key
}

// moved returns the event's record on the order-keyed topic.
func (o *outgoing) moved(topic string, entry *routing.Entry) *kgo.Record {
	r := o.record(topic, o.fields.Order, entry)
	r.Headers = append(slices.Clip(r.Headers), o.oldKey...)
	return r
}

func (o *outgoing) record(topic string, key []byte, entry *routing.Entry) *kgo.Record {
	r := &kgo.Record{Topic: topic, Key: key, Value: o.Value, Headers: o.Headers}
	if entry.Moves > 0 {
		r.Headers = append(slices.Clip(o.Headers), codecs.Header{Key: codecs.HeaderHandover, Value: strconv.AppendInt(nil, int64(entry.Moves), 10)})
	}
	return r
}
