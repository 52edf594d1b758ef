package relief

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/stages/routing"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
)

// oneOrder is the flags of a request to the router.
type oneOrder struct {
	pipeline.Address
	Order  string `arg:"" help:"The order's id."`
	Tenant string `empty:"checked" help:"Its tenant."`
}

func (o *oneOrder) check(source *topology.Source) error {
	if o.Order == "" {
		return cli.Usage(errors.New("the order id is empty"))
	} else if (o.Tenant == "") != (source.Schema.TenantField == codecs.None) {
		return cli.Usage(errors.New("give --tenant exactly when the pipeline has tenants"))
	}
	return nil
}

func (o *oneOrder) ask(ctx context.Context, records *topology.Catalog, request routing.Request) error {
	record := request.Record(records.Name, []byte(o.Tenant), []byte(o.Order))
	topic, err := records.Cluster.Describe(ctx, record.Topic)
	if err != nil {
		return err
	}
	record.Partition = kafka.Murmur2.Partition(record.Key, topic.Partitions)
	return records.Cluster.Client.ProduceSync(ctx, record).FirstErr()
}

// entry reads the order's entry from the routing table. It is zero if there is none.
func (o *oneOrder) entry(ctx context.Context, records *topology.Catalog) (entry routing.Entry, err error) {
	table, key := routing.TableTopic(records.Name), orderkey.Text([]byte(o.Tenant), []byte(o.Order))
	spans, err := records.Cluster.Spans(ctx, table)
	if err != nil {
		return entry, err
	}
	home := kafka.Murmur2.Partition(key, int32(len(spans)))
	err = records.Cluster.Read(ctx, table, map[int32]kafka.Span{home: spans[home]}, func(r *codecs.Record) (err error) {
		if bytes.Equal(r.Key, key) {
			entry, err = routing.DecodeEntry(r.Value)
		}
		return err
	})
	return entry, err
}

type move struct {
	Common  oneOrder      `embed:""`
	To      routing.Route `enum:"old,new" default:"new" help:"The route to move to: old or new."`
	NoPause bool          `help:"With dense versions: switch at once, and let the sequencer merge both routes."`
}

func (m *move) Run(ctx context.Context, streams *cli.IO) error {
	return migrating(ctx, m.Common.Address, func(records *topology.Catalog, source *topology.Source) error {
		how := routing.Barrier
		if m.NoPause {
			how = routing.Merge
		}
		if err := m.Common.check(source); err != nil {
			return err
		} else if err := checkMove(source, how); err != nil {
			return err
		}
		// The router lets a barrier run its course, whatever a move asks.
		if entry, err := m.Common.entry(ctx, records); err != nil {
			return err
		} else if entry.Phase == routing.Paused && (entry.Route == m.To || m.NoPause) {
			fmt.Fprintf(streams.Out, "Order %s is paused at a barrier, and leaves the %s route once version %s is released. "+
				"Move it after that, or after `orderly route unpause`.\n", cli.Text(m.Common.Order), entry.Route, cli.Text(entry.Last.Version))
			return cli.ErrFindings
		} else if err := m.Common.ask(ctx, records, routing.Request{Action: "move", To: m.To, NoPause: m.NoPause}); err != nil {
			return err
		}
		fmt.Fprintf(streams.Out, "Order %s moves to the %s route with its next event.\n", cli.Text(m.Common.Order), m.To)
		return nil
	})
}

type unpause struct {
	Common oneOrder `embed:""`
}

func (u *unpause) Run(ctx context.Context, streams *cli.IO) error {
	return migrating(ctx, u.Common.Address, func(records *topology.Catalog, source *topology.Source) error {
		if err := u.Common.check(source); err != nil {
			return err
		}
		entry, err := u.Common.entry(ctx, records)
		if err != nil {
			return err
		} else if entry.Phase != routing.Paused {
			fmt.Fprintf(streams.Out, "Order %s is not paused at a barrier; `orderly route status` names those that are.\n", cli.Text(u.Common.Order))
			return cli.ErrFindings
		} else if err := u.Common.ask(ctx, records, routing.Request{Action: "unpause"}); err != nil {
			return err
		}
		fmt.Fprintf(streams.Out, "Order %s goes on by the %s route, and its producers no longer wait for version %s.\n",
			cli.Text(u.Common.Order), entry.Route, cli.Text(entry.Last.Version))
		return nil
	})
}
