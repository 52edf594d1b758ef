package repair

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/spool"
)

// A command works on this many entries at a time, or on fewer large ones.
const batchEntries, batchBytes = 10_000, 16 << 20

// selected is an entry that a command works on.
type selected struct {
	Entry
	row []byte
	// record has only its position, unless the query asked for content.
	record codecs.Record
	// edit is set in an import.
	edit edit
}

// query says which entries to select, and how.
type query struct {
	Selector
	// keep narrows what the selector matches.
	keep func(*Entry) bool
	// content asks for each record's key, headers and value.
	content bool
	// asRead puts each stage's entries in the order in which it read them. Otherwise the oldest is first.
	asRead bool
}

// selection is the entries that a query found, with the statuses that they had then. Its memory is bounded.
type selection struct{ spool spool.Spool }

// find returns a selection, which the caller closes.
func (d *connection) find(ctx context.Context, q query) (*selection, error) {
	matches, err := q.matcher(d.Name)
	if err == nil {
		err = d.checkTenant(q.Tenant)
	}
	if err != nil {
		return nil, err
	}
	unknown := map[string]bool{}
	for _, id := range q.IDs {
		unknown[id] = true
	}
	found := new(selection)
	err = d.Entries(ctx, func(entry *formats.Quarantined, repaired catalog.Repaired) error {
		delete(unknown, entry.ID)
		described, unknownOrder := d.describe(entry, repaired)
		if unknownOrder != nil && (q.Order != "" || q.Tenant != nil) {
			return unknownOrder
		}
		s := selected{Entry: described, row: entry.Row, record: codecs.Record{Position: entry.Record.Position}}
		if !matches(&s.Entry) || !q.keep(&s.Entry) {
			return nil
		}
		if q.content {
			s.record = entry.Record
		}
		return found.spool.Add(s.sortKey(q.asRead), s.encode())
	})
	if err == nil && len(unknown) > 0 {
		err = fmt.Errorf("the quarantine has no entry %s; `orderly quarantine list` shows the ids", strings.Join(slices.Sorted(maps.Keys(unknown)), ", "))
	}
	if err != nil {
		found.close()
		return nil, err
	}
	return found, nil
}

func (s *selection) len() uint64 { return s.spool.Len() }

func (s *selection) close() { _ = s.spool.Close() } // only temporary files are left

// each visits the entries a batch at a time.
func (s *selection) each(ctx context.Context, visit func([]selected) error) error {
	var batch []selected
	size := 0
	err := s.spool.Each(func(value []byte) error {
		entry, err := decodeSelected(value)
		batch, size = append(batch, entry), size+len(value)
		if err != nil || len(batch) < batchEntries && size < batchBytes {
			return err
		} else if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		full := batch
		batch, size = nil, 0
		return visit(full)
	})
	if err != nil || len(batch) == 0 {
		return err
	}
	return visit(batch)
}

func (s *selected) sortKey(asRead bool) []byte {
	key := make([]byte, 0, len(s.Stage)+24)
	if !asRead {
		return binary.BigEndian.AppendUint64(key, uint64(s.At.UnixMilli()))
	}
	key = binary.BigEndian.AppendUint32(append(append(key, s.Stage...), 0), uint32(s.record.Partition))
	return binary.BigEndian.AppendUint64(key, uint64(s.record.Offset))
}

func (e *Entry) texts() [9]*string {
	return [...]*string{&e.ID, &e.Status, &e.Stage, &e.Reason, &e.Message, &e.Tenant, &e.Order, &e.Version, &e.Origin}
}

func (s *selected) encode() []byte {
	value := kbin.AppendVarlong(kbin.AppendVarlong(make([]byte, 0, 256), s.At.UnixMilli()), s.RepairedAt.UnixMilli())
	for _, text := range s.texts() {
		value = kbin.AppendVarintString(value, *text)
	}
	value = kbin.AppendVarintBytes(kbin.AppendVarlong(value, s.edit.line), s.edit.payload)
	rest := formats.Repair{Action: s.edit.action, Row: s.row, Record: s.record}
	return append(value, rest.Encode()...)
}

func decodeSelected(value []byte) (s selected, err error) {
	in := kbin.Reader{Src: value}
	s.At = time.UnixMilli(in.Varlong()).UTC()
	s.RepairedAt = time.UnixMilli(in.Varlong()).UTC()
	for _, text := range s.texts() {
		*text = in.VarintString()
	}
	s.edit.line = in.Varlong()
	s.edit.payload = in.VarintBytes()
	rest, err := formats.DecodeRepair(in.Src)
	s.edit.action, s.row, s.record = rest.Action, rest.Row, rest.Record
	return s, err
}
