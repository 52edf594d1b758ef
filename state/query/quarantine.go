package query

import (
	"context"
	"errors"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline/fault"
)

// quarantineIndexer keeps the quarantine's open entries in the index, under their orders.
type quarantineIndexer struct {
	index    *waitIndex
	identify identifier
	tail     catalog.QuarantineTail
}

// newQuarantineIndexer calls emptied before it throws the entries away to read them again.
func newQuarantineIndexer(index *waitIndex, emptied func()) *quarantineIndexer {
	q := &quarantineIndexer{index: index}
	q.tail = catalog.QuarantineTail{Entry: q.add, Repair: q.close, Restart: func() error {
		emptied()
		if err := index.names(entryName(""), nil, nil, index.drop); err != nil {
			return err
		}
		return index.forgetDiscards()
	}}
	return q
}

func entryName(id string) []byte { return append([]byte{byte(inQuarantine)}, id...) }

func (q *quarantineIndexer) readOn(ctx context.Context, records *topology.Catalog, identify identifier) error {
	q.identify = identify
	err := q.tail.ReadOn(ctx, records.Catalog)
	if fault.Wait(err) > 0 {
		// The schema registry gave no answer about an entry that the tail has already passed.
		return errors.Join(err, q.tail.Forget())
	}
	return err
}

func (q *quarantineIndexer) add(entry *formats.Quarantined, repair formats.Action) error {
	order, e, err := q.identify.order(&entry.Record)
	if order == nil {
		return err
	}
	w := waitEntry{
		kind: inQuarantine, stage: entry.Stage, partition: entry.Record.Partition, since: entry.At.UnixMilli(),
		id: entry.ID, reason: entry.Reason, message: entry.Message, version: string(e.Version),
	}
	if entry.Record.Topic == q.identify.source.Released(q.identify.name) {
		w.release = releaseOf(&entry.Record)
	}
	if repair != "" {
		return q.noteRepair(w, repair)
	}
	return q.index.put(entryName(entry.ID), order, w)
}

func (q *quarantineIndexer) close(id string, repair formats.Action) error {
	w, found, err := q.index.named(entryName(id))
	if !found {
		return err
	}
	if err := q.noteRepair(w, repair); err != nil {
		return err
	}
	return q.index.drop(entryName(id))
}

func (q *quarantineIndexer) noteRepair(w waitEntry, repair formats.Action) error {
	if repair != formats.Discard || w.release == "" {
		return nil
	}
	return q.index.discard(w.stage, w.release)
}
