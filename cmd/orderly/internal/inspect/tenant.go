package inspect

import (
	"slices"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/envelopes"
)

// scoping is the search for what an order id is unique within.
type scoping struct {
	*study
	// keys tells the orders apart, as far as that has been found. tenants is nil for none.
	orders, tenants, keys *column
	// opening marks the records that look like an order's first.
	opening []bool
}

// chooseTenant returns the tenants, or nil, and a column that tells all orders apart.
func (st *study) chooseTenant(orders *column) (tenants, keys *column) {
	s := &scoping{study: st, orders: orders, keys: orders, opening: st.openings()}
	given := st.schema.TenantField != ""
	if given {
		s.use(st.given(st.schema.TenantField, func(e *envelope) *column { return e.tenant }))
	} else {
		s.use(s.find())
	}
	if s.tenants != nil {
		st.take("Tenant", &st.schema.TenantField, s.tenants)
	} else if !given {
		st.schema.TenantField = codecs.None
		st.note(noTenant)
	}
	for _, c := range st.ranked(func(c *column) float64 { return c.tenantScore() + 1 }) {
		s.separate(c.column, given)
	}
	return s.tenants, s.keys
}

func (s *scoping) use(tenants *column) {
	s.tenants, s.keys = tenants, s.orders
	if tenants != nil {
		s.keys = both(tenants, s.orders)
	}
}

// find returns a tenant that splits no order, or nil.
func (s *scoping) find() *column {
	var own *column
	if e := s.envelope; e != nil && e.HasTenant {
		own = e.tenant
		if e.Changes && own.distinct() > 1 {
			return own
		}
	}
	for _, c := range s.ranked(s.tenantScore) {
		switch splits := s.orders.splitBy(c.column); {
		case !c.covers(s.orders):
			s.note("Not the tenant: %s is in only %d of %d different events.", c.selector, c.present, len(s.records))
		case s.changes() && s.orders.ruled() && !s.inDeletes(c.column):
			s.note("Not the tenant: %s, which a delete may lack or have as zero. The primary key is unique without it.", c.selector)
		case splits == 0, c.score == certain, s.begins(c.column):
			return c.column
		}
	}
	if own != nil && !s.changes() && s.orders.splitBy(own) > 0 && !s.begins(own) {
		s.doubt("--tenant-field", "%d order ids come from several sources. Give none if those are services that share the orders, or %s if each has its own.",
			s.orders.splitBy(own), envelopes.Rule)
		return nil
	}
	return own
}

func (s *scoping) tenantScore(c *column) float64 {
	switch score := c.tenantScore(); {
	case score > possible:
		return score
	case c.key && c.distinct() < s.orders.distinct() && !s.changes() && (s.envelope == nil || s.envelope.tenant.distinct() < 2):
		return 1
	}
	return 0
}

// inDeletes reports whether a table's deletes are known to have a column's true value.
func (s *scoping) inDeletes(c *column) bool {
	whole := s.envelope.Row == s.envelope.Deleted
	return (whole || s.countTypes(s.envelope.Deletes) > 0 && c.numbers["0"] == 0) && c.present == s.orders.present && (s.orders.determines(c) || s.begins(c))
}

// separate keeps apart the orders that share an id and differ in c, if that is what they are.
func (s *scoping) separate(c *column, given bool) {
	splits, named := s.keys.splitBy(c), c.tenantScore() > 0 || c.key
	if splits == 0 || c.isType() || !named && (2*c.distinct() > c.present || c.versionScore() != 0) {
		return
	}
	proven := s.begins(c)
	if !proven && (!named || s.changes()) {
		return // it changes within an order, as an amount does
	}
	flag, orders := "--tenant-field", spelled(s.orders, s.columns)
	if s.tenants != nil {
		flag = "--order-field"
	}
	switch {
	case given && s.tenants == nil, orders == nil && s.tenants != nil, !c.covers(s.orders), !proven && c.tenantScore() < likely:
		s.doubt(flag, "%d order ids go with several values of %s. If those are different orders, this merges them: make it the tenant, or join it to the order id with @all:A+B.", splits, c.selector)
		return
	case s.tenants == nil:
		s.use(c)
		s.notes = slices.DeleteFunc(s.notes, func(note string) bool { return note == noTenant })
		s.take("Tenant", &s.schema.TenantField, c)
	default:
		s.orders = both(c, orders)
		s.use(s.tenants)
		s.take("Order id, since that alone would merge orders", &s.schema.OrderField, s.orders)
	}
	if !proven || !named {
		s.doubt(flag, "%d order ids go with several values of %s. These flags take them for different orders; if an order can move from one to another, leave it out.", splits, c.selector)
	}
}

const noTenant = "No field looks like a tenant, so order ids must be unique without one."

// begins reports whether the parts that c splits orders into each have a first event, as whole orders do.
func (s *scoping) begins(c *column) bool {
	type part struct{ key, value int32 }
	opened, parts := map[part]bool{}, make([]int, len(s.keys.texts))
	for row, key := range s.keys.values {
		p := part{key, c.values[row]}
		if p.key == 0 || p.value == 0 {
			continue
		}
		was, seen := opened[p]
		if !seen {
			parts[key]++
		}
		opened[p] = was || s.opening[row]
	}
	var all, begun int
	for p, ok := range opened {
		if parts[p.key] > 1 {
			all++
			if ok {
				begun++
			}
		}
	}
	return all > 0 && 5*begun >= 4*all
}

// openings marks the records that have a first version, or else the type of a first event.
func (st *study) openings() []bool {
	marks := make([]bool, len(st.records))
	mark := func(c *column, first func(string) bool) bool {
		var n int
		for row := range marks {
			marks[row] = first(c.text(row))
			if marks[row] {
				n++
			}
		}
		return n > 0 && (n < len(marks) || st.changes())
	}
	if st.changes() {
		mark(st.read(st.envelope.Type), func(kind string) bool { return kind == "r" || slices.Contains(st.envelope.Creates, kind) })
		return marks
	}
	for _, c := range st.columns {
		lowest := "1"
		if c.numbers["0"] != 0 {
			lowest = "0"
		}
		if c.versionScore() > likely && c.numbers["2"] != 0 && mark(c, func(version string) bool { return version == lowest }) {
			return marks
		}
	}
	for _, c := range st.columns {
		if c.isType() && mark(c, opens) {
			return marks
		}
	}
	clear(marks)
	return marks
}
