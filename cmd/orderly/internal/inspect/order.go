package inspect

import (
	"slices"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/envelopes"
)

// flaw says why a column's values do not behave as order ids do, or is empty.
func flaw(c *column) string {
	switch {
	case c.distinct() == c.present:
		return "has another value in each event"
	case c.distinct() == 1:
		return "has one value for all events"
	}
	return ""
}

func (st *study) chooseOrder() *column {
	if st.schema.OrderField != "" {
		c := st.given(st.schema.OrderField, func(e *envelope) *column { return e.order })
		if c != nil {
			st.take("Order id", &st.schema.OrderField, c)
		}
		if c != nil && flaw(c) != "" {
			st.note("It %s.", flaw(c))
		}
		return c
	}
	var own []candidate
	if st.envelope != nil {
		own = []candidate{{st.envelope.order, certain - 1}}
	}
	list := st.ranked(func(c *column) float64 {
		if c.orderScore() == possible && flaw(c) == "" {
			return possible + float64(c.distinct())/float64(c.present)/2 // orders outnumber customers
		}
		return c.orderScore()
	}, own...)
	if len(list) == 0 {
		st.doubt("--order-field", "No field looks like an order id. %s", st.hint())
		return nil
	}
	best, isKey := st.rowKey(list)
	if !isKey {
		best = st.withReferences(st.bestOrder(list))
	}
	st.take("Order id", &st.schema.OrderField, best)
	return best
}

// rowKey chooses the primary key of a changed table. It names a row even in a sample that has each row once.
func (st *study) rowKey(list []candidate) (*column, bool) {
	if !st.changes() || !slices.ContainsFunc(list, func(c candidate) bool { return c.ruled() }) {
		return nil, false
	}
	key := st.envelope.order
	if tables := st.envelope.table; tables.distinct() > 1 {
		st.doubt("--order-field", "The events are of %d tables, such as %s and %s, and each of their rows would be an order. "+
			"Give %s for that, or the column that names the order in each table.", tables.distinct(), tables.texts[1], tables.texts[2], envelopes.Rule)
		return key, true
	}
	if !key.determines(st.envelope.key) && st.envelope.tenant.distinct() <= 1 {
		st.doubt("--order-field", "Records with different keys share a value of the column id, and would be one order. "+
			"Give the key's fields, as in @key.NAME, if they are the primary key.")
		return key, true
	}
	for _, c := range list {
		if c.ruled() || c.score < probable || c.leaf == "id" && c.depth < 2 || c.determines(key) || !key.determines(c.column) {
			continue
		}
		// An outbox's rows are events: each is inserted, perhaps deleted, and never updated.
		inserts := st.countTypes(st.envelope.Creates)
		if inserts == key.distinct() && inserts+st.countTypes(st.envelope.Deletes) == len(st.records) && st.hasOutboxColumns() {
			return nil, false
		}
		if c.score == certain {
			st.doubt("--order-field", "Several rows share a value of %s. Give that to keep an order's rows in sequence, or %s to keep each row's changes in sequence.",
				c.selector, envelopes.Rule)
			break
		}
	}
	return key, true
}

func (st *study) hasOutboxColumns() bool {
	return slices.ContainsFunc(st.columns, func(c *column) bool {
		return c.image && c.named("type") || c.mentions("aggregate") || c.named("eventtype")
	})
}

// bestOrder returns the best candidate that behaves as order ids do, or else the best guess.
func (st *study) bestOrder(list []candidate) *column {
	if st.changes() && st.envelope.order.present > 0 && len(list) > 1 { // an outbox, whose key is the event's id
		others := slices.DeleteFunc(slices.Clone(list), func(c candidate) bool { return c.agrees(st.envelope.order) })
		if len(others) > 0 {
			list = others
		}
	}
	// An envelope's id is one per event, and the id of what it holds is the better guess.
	if inner := slices.IndexFunc(list, func(c candidate) bool { return c.score == probable && c.depth > 0 }); inner > 0 && list[0].score == probable && flaw(list[0].column) != "" {
		list[0], list[inner] = list[inner], list[0]
	}
	at := max(slices.IndexFunc(list, func(c candidate) bool { return c.score >= likely && flaw(c.column) == "" }), 0)
	if list[at].score < likely {
		at = max(slices.IndexFunc(list, func(c candidate) bool { return flaw(c.column) == "" }), 0)
	}
	best := list[at]
	if own := slices.IndexFunc(list, func(c candidate) bool { return c.ruled() && c.agrees(best.column) && c.covers(best.column) }); own >= 0 {
		best.column = list[own].column
	}
	switch {
	case flaw(best.column) != "":
		st.doubt("--order-field", "%s %s, so nothing shows that it names an order. Confirm it, or give a larger sample.", st.show(best.column), flaw(best.column))
	case best.key:
		st.doubt("--order-field", "Only the key could be the order id, and it may as well be the tenant. %s", st.hint())
	case best.score < likely:
		st.doubt("--order-field", "%s repeats as an order id would, but its name does not say that it is one.%s", best.selector, st.others(list, best))
	}
	for _, rival := range list {
		if rival.score < best.score-1 || best.score == certain && rival.score < certain || rival.agrees(best.column) {
			continue
		}
		if flaw(rival.column) == "" || rival.namesOrder() || rival.mentions("order") && rival.distinct() > 1 {
			st.doubt("--order-field", "%s and %s both look like the order id, and they group the events differently.", st.show(best.column), st.show(rival.column))
		} else {
			st.note("Not the order id: %s %s.", st.show(rival.column), flaw(rival.column))
		}
	}
	return best.column
}

// withReferences puts first a field in which some events, such as refunds, name an order that others have as their id.
func (st *study) withReferences(ids *column) *column {
	for _, c := range st.columns {
		if !c.namesOrder() || c == ids || ids.ruled() || c.present == len(st.records) {
			continue
		}
		var references int
		for row := range c.values {
			if text := c.text(row); text != "" && text != ids.text(row) && ids.numbers[text] != 0 {
				references++
			}
		}
		if 2*references > c.present {
			st.taken = append(st.taken, c, ids)
			return st.read(c.selector + "," + ids.selector)
		}
	}
	return ids
}

func (st *study) others(list []candidate, best candidate) (text string) {
	const shown = 3
	for _, c := range list[:min(len(list), shown+1)] {
		if c.column != best.column {
			text += " It could also be " + st.show(c.column) + "."
		}
	}
	return text
}

// hint says how to make the events readable, if that is what they lack.
func (st *study) hint() string {
	encoded := func(r codecs.Record) bool {
		value, err := st.decoder.Value(&r)
		return st.decoder.Encoded(&r) && (err != nil || !isJSON(value))
	}
	switch {
	case slices.ContainsFunc(st.records[:min(len(st.records), 100)], encoded):
		return "The values have a schema registry's id, as Avro and Protobuf do: give --schema-registry URL to look inside them."
	case len(st.records) > 0 && !isJSON(codecs.Unframe(st.records[0].Value)):
		return "The values are not JSON. For Avro or Protobuf give --schema-registry URL or a schema file; else give @key or @header:NAME."
	case len(st.records) > 0 && st.records[0].Topic == "" && arrayIn(st.records[0].Value) != "":
		return "If the events are in the array " + arrayIn(st.records[0].Value) + ", give --records with that name."
	}
	return "Give a dotted JSON path, @key or @header:NAME."
}
