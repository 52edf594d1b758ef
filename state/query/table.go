package query

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
)

// Table is the rows of one processor, without those that the runtime keeps for itself.
type Table struct {
	db    *DB
	group string
}

// Table returns the table of a group that [Config.Tables] names, or with [Config.AllTables] of any processor.
func (db *DB) Table(group string) *Table { return &Table{db, group} }

func (db *DB) served(records *topology.Catalog) ([]string, error) {
	groups := slices.Clone(db.config.Tables)
	if !db.config.AllTables {
		return groups, nil
	}
	processors, err := records.Processors()
	for _, stage := range processors {
		groups = append(groups, stage.Group)
	}
	return groups, err
}

func (t *Table) open() (*snapshot, *loaded, error) {
	named := slices.Contains(t.db.config.Tables, t.group)
	if !named && !t.db.config.AllTables {
		return nil, nil, fmt.Errorf("%w: group %q is not among the copied tables %q; add it to --tables", ErrInvalid, t.group, t.db.config.Tables)
	}
	s, err := t.db.snapshot()
	if !named && errors.Is(err, catalog.ErrNoPipeline) {
		return nil, nil, fmt.Errorf("%w: there is no processor %q, since pipeline %q %w", ErrInvalid, t.group, t.db.config.Name, catalog.ErrNoPipeline)
	} else if err != nil {
		return nil, nil, err
	} else if !named && !slices.Contains(s.served, t.group) {
		return nil, nil, fmt.Errorf("%w: group %q is not among the pipeline's processors %q; add it to --tables if it is another stage", ErrInvalid, t.group, s.served)
	} else if s.tables[t.group] == nil {
		return nil, nil, fmt.Errorf("%w: no processor of group %q has started in pipeline %q; check the group and --name", ErrNotReady, t.group, t.db.config.Name)
	}
	return s, s.tables[t.group], nil
}

// Get returns a row's bytes, or nil.
func (t *Table) Get(key string) ([]byte, error) {
	_, table, err := t.open()
	if err != nil {
		return nil, err
	}
	value, _, err := table.find([]byte(key))
	return value, err
}

// find tries the key's own partition first. An ordering key that is not the Kafka key can be in any.
func (l *loaded) find(key []byte) (value []byte, partition int32, err error) {
	if isRuntime(key) {
		return nil, 0, nil
	}
	home := l.home(key)
	for i := int32(0); i < l.Topic.Partitions && value == nil && err == nil; i++ {
		partition = (home + i) % l.Topic.Partitions
		value, err = l.get(partition, key)
	}
	return bytes.Clone(value), partition, err
}

// Value returns a row as a codec decodes it, and whether there is one.
func Value[T any](t *Table, codec goka.Codec, key string) (value T, found bool, err error) {
	row, err := t.Get(key)
	if row == nil || err != nil {
		return value, false, err
	}
	decoded, err := codec.Decode(row)
	if err != nil {
		return value, false, fmt.Errorf("decode row %q of group %s: %w", key, t.group, err)
	}
	value, found = decoded.(T)
	if !found {
		return value, false, fmt.Errorf("%w: the codec gives a %T, not a %T", ErrInvalid, decoded, value)
	}
	return value, true, nil
}

// State returns an order's row of a processor that sequence.After and pipeline.Typed made, and whether there is one.
func State[T any](t *Table, tenant, order string) (state T, found bool, err error) {
	_, table, err := t.open()
	if err != nil {
		return state, false, err
	}
	row, err := table.get(table.home([]byte(order)), Lookup{Order: order, Tenant: tenant}.key())
	if row == nil || err != nil {
		return state, false, err
	}
	if err := json.Unmarshal(row, &state); err != nil {
		return state, false, fmt.Errorf("decode the row of order %q in group %s: %w", order, t.group, err)
	}
	return state, true, nil
}

