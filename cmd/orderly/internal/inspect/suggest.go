package inspect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/envelopes"
	"github.com/orderly/orderly/internal/payloads"
)

// studied is the most records that a suggestion rests on.
const studied = 200_000

// Choice is something that the sample does not settle.
type Choice struct {
	// Flag is what settles it.
	Flag string `json:"flag"`
	Why  string `json:"why"`
}

// study chooses selectors. The names of fields nominate candidates, and each is tested on its values.
type study struct {
	schema   codecs.Schema
	decoder  *payloads.Decoder
	envelope *envelope
	records  []codecs.Record
	columns  []*column
	// taken are the columns that have been chosen.
	taken []*column
	notes []string
	open  []Choice
}

// suggest fills in what the given schema leaves open, and says why.
func suggest(records []codecs.Record, given codecs.Schema, findFormat bool, decoder *payloads.Decoder) *study {
	st := &study{schema: given, decoder: decoder, notes: []string{}, open: []Choice{}}
	format := envelopes.Named(given.Format)
	if findFormat {
		format = recognise(records, decoder)
	}
	if format != nil {
		st.schema.Format = format.Name
		st.note("The events have the format %s.", format.Name)
	}
	st.admit(records, format)
	st.columns = columnsOf(st.records, decoder, placesIn(st.records, decoder)...)
	if orders := st.chooseOrder(); orders != nil {
		tenants, keys := st.chooseTenant(orders)
		st.chooseEventID(tenants, keys)
		st.chooseVersion(keys)
	}
	st.schema = st.schema.WithDefaults()
	return st
}

func (st *study) note(format string, args ...any) {
	st.notes = append(st.notes, fmt.Sprintf(format, args...))
}

// doubt leaves a choice open, for the first reason that is found.
func (st *study) doubt(flag, format string, args ...any) {
	if !slices.ContainsFunc(st.open, func(c Choice) bool { return c.Flag == flag }) {
		st.open = append(st.open, Choice{flag, fmt.Sprintf(format, args...)})
	}
}

// read returns the column of a selector that was not discovered.
func (st *study) read(selector string) *column {
	return columnsOf(st.records, st.decoder, &place{selector: selector})[0]
}

// given returns the column of a selector that the user has chosen, or nil for none.
func (st *study) given(selector string, ruled func(*envelope) *column) *column {
	if selector == codecs.None {
		return nil
	} else if selector == envelopes.Rule && st.envelope != nil {
		return ruled(st.envelope)
	}
	for _, c := range st.columns {
		if c.selector == selector {
			return c
		}
	}
	return st.read(selector)
}

// take records a choice.
func (st *study) take(what string, selector *string, c *column) {
	*selector, st.taken = c.selector, append(st.taken, c)
	st.note("%s: %s is in %d of %d different events, with %d different values.", what, st.show(c), c.present, len(st.records), c.distinct())
}

// show names a column for people.
func (st *study) show(c *column) string {
	if !c.ruled() {
		return c.selector
	} else if same := spelled(c, st.columns); same != nil {
		return "the format's own, here " + same.selector + ","
	}
	return "the format's own"
}

// candidate is a column with its score.
type candidate struct {
	*column
	score float64
}

// ranked returns the columns that are not taken and score above zero, the best first. Among equals that is the one
// that more records have, and then the one nearer the top.
func (st *study) ranked(score func(*column) float64, more ...candidate) []candidate {
	list := slices.DeleteFunc(more, func(c candidate) bool { return 2*c.present <= len(st.records) })
	for _, c := range st.columns {
		if s := score(c); s > 0 && 2*c.present > len(st.records) && !slices.Contains(st.taken, c) {
			list = append(list, candidate{c, s})
		}
	}
	slices.SortStableFunc(list, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(b.present, a.present), cmp.Compare(a.depth, b.depth))
	})
	return list
}

// review doubts flags whose rehearsal has gone badly, whatever they rest on.
func (st *study) review(o Outcome) {
	flags := map[string]string{"order_id": "--order-field", "tenant": "--tenant-field", "version": "--version-field", "event_id": "--event-id-field"}
	for _, kind := range o.Kinds {
		field := strings.TrimSuffix(kind.Reason, "_missing")
		switch {
		case kind.Outcome != "quarantined":
		case kind.Reason == "tombstone":
			st.note("%d records have a null value. If those only serve compaction, add --tombstones skip.", kind.Events)
		case flags[field] != "" && 20*kind.Events > o.Read:
			st.doubt(flags[field], "%d of %d events have no value there. A selector can list several places, with commas.", kind.Events, o.Read)
		case kind.Reason == "version_conflict" && 5*kind.Events > o.Read:
			st.doubt("--order-field", "%d of %d events have the version of another, so the order id may merge orders; @all:A+B joins two fields.", kind.Events, o.Read)
		}
	}
	if lost := o.Held + o.Quarantined; len(st.open) == 0 && 2*lost > o.Read {
		flag := "--versions"
		if o.Quarantined > o.Held {
			flag = "--order-field"
		}
		st.doubt(flag, "%d of %d events would be held or quarantined; the table says why.", lost, o.Read)
	}
}
