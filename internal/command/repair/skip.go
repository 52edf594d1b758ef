package repair

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/state/order"
)

// Skip is `orderly skip`.
type Skip struct {
	Sending
	Order  string  `arg:"" help:"The held order's id."`
	Tenant *string `empty:"checked" placeholder:"ID" help:"The order's tenant, if several have that id."`
	To     *uint64 `placeholder:"VERSION" help:"Go on at this version. The default, and the furthest, is the lowest held one."`
}

// gap is what the table has of an order.
type gap struct {
	state   order.State
	blocked codecs.Queue
	held    map[uint64]bool
}

// Run runs the command.
func (s *Skip) Run(ctx context.Context, streams *cli.IO) error {
	d, err := dial(ctx, s.Address)
	if err != nil {
		return err
	}
	defer d.close()
	if _, err := d.RequireSource(); err != nil {
		return err
	} else if err := d.checkTenant(s.Tenant); err != nil {
		return err
	} else if d.parser.Versions != order.Dense {
		return fmt.Errorf("pipeline %q has --versions %s, and only dense versions have gaps", d.Name, d.parser.Versions)
	}
	group := d.source.OrderGroup(d.Name)
	gaps, err := s.readGaps(ctx, d, group)
	if err != nil {
		return err
	}
	var jobs []*job
	for at, g := range gaps {
		if j := s.job(d, group, at, g); j != nil {
			jobs = append(jobs, j)
		}
	}
	if err := oneTenant(jobs); err != nil {
		return err
	}
	return s.send(ctx, streams, d, jobs, "That order has no such gap.")
}

func (s *Skip) job(d *desk, group string, at rowAt, g *gap) *job {
	_, tenant, _ := codecs.SplitOrderKey([]byte(at.key))
	if len(g.held) == 0 || s.Tenant != nil && *s.Tenant != string(tenant) {
		return nil
	}
	from, to := d.parser.Rules().Next(&g.state), slices.Min(slices.Collect(maps.Keys(g.held)))
	if s.To != nil {
		to = min(to, *s.To)
	}
	if to <= from {
		return nil
	}
	j := &job{
		Result: Result{Action: "skip", Stage: group, Tenant: string(tenant), Order: s.Order, Detail: fmt.Sprintf("versions %d to %d", from, to-1)},
		// The command names its version, so it needs no id to be safe to repeat.
		repair: codecs.Repair{Action: codecs.Command, ID: rand.Text(), Row: []byte(at.key), Record: codecs.Record{
			Position: codecs.Position{Partition: at.partition}, Value: sequence.SkipCommand(to),
		}},
	}
	if g.blocked.ParkedBy != "" {
		j.end(outcomeRefused, fmt.Sprintf("the order is parked by entry %s; replay or discard that first", g.blocked.ParkedBy))
	}
	return j
}

// readGaps returns the orders that have the id, in every tenant.
func (s *Skip) readGaps(ctx context.Context, d *desk, group string) (map[rowAt]*gap, error) {
	topic, err := d.topic(ctx, catalog.TableTopic(group))
	if err != nil {
		return nil, err
	}
	table := tail{cluster: d.Cluster, topic: topic.Name}
	if d.source.InPlace == "" { // in place, the source's producers chose the partition
		table.only = map[int32]bool{kafka.Murmur2.Partition([]byte(s.Order), topic.Partitions): true}
	}
	prefix := codecs.AppendOrderKey(nil, []byte(s.Order), nil)
	heads, entries := codecs.Blocked.AppendQueueKey(nil, nil), codecs.Held.AllEntries()
	gaps, blocked := map[rowAt]*gap{}, map[rowAt]codecs.Queue{}
	err = table.read(ctx, func(r *codecs.Record) (err error) {
		if scope, isHead := bytes.CutPrefix(r.Key, heads); isHead {
			if at := (rowAt{r.Partition, string(scope)}); r.Value == nil {
				delete(blocked, at)
			} else if d.tenantWide() || bytes.HasPrefix(scope, prefix) {
				blocked[at], err = codecs.DecodeQueue(r.Value)
			}
			return err
		}
		key, isEntry := bytes.CutPrefix(r.Key, entries)
		if isEntry {
			size, n := binary.Uvarint(key)
			key = key[n:][:size]
		}
		if !bytes.HasPrefix(key, prefix) {
			return nil
		}
		at := rowAt{r.Partition, string(key)}
		if gaps[at] == nil {
			gaps[at] = &gap{held: map[uint64]bool{}}
		}
		g := gaps[at]
		if !isEntry {
			g.state = order.State{}
			return g.state.Decode(r.Value)
		}
		if version, _ := codecs.EntryPosition(r.Key); r.Value == nil {
			delete(g.held, version)
		} else {
			g.held[version] = true
		}
		return nil
	})
	for at, g := range gaps {
		g.blocked = blocked[rowAt{at.partition, string(d.scopeOf(group, []byte(at.key)))}]
	}
	return gaps, err
}
