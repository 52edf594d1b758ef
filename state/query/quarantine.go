package query

import (
	"context"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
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

func (q *quarantineIndexer) readOn(ctx context.Context, records *catalog.Catalog, identify identifier) error {
	q.identify = identify
	return q.tail.ReadOn(ctx, records)
}

func (q *quarantineIndexer) add(entry *codecs.Quarantined, repair codecs.Action) error {
	order, e := q.identify.order(&entry.Record)
	if order == nil {
		return nil
	}
	w := wait{
		kind: inQuarantine, stage: entry.Stage, partition: entry.Record.Partition, since: entry.At.UnixMilli(),
		id: entry.ID, reason: entry.Reason, message: entry.Message, version: string(e.Version),
	}
	if entry.Record.Topic == catalog.SequencedTopic(q.identify.name) {
		w.release = releaseOf(&entry.Record)
	}
	if repair != "" {
		return q.noteRepair(w, repair)
	}
	return q.index.put(entryName(entry.ID), order, w)
}

func (q *quarantineIndexer) close(id string, repair codecs.Action) error {
	w, found, err := q.index.named(entryName(id))
	if !found {
		return err
	}
	if err := q.noteRepair(w, repair); err != nil {
		return err
	}
	return q.index.drop(entryName(id))
}

func (q *quarantineIndexer) noteRepair(w wait, repair codecs.Action) error {
	if repair != codecs.Discard || w.release == "" {
		return nil
	}
	return q.index.discard(w.stage, w.release)
}
