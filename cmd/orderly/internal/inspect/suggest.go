package inspect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/state/order"
)

// studied is how many records the suggestion rests on.
const studied = 5000

// study chooses selectors by the names of the fields, and by how their values behave.
type study struct {
	records []codecs.Record
	// columns are the places that most records have, and that are not yet chosen.
	columns []*column
	notes   []string
}

// suggest fills in what the given schema leaves open, and says why.
func suggest(records []codecs.Record, s codecs.Schema) (codecs.Schema, []string) {
	st := &study{notes: []string{}}
	var tombstones int
	for _, r := range records {
		if r.Value == nil {
			tombstones++
		} else if len(st.records) < studied {
			st.records = append(st.records, r)
		}
	}
	st.columns = slices.DeleteFunc(columnsOf(st.records, selectorsIn(st.records)...), func(c *column) bool { return 2*c.present <= len(st.records) })
	cloudEvents := slices.ContainsFunc(st.columns, func(c *column) bool { return strings.HasSuffix(c.leaf, "specversion") })

	orders := st.choose("Order id", &s.OrderField, func(c *column) float64 { return orderScore(c, cloudEvents) })
	if orders == nil {
		st.note("No field looks like an order id. Give --order-field: a dotted JSON path, @key or @header:NAME.")
		return s.WithDefaults(), st.notes
	}
	keys := slices.Clone(orders.values)
	if tenants := st.choose("Tenant", &s.TenantField, func(c *column) float64 { return tenantScore(c, orders) }); tenants != nil {
		for row, key := range keys {
			if key != "" {
				keys[row] = key + "\x00" + tenants.values[row]
			}
		}
	} else if s.TenantField == "" {
		s.TenantField = codecs.None
		st.note("No field looks like a tenant, so order ids must be unique without one.")
	}
	if st.choose("Event id", &s.EventIDField, eventIDScore) == nil && s.EventIDField == "" {
		s.EventIDField = codecs.None
	}
	st.chooseVersion(&s, keys)
	if s.Tombstones == "" && tombstones > 0 {
		st.note("%d records have a null value. If those only serve compaction, as Debezium's do, add --tombstones skip.", tombstones)
	}
	return s.WithDefaults(), st.notes
}

func (st *study) note(format string, args ...any) {
	st.notes = append(st.notes, fmt.Sprintf(format, args...))
}

// choose sets an empty selector to the column with the best score above zero, and returns the selector's column.
func (st *study) choose(what string, selector *string, score func(*column) float64) *column {
	if *selector == "" {
		var best float64
		for _, c := range st.columns {
			// Among equals, the one that more records have, and then the one nearer the top.
			if s := score(c); s > 0 {
				s += float64(c.present)/float64(len(st.records))/2 - float64(c.depth)/100
				if s > best {
					best, *selector = s, c.selector
				}
			}
		}
	}
	if *selector == "" || *selector == codecs.None {
		return nil
	}
	st.columns = slices.DeleteFunc(st.columns, func(c *column) bool { return c.selector == *selector })
	c := columnsOf(st.records, *selector)[0]
	st.note("%s: %s is in %d of %d events, with %d different values.", what, c.selector, c.present, len(st.records), c.distinct)
	return c
}

func (c *column) named(endings ...string) bool {
	return slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(c.name, ending) })
}

func orderScore(c *column, cloudEvents bool) float64 {
	repeats := 10*c.distinct < 9*c.present
	row := c.leaf == "id" && (c.depth == 0 && !cloudEvents || c.named("afterid", "dataid", "payloadid", "objectid"))
	switch {
	case c.named("orderid", "orderuuid", "orderkey"):
		return 9
	case c.named("aggregateid", "entityid"), row && repeats:
		return 7
	case c.named("ordernumber", "orderno", "orderref", "order"), cloudEvents && c.named("subject"):
		return 5
	case row:
		return 3
	case c.named("id") && repeats && tenantScore(c, c) == 0:
		return 2 + float64(c.distinct)/float64(c.present)/2
	case c.selector == "@key":
		return 1
	}
	return 0
}

func tenantScore(c, orders *column) float64 {
	switch {
	case c.named("tenantid", "tenant"):
		return 9
	case c.named("shopid", "shopdomain", "shop", "storeid", "store", "merchantid", "merchant", "sellerid", "seller", "organizationid", "orgid"):
		return 5
	case c.named("accountid", "account"):
		return 3
	case c.selector == "@key" && c.distinct < orders.distinct:
		return 1
	}
	return 0
}

// eventIDScore is strict, since a field that two events share would drop one as a duplicate.
func eventIDScore(c *column) float64 {
	switch {
	case c.named("eventid", "eventuuid") && 2*c.distinct > c.present:
		return 9
	case 5*c.distinct < 4*c.present:
		return 0
	case c.named("messageid", "webhookid", "deliveryid", "idempotencykey"):
		return 5
	case slices.Contains([]string{"id", "uuid", "headerceid"}, c.name):
		return 3
	}
	return 0
}

func (st *study) chooseVersion(s *codecs.Schema, keys []string) {
	var c *column
	if s.Versions != order.Arrival {
		c = st.choose("Version", &s.VersionField, func(c *column) float64 { return versionScore(c, trendOf(c, keys), s.Versions) })
	}
	if c == nil {
		if s.Versions == "" {
			s.Versions = order.Arrival
			st.note("No field rises within each order, so events would be taken as they arrive, and only a repeated event id shows a duplicate.")
		}
		return
	}
	t := trendOf(c, keys)
	if t.dense(c) {
		s.Versions = cmp.Or(s.Versions, order.Dense)
	}
	s.Versions = cmp.Or(s.Versions, order.Increasing)
	if s.Versions == order.Dense && 10*t.fromZero > t.orders {
		s.FirstVersion = cmp.Or(s.FirstVersion, "0")
	}
	st.note("From one event of an order to the next it rises %d times, ties %d times and falls %d times.", t.rises, t.ties, t.falls)
	if t.rises+t.ties+t.falls == 0 {
		st.note("No order has two events here, so the version is a guess from the field's name.")
	}
	if late := t.orders - t.fromZero - t.fromOne; s.Versions == order.Dense && late > 0 {
		st.note("%d of %d orders lack their first version. If it has expired, --first-wait starts them at their lowest.", late, t.orders)
	}
}
