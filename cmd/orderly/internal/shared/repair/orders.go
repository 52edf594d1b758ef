package repair

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/state/order"
)

// stored is what the table has of an order.
type stored struct {
	tenant  string
	state   order.State
	blocked formats.Queue
	held    map[uint64]bool
	// row, or else the marker of an expired order, has the state.
	row, marker []byte
}

func (o *stored) refuseIfParked(j *job) {
	if o.blocked.ParkedBy != "" {
		j.end(outcomeRefused, fmt.Sprintf("the order is parked by entry %s; replay or discard that first", o.blocked.ParkedBy))
	}
}

// readOrders returns the orders that have an id, in one tenant or, if that is nil, in all.
func (d *connection) readOrders(ctx context.Context, id string, tenant *string) (map[rowAt]*stored, error) {
	if err := d.checkTenant(tenant); err != nil {
		return nil, err
	}
	group := d.source.OrderGroup(d.Name)
	topic, err := d.topic(ctx, catalog.TableTopic(group))
	if err != nil {
		return nil, err
	}
	table := kafka.Tail{Topic: topic.Name}
	if d.source.InPlace == "" { // in place, the source's producers chose the partition
		table.Only = map[int32]bool{kafka.Murmur2.Partition([]byte(id), topic.Partitions): true}
	}
	prefix := orderkey.Append(nil, []byte(id), nil)
	heads, entries := formats.Blocked.AppendQueueKey(nil, nil), formats.Held.AllEntries()
	orders, blocked := map[rowAt]*stored{}, map[rowAt]formats.Queue{}
	err = table.ReadOn(ctx, d.Cluster, func(r *codecs.Record) (err error) {
		if scope, isHead := bytes.CutPrefix(r.Key, heads); isHead {
			if at := (rowAt{r.Partition, string(scope)}); r.Value == nil {
				delete(blocked, at)
			} else if d.tenantWide() || bytes.HasPrefix(scope, prefix) {
				blocked[at], err = formats.DecodeQueue(r.Value)
			}
			return err
		}
		key, isEntry := bytes.CutPrefix(r.Key, entries)
		owner, name, isSide := formats.SplitSideKey(r.Key)
		if isEntry {
			size, n := binary.Uvarint(key)
			key = key[n:][:size]
		} else if isSide && len(name) == 0 {
			key = owner
		}
		its, hasID := bytes.CutPrefix(key, prefix)
		if !hasID || tenant != nil && *tenant != string(its) {
			return nil
		}
		at := rowAt{r.Partition, string(key)}
		if orders[at] == nil {
			orders[at] = &stored{tenant: string(its), held: map[uint64]bool{}}
		}
		switch o := orders[at]; {
		case isEntry:
			o.setHeld(r)
		case isSide:
			o.marker = bytes.Clone(r.Value)
		default:
			o.row = bytes.Clone(r.Value)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for at, o := range orders {
		o.blocked = blocked[rowAt{at.partition, string(d.scopeOf(group, []byte(at.key)))}]
		if o.row == nil {
			o.row = o.marker
		}
		if err := o.state.Decode(o.row); err != nil {
			return nil, err
		}
	}
	return orders, nil
}

func (o *stored) setHeld(entry *codecs.Record) {
	if version, _ := formats.EntryPosition(entry.Key); entry.Value == nil {
		delete(o.held, version)
	} else {
		o.held[version] = true
	}
}
