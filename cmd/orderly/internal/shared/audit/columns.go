package audit

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sink"
)

// What a cell's hash is when it is none of a value.
const (
	unset = iota
	null
	// invalid is for an event that no row can come from.
	invalid
	firstHash
)

// columns checks the user's own table, whose rows are each the sum of several events. The hashes of an event's or
// a row's cells wait in a file, and [fact.stored] is their place there. It is zero for a delete, and for no row.
type columns struct {
	// ctx bounds the questions to the database about a value's spelling.
	ctx  context.Context
	file *os.File
	out  *bufio.Writer
	size uint64
	// free marks the columns that need not be NULL before an event sets them.
	free []bool
	err  error
}

func (p *pass) openColumns(ctx context.Context) error {
	var mapping sink.Mapping
	if p.applier.Mapping != nil {
		mapping = sink.Mapping(*p.applier.Mapping)
	}
	if err := p.table.Map(ctx, mapping); err != nil {
		return err
	}
	file, err := os.CreateTemp(p.dir, "cells")
	if err != nil {
		return err
	}
	p.columns = &columns{ctx: ctx, file: file, out: bufio.NewWriterSize(file, 1<<16)}
	return nil
}

func (p *pass) closeColumns() {
	if p.columns != nil {
		_ = p.columns.file.Close() // it is about to be removed
		_ = p.table.Close()        // it has only read
	}
}

// keep stores the hashes of some cells behind their count, and returns their place.
func (c *columns) keep(cells []sink.Cell, json *jsonHasher) uint64 {
	entry := binary.LittleEndian.AppendUint64(c.out.AvailableBuffer(), uint64(len(cells)))
	for i, cell := range cells {
		var hash uint64
		switch {
		case !cell.Set:
		case cell.Text == nil:
			hash = null
		case cell.JSON:
			hash = max(json.hash(cell.Text), firstHash)
		default:
			hash = max(xxh3.Hash(cell.Text), firstHash)
		}
		entry = binary.LittleEndian.AppendUint64(entry, hash)
		if i == len(c.free) {
			c.free = append(c.free, false)
		}
		c.free[i] = c.free[i] || cell.Free
	}
	_, _ = c.out.Write(entry) // Flush reports it
	place := c.size + 1
	c.size += uint64(len(entry))
	return place
}

// load returns the hashes at a place, and nil for place zero.
func (c *columns) load(place uint64) []uint64 {
	if place == 0 {
		return nil
	}
	entry := make([]byte, min(uint64(8+8*len(c.free)), c.size-place+1))
	if _, err := c.file.ReadAt(entry, int64(place-1)); err != nil {
		c.err = fmt.Errorf("sort on disk (--temp-dir sets where): %w", err)
	}
	hashes := slices.Repeat([]uint64{invalid}, len(c.free))
	for i := range binary.LittleEndian.Uint64(entry) {
		hashes[i] = binary.LittleEndian.Uint64(entry[8+8*i:])
	}
	return hashes
}

// keepEvent returns the place of what an event does to its row.
func (p *pass) keepEvent(e *codecs.Event, payload []byte) uint64 {
	event := sink.Event{Tenant: string(e.Tenant), Order: string(e.Order), Version: string(e.Version), Payload: payload}
	if origin, err := formats.ParseOrigin(e.Origin); err == nil {
		event.Origin, event.Time = fmt.Sprintf("%s/%d/%d", origin.Topic, origin.Partition, origin.Offset), origin.Timestamp
	}
	if p.parser.Decoder().HasSchemas() && p.parser.Decoder().Encoded(&codecs.Record{Value: e.Payload, Headers: e.Headers}) {
		event.Decoded, event.Encoded = true, e.Payload
	}
	event.Type = string(p.typeOf(e))
	for _, h := range e.Headers {
		event.Headers = append(event.Headers, sink.Header(h))
	}
	cells, err := p.table.Cells(p.columns.ctx, &event)
	if err == nil && cells == nil {
		return 0
	} else if err != nil && !fault.IsRejected(err) {
		p.byOrigin.err = err
	}
	return p.columns.keep(cells, &p.json)
}