// RowFilter chooses a page of rows. The zero value is the first page of all.
type RowFilter struct {
	Key    string // only the row with this key or, after the sequencer, the rows of this order id
	Tenant string // after the sequencer, only this tenant's rows
	Prefix string // only rows whose key starts with this
	// From and To keep the keys, or after the sequencer the order ids, from From up to, and without, To.
	From, To string
	After    string // go on after the row that has this cursor
	// Limit is at most [MaxLimit]. Zero is [DefaultLimit].
	Limit int
}

// Validate reports a filter that cannot work.
func (f RowFilter) Validate() error {
	_, err := f.page()
	return err
}

func (f RowFilter) page() (*page[Row], error) {
	if f.Key != "" && f.Prefix != "" {
		return nil, fmt.Errorf("%w: give a key or a prefix, not both", ErrInvalid)
	}
	if err := checkRange(f.Key, f.From, f.To); err != nil {
		return nil, err
	}
	return newPage[Row](f.After, f.Limit, false)
}

// Row is a row of a processor's table.
type Row struct {
	Key       Text  `json:"key"`
	Value     Text  `json:"value"`
	Partition int32 `json:"partition"`
	// Tenant and Order are what Key stands for, in the table of a processor that sequence.After made.
	Tenant Text `json:"tenant_id,omitempty"`
	Order  Text `json:"order_id,omitempty"`
	// Cursor, as [RowFilter.After], goes on after this row.
	Cursor string `json:"cursor"`
}

// Rows is a page of a table, and how current it is.
type Rows struct {
	Rows      []Row     `json:"rows"`
	Freshness Freshness `json:"freshness"`
	// Next, as [RowFilter.After], gives the next page. It is empty on the last.
	Next string `json:"next,omitempty"`
}

// Rows returns a page of rows, by key.
func (t *Table) Rows(ctx context.Context, f RowFilter) (Rows, error) {
	found, invalid := f.page()
	s, table, err := t.open()
	if err = cmp.Or(invalid, err); err != nil {
		return Rows{}, err
	}
	byOrder := table.stage.Topics[s.releasedTopic].Read
	if f.Tenant != "" && !byOrder {
		return Rows{}, fmt.Errorf("%w: group %s does not read the sequenced events, so its rows have no tenant", ErrInvalid, t.group)
	}
	from, to := []byte(f.From), []byte(f.To)
	if byOrder {
		from, to = orderkey.AppendPrefix(nil, from), orderkey.AppendPrefix(nil, to)
	}
	from = []byte(max(string(from), string(found.after.key)))
	add := func(p int32, key, value []byte) bool {
		if f.To != "" && bytes.Compare(key, to) >= 0 {
			return false
		}
		at := place{key: bytes.Clone(key), partition: p}
		order, tenant, ok := orderkey.Split(key)
		if !ok || !byOrder {
			order, tenant = nil, nil
		}
		if found.wants(at) && (f.Tenant == "" || f.Tenant == string(tenant)) {
			found.add(at, Row{Key: Text(key), Value: Text(value), Partition: p, Tenant: Text(tenant), Order: Text(order)})
		}
		return !found.beyond(at)
	}
	partitions, prefix := table.Topic.All(), []byte(f.Prefix)
	if f.Key != "" {
		value, p, err := table.find([]byte(f.Key))
		if err != nil {
			return Rows{}, err
		} else if value != nil {
			add(p, []byte(f.Key), value)
		}
		partitions = nil
		if byOrder {
			partitions, prefix = []int32{table.home([]byte(f.Key))}, Lookup{Order: f.Key}.key()
		}
	}
	for _, p := range partitions {
		err := index{table: table}.scan(p, prefix, from, func(key, value []byte) bool { return add(p, key, value) })
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return Rows{}, err
		}
	}
	kept, next := found.result()
	rows := make([]Row, len(kept))
	for i, at := range kept {
		rows[i] = at.row
		rows[i].Cursor = at.cursor()
	}
	return Rows{rows, t.db.freshness(s), next}, nil
}
