package inspect

import (
	"bytes"

	"github.com/orderly/orderly/codecs"
)

// clashes counts the events whose id an earlier event of the tenant had with another value.
func (st *study) clashes(ids, tenants *column) (n int) {
	first := map[[2]int32]int{}
	for row, id := range ids.values {
		key := [2]int32{id}
		if tenants != nil {
			key[1] = tenants.values[row]
		}
		earlier, seen := first[key]
		if !seen {
			first[key] = row
		} else if id != 0 && !bytes.Equal(st.records[earlier].Value, st.records[row].Value) {
			n++
		}
	}
	return n
}

// chooseEventID is strict, since a field that two events share would take one for a duplicate.
func (st *study) chooseEventID(tenants, keys *column) {
	selector := &st.schema.EventIDField
	if *selector != "" {
		if c := st.given(*selector, func(e *envelope) *column { return e.id }); c != nil {
			st.take("Event id", selector, c)
		}
		return
	}
	if e := st.envelope; e != nil {
		st.take("Event id", selector, e.id)
		if e.tenant.present > 0 {
			tenants = e.tenant
		}
		if n := st.clashes(e.id, tenants); n > 0 && !e.Changes && st.schema.Duplicates == "" {
			st.schema.Duplicates = codecs.ByContent
			st.doubt("--duplicates", "%d events have the id of another, and other content. Give id if they are retries, which drops them, or --event-id-field none if they are not.", n)
		}
		return
	}
	for _, c := range st.ranked((*column).eventIDScore) {
		switch n := st.clashes(c.column, tenants); {
		case n > 0 && st.schema.Duplicates != codecs.ByID || 2*n > c.present:
			st.note("Not the event id: %s repeats with other content, %d times.", c.selector, n)
			if c.score == certain && 2*n <= c.present {
				st.doubt("--event-id-field", "%s repeats with other content, %d times. If those are retries, give it with --duplicates id; without it they may be released twice.", c.selector, n)
			}
		case c.score < likely && keys.determines(c.column):
			st.note("Not the event id: %s has one value for each order, and may be the row's.", c.selector)
		default:
			st.take("Event id", selector, c.column)
			return
		}
	}
	*selector = codecs.None
}
