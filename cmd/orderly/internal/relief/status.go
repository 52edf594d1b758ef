package relief

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/stages/routing"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/state/store"
)

type status struct {
	pipeline.Address
	Idle  time.Duration `placeholder:"DURATION" help:"Take an order that has had no event for this long as ended. Otherwise only --final-types end one."`
	Quiet time.Duration `default:"5s" help:"How long to watch the old topic for new records. Give more than the longest pause of any producer."`
	JSON  bool          `help:"Answer in JSON."`
}

// Migration is how far a migration is.
type Migration struct {
	Policy *routing.Policy `json:"policy"`
	// Old and New count the orders that have not ended, by route. Paused counts those at a barrier.
	Old    int `json:"old"`
	New    int `json:"new"`
	Paused int `json:"paused"`
	// Examples are a few of the orders on the old route, as TENANT/ORDER.
	Examples []string `json:"examples"`
	// PausedExamples are a few of the orders at a barrier.
	PausedExamples []string `json:"paused_examples"`
	// Unread counts the offsets of the old topic that the pipeline has not read.
	Unread int64 `json:"unread"`
	// Strays counts the orders that began on the old route, with no claim, since the last cutover.
	Strays int `json:"strays"`
	// Obstacles say why it is not safe to retire the old topic.
	Obstacles []string `json:"obstacles"`
	Safe      bool     `json:"safe"`

	// lastStray is when the latest of Strays began, in Unix milliseconds.
	lastStray int64
}

func (s *status) Run(ctx context.Context, streams *cli.IO) error {
	return migrating(ctx, s.Address, func(records *topology.Catalog, source *topology.Source) error {
		m, err := s.judge(ctx, streams, records, source, true)
		if err != nil {
			return err
		}
		if s.JSON {
			err = cli.JSON(streams, m)
		} else {
			fmt.Fprintf(streams.Out, "%s\nOpen orders: %d on %s, %d on %s, %d paused at a barrier.\n", describe(m.Policy), m.Old, source.Topic, m.New, source.RouteTo, m.Paused)
			for _, example := range m.Examples {
				fmt.Fprintln(streams.Out, "  on the old route:", cli.Text(example))
			}
			for _, example := range m.PausedExamples {
				fmt.Fprintln(streams.Out, "  paused:", cli.Text(example))
			}
			for _, obstacle := range m.Obstacles {
				fmt.Fprintln(streams.Out, "Not safe to retire:", obstacle)
			}
			if m.Safe {
				fmt.Fprintf(streams.Out, "It is safe to retire %s, which had no new record while it was watched for %v.\n", source.Topic, s.Quiet)
			}
		}
		if err == nil && !m.Safe {
			err = cli.ErrFindings
		}
		return err
	})
}

func (s *status) measure(ctx context.Context, records *topology.Catalog, source *topology.Source) (*Migration, error) {
	cluster, name := records.Cluster, records.Name
	policy, errPolicy := kafka.Setting[routing.Policy](records.Settings, routing.PolicyKey(name))
	topic, err := cluster.Describe(ctx, source.Topic)
	if err = errors.Join(err, errPolicy); err != nil {
		return nil, err
	}
	m := &Migration{Policy: cmp.Or(policy, new(routing.Policy)), Examples: []string{}, PausedExamples: []string{}, Obstacles: []string{}}
	ends, errEnds := cluster.Ends(ctx, source.Topic)
	committed, err := cluster.CommittedIn(ctx, topology.RekeyGroup(name), topic)
	if err = errors.Join(err, errEnds); err != nil {
		return nil, err
	}
	m.Unread = kafka.Unread(ends[source.Topic], committed)
	unsequenced, err := oldInBacklog(ctx, cluster, kafka.Hop{Topic: topology.ByOrderTopic(name), Group: topology.SequenceGroup(name)})
	if err != nil {
		return nil, err
	}
	unrouted, err := oldInBacklog(ctx, cluster, kafka.Hop{Topic: source.Released(name), Group: topology.RouteGroup(name)})
	if err != nil {
		return nil, err
	}
	// Only the old topic's reader can replay these.
	quarantined, err := records.OpenEntries(ctx, func(q *formats.Quarantined) bool { return q.Record.Topic == source.Topic })
	if err != nil {
		return nil, err
	}
	if err := s.countOrders(ctx, records, m); err != nil {
		return nil, err
	}
	for _, o := range []struct {
		stands bool
		text   string
	}{
		{m.Policy.Percent < 100, "new orders still take the old route"},
		{m.Old > 0, fmt.Sprintf("%d orders have not ended on the old route; wait, move them, or give --idle", m.Old)},
		{m.Unread > 0, fmt.Sprintf("%d offsets of the old topic are unread", m.Unread)},
		{unsequenced, "the sequencer has yet to read some events of the old topic, so these counts are behind"},
		{unrouted, "the router has yet to read some events of the old topic, so these counts are behind"},
		{len(quarantined) > 0, fmt.Sprintf("%d records of the old topic are quarantined; replay or discard them", len(quarantined))},
	} {
		if o.stands {
			m.Obstacles = append(m.Obstacles, o.text)
		}
	}
	return m, nil
}

