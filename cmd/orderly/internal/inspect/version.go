package inspect

import (
	"cmp"

	"github.com/orderly/orderly/internal/envelopes"
	"github.com/orderly/orderly/state/order"
)

func (st *study) chooseVersion(keys *column) {
	s := &st.schema
	if s.Versions == order.Arrival {
		return
	}
	var c *column
	if s.VersionField != "" {
		c = st.given(s.VersionField, func(e *envelope) *column { return e.version })
	} else {
		c = st.bestVersion(keys)
	}
	if c == nil {
		if s.Versions == "" {
			s.Versions = order.Arrival
			st.note("No field rises within each order, so events would be taken as they arrive, and only a repeated event id shows a duplicate.")
		}
		return
	}
	st.take("Version", &s.VersionField, c)
	t := trendOf(c, keys)
	if t.dense(c) && (!c.ruled() || !st.changes()) {
		s.Versions = cmp.Or(s.Versions, order.Dense)
	}
	s.Versions = cmp.Or(s.Versions, order.Increasing)
	if s.Versions == order.Dense && 10*t.fromZero > t.orders {
		s.FirstVersion = cmp.Or(s.FirstVersion, "0")
	}
	st.note("From one event of an order to the next it rises %d times, ties %d times and falls %d times.", t.rises, t.ties, t.falls)
	if late := t.orders - t.fromZero - t.fromOne; s.Versions == order.Dense && late > 0 {
		st.note("%d of %d orders lack their first version. If it has expired, --first-wait starts them at their lowest.", late, t.orders)
	}
}

func (st *study) bestVersion(keys *column) *column {
	var own []candidate
	if e := st.envelope; e != nil {
		t := trendOf(e.version, keys)
		switch {
		case 2*t.usable <= len(st.records):
		case e.Changes && st.schema.OrderField == envelopes.Rule && st.schema.Versions != order.Dense:
			return e.version // the log's own order
		case t.dense(e.version) && !e.Changes:
			own = []candidate{{e.version, certain + 1}}
		case e.Changes:
			own = []candidate{{e.version, certain - 1}} // only a dense version is better
		case t.moves() > 0 || t.ties == 0:
			own = []candidate{{e.version, likely}}
		}
	}
	trends := map[*column]trend{}
	var backwards *column
	list := st.ranked(func(c *column) float64 {
		t := trendOf(c, keys)
		trends[c] = t
		score := t.score(c, st.schema.Versions)
		switch named := c.versionScore(); {
		case named > likely && t.moves() == 0 && t.ties > 0:
			st.note("Not the version: %s never moves within an order.", c.selector)
		case named > 0 && score == 0 && t.falls > t.rises:
			backwards = cmp.Or(backwards, c)
		case score < likely && st.schema.Format == envelopes.Outbox.Name:
			return 0 // the outbox's own order is better than a clock
		}
		return score
	}, own...)
	if len(list) == 0 {
		if backwards != nil {
			st.doubt("--versions", "%s falls more often than it rises within an order, so the events may be newest first. Sort them, or give arrival to take them as they come.", backwards.selector)
		}
		return nil
	}
	best := list[0]
	t := trendOf(best.column, keys)
	switch {
	case best.ruled():
	case t.moves() == 0:
		st.doubt("--version-field", "No order has two events here, so nothing shows that %s rises. Confirm it, or give a larger sample.", best.selector)
	case t.dense(best.column) && !best.mayCount():
		st.doubt("--version-field", "%s counts each order's events, but its name does not say that it is a version. Confirm it, or give --versions arrival.", best.selector)
	case !t.dense(best.column) && 2*t.falls > t.rises && st.schema.Versions == "":
		st.doubt("--versions", "%s falls %d times and rises %d times. With increasing the late events are quarantined, and with arrival they overwrite newer ones.", best.selector, t.falls, t.rises)
	case len(list) > 1 && !list[1].ruled() && best.score-list[1].score < 1 && !t.dense(best.column) && (t.falls == 0) != (trends[list[1].column].falls == 0):
		st.doubt("--version-field", "%s and %s both look like the version, and they put the events in different sequences.", best.selector, list[1].selector)
	}
	return best.column
}
