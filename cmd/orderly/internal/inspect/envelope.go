package inspect

import (
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/envelopes"
	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/internal/reasons"
)

// envelope is a format, with what its rules find in each record of a study.
type envelope struct {
	*envelopes.Format
	order, tenant, version, id, table, key *column
}

// recognise returns the format that most records have, or nil.
func recognise(records []codecs.Record, decoder *payloads.Decoder) *envelopes.Format {
	const enough = 500
	for _, format := range envelopes.All {
		reader, _ := format.Reader(decoder) // its selectors are constants
		var tried, fits int
		for row := 0; row < len(records); row += len(records)/enough + 1 {
			var c envelopes.Change
			refusal := reader.Read(&records[row], &c)
			if records[row].Value == nil && !c.Dataless || refusal != nil && refusal.Reason == reasons.Tombstone {
				continue
			}
			tried++
			if c.Tenant != nil && format.Changes || refusal == nil && (c.Order != nil || format != envelopes.Outbox) {
				fits++
			}
		}
		if 2*fits > tried {
			return format
		}
	}
	return nil
}

// admit takes the records that say something: no tombstone, nothing that the format refuses, and no plain repeat.
func (st *study) admit(records []codecs.Record, format *envelopes.Format) {
	var reader *envelopes.Reader
	if format != nil {
		reader, _ = format.Reader(st.decoder)
		ruled := func() *column { return newColumn(envelopes.Rule, label{}) }
		st.envelope = &envelope{format, ruled(), ruled(), ruled(), ruled(), ruled(), ruled()}
	}
	seen := map[uint64]bool{}
	for i := range records[:min(len(records), studied)] {
		r := &records[i]
		var c envelopes.Change
		if reader != nil && reader.Read(r, &c) != nil || r.Value == nil && !c.Dataless {
			continue
		}
		content := contentOf(r)
		if format != nil && format.Changes && c.ID != nil {
			content = xxh3.Hash(slices.Concat(c.Tenant, c.ID))
		}
		if seen[content] {
			continue
		}
		seen[content], st.records = true, append(st.records, *r)
		if e := st.envelope; e != nil {
			e.order.add(c.Order)
			e.tenant.add(c.Tenant)
			e.version.add(c.Version)
			e.id.add(c.ID)
			e.table.add(c.Table)
			e.key.add(envelopes.Join(c.Key...))
		}
	}
}

func contentOf(r *codecs.Record) uint64 {
	hash := xxh3.HashSeed(r.Value, xxh3.Hash(r.Key))
	for _, h := range r.Headers {
		hash = xxh3.HashSeed(h.Value, hash)
	}
	return hash
}

// changes reports whether the records are a database's changes.
func (st *study) changes() bool { return st.envelope != nil && st.envelope.Changes }

// countTypes counts a format's records that have one of some types.
func (st *study) countTypes(types []string) (n int) {
	c := st.read(st.envelope.Type)
	for row := range c.values {
		if slices.Contains(types, c.text(row)) {
			n++
		}
	}
	return n
}