// readColumns brings each order's version together with its row, by the row's key.
func (p *pass) readColumns(ctx context.Context) error {
	p.byRow = newSorter(p.dir, func(f *fact) uint64 { return f.identity }, withinOrigin)
	return p.table.ReadColumns(ctx, func(version *sink.Row) error {
		f := p.factOfRow(version)
		f.identity, f.tombstone = xxh3.HashSeed(version.Key, p.names.seed), version.Deleted
		if version.Key == nil {
			f.identity = 0
		}
		p.byRow.add(f)
		return p.byRow.err
	}, func(key []byte, cells []sink.Cell) error {
		p.byRow.add(fact{
			kind: noSource, origin: nowhere, order: p.names.hash(key, nil),
			identity: xxh3.HashSeed(key, p.names.seed), stored: p.columns.keep(cells, &p.json),
		})
		return p.byRow.err
	})
}

// matchRows passes each order's version on as its copy in the output, with its row.
func (p *pass) matchRows(ctx context.Context) error {
	if p.byRow == nil {
		return nil
	}
	defer p.byRow.close()
	var version fact
	var strangers int64
	settle := func() {
		deleted := version.tombstone
		version.identity, version.tombstone = 0, false
		switch {
		case version.kind != inOutput:
		case deleted == (version.stored == 0):
			p.byOrigin.add(version)
		case deleted: // its row is back
			p.byOrigin.add(version)
			p.byOrder.add(fact{kind: altered, origin: version.origin, order: version.order})
		case version.origin == nowhere || p.aged(version.origin): // its row is gone, and no record may show that
			p.byOrder.add(fact{kind: altered, origin: version.origin, order: version.order})
		}
		version = fact{}
	}
	err := p.byRow.each(ctx, func(f *fact) {
		switch {
		case f.kind == inOutput:
			settle()
			version = *f
		case version.kind == inOutput && version.identity == f.identity:
			version.stored = f.stored
		case p.shared:
			strangers++
		default:
			p.byOrder.add(*f)
		}
	})
	settle()
	if strangers > 0 {
		p.note("%d rows of the table are of no order that was delivered to it, and are not checked", strangers)
	}
	return errors.Join(err, p.columns.out.Flush())
}

// contribution is a record that has, or may have, changed its order's row.
type contribution struct {
	fact
	sure bool
}

// contribute notes a record, once it has been counted. delivered says whether it was counted as such.
func (a *account) contribute(f *fact, delivered bool) {
	if a.columns != nil && !f.unusable && f.kind != quarantined && f.kind != discarded {
		a.contributions = append(a.contributions, contribution{*f, delivered && (a.late == nil || f.released)})
	}
}

// checkRow compares each column of the order's row with the newest event that sets it.
func (a *account) checkRow() {
	at := slices.IndexFunc(a.contributions, func(c contribution) bool { return c.origin == a.last.origin })
	if a.outputs == 0 || at < 0 || a.Altered > 0 {
		return
	}
	newest := a.contributions[at]
	if (newest.stored == 0) != (a.last.stored == 0) || !a.explains(a.columns.load(a.last.stored), &newest) {
		a.violate(&a.Altered, "altered", &newest.fact)
	}
}

func (a *account) explains(row []uint64, newest *contribution) bool {
	var open []int
	for i, hash := range a.columns.load(newest.stored) {
		if hash == unset {
			open = append(open, i)
		} else if hash != row[i] {
			return false
		}
	}
	if len(open) == 0 {
		return true
	}
	// After a lowering, versions do not say which event came last.
	lowered := a.last.era > 0
	blank := func(i int) bool { return a.columns.free[i] || row[i] == null }
	slices.SortFunc(a.contributions, func(x, y contribution) int { return lastFirst(&x.fact, &y.fact) })
	// setBy has the newest record that has surely set each open column.
	setBy := make([]*fact, len(row))
	for n := 0; n < len(a.contributions) && len(open) > 0; n++ {
		c := &a.contributions[n]
		if !lowered && surelyAfter(&c.fact, &newest.fact) {
			continue
		}
		cells := a.columns.load(c.stored)
		open = slices.DeleteFunc(open, func(i int) bool {
			if cells != nil && cells[i] == unset || setBy[i] != nil && !lowered && surelyAfter(setBy[i], &c.fact) {
				return false
			}
			if c.sure && setBy[i] == nil {
				setBy[i] = &c.fact
			}
			return cells == nil && blank(i) || cells != nil && cells[i] == row[i]
		})
	}
	return !slices.ContainsFunc(open, func(i int) bool { return setBy[i] != nil || !blank(i) && !a.sourceCut && !a.shared })
}