// oldInBacklog reports whether a stage's unread input has an event of the old route. Events of the new
// one do not matter, and under load there are always some.
func oldInBacklog(ctx context.Context, cluster *kafka.Cluster, hop kafka.Hop) (bool, error) {
	spans, err := backlog(ctx, cluster, hop)
	if err != nil {
		return false, err
	}
	found := errors.New("an event of the old route")
	err = cluster.Read(ctx, hop.Topic, spans, func(r *codecs.Record) error {
		if e := new(codecs.Event); e.Read(r) && !e.NewRoute {
			return found
		}
		return nil
	})
	if errors.Is(err, found) {
		return true, nil
	}
	return false, err
}

// countOrders takes an order's route from the router, which knows where its next event goes. The sequencer
// adds the orders that the router has never heard of.
func (s *status) countOrders(ctx context.Context, records *topology.Catalog, m *Migration) error {
	count := func(key []byte, onNew, ended bool, releasedAt int64) {
		switch {
		case ended || s.Idle > 0 && releasedAt > 0 && time.Since(time.UnixMilli(releasedAt)) > s.Idle:
		case onNew:
			m.New++
		default:
			m.Old, m.Examples = m.Old+1, withExample(m.Examples, key)
		}
	}
	return mirror.Whole(ctx, records.Cluster, catalog.TableTopic(topology.RouteGroup(records.Name)), func(routes []*store.Table) error {
		err := eachOrder(routes, func(_ int, key, value []byte) error {
			row, err := routing.DecodeRow(value)
			count(key, row.Route == routing.New && row.Phase == routing.Settled, row.Ended, cmp.Or(row.ReleasedAt, row.AskedAt))
			if row.StrayAt > 0 && row.StrayAt >= m.Policy.Since {
				m.Strays, m.lastStray = m.Strays+1, max(m.lastStray, row.StrayAt)
			}
			if row.Phase == routing.Paused {
				m.Paused, m.PausedExamples = m.Paused+1, withExample(m.PausedExamples, key)
			}
			return err
		})
		if err != nil {
			return err
		}
		return mirror.Whole(ctx, records.Cluster, catalog.TableTopic(topology.SequenceGroup(records.Name)), func(orders []*store.Table) error {
			return eachOrder(orders, func(partition int, key, value []byte) error {
				var state order.State
				routed, err := routes[partition].Get(key)
				err = errors.Join(err, state.Decode(value))
				if routed == nil {
					count(key, state.NewRoute, state.Final, state.ReleasedAt)
				}
				return err
			})
		})
	})
}

func withExample(examples []string, key []byte) []string {
	if len(examples) == 10 {
		return examples
	}
	id, tenant, _ := orderkey.Split(key)
	return append(examples, string(orderkey.Text(tenant, id)))
}

func eachOrder(tables []*store.Table, visit func(partition int, key, value []byte) error) (failed error) {
	for partition, t := range tables {
		err := t.Scan(nil, nil, func(key, value []byte) bool {
			if !bytes.HasPrefix(key, []byte(formats.RuntimePrefix)) {
				failed = visit(partition, key, value)
			}
			return failed == nil
		})
		if err = cmp.Or(failed, err); err != nil {
			return err
		}
	}
	return nil
}
