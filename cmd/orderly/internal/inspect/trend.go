package inspect

import (
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/versions"
	"github.com/orderly/orderly/state/order"
)

// trend is how a column behaves within each order.
type trend struct {
	// usable counts the values that can be versions, and small those that can be dense ones.
	usable, small      int
	rises, ties, falls int
	// steps counts the distances between an order's sorted values, and stepsOfOne those that are 1.
	steps, stepsOfOne         int
	orders, fromZero, fromOne int
}

// trendOf follows a column through the orders; keys has each record's order, or "".
func trendOf(c *column, keys []string) (t trend) {
	last, numbers := map[string]string{}, map[string][]uint64{}
	for row, key := range keys {
		version, err := order.Increasing.Canonical([]byte(c.values[row]))
		if key == "" || err != nil {
			continue
		}
		t.usable++
		rank := order.Increasing.Rank(version)
		switch before := last[key]; {
		case before == "":
		case rank > before:
			t.rises++
		case rank == before:
			t.ties++
		default:
			t.falls++
		}
		last[key] = rank
		if _, err := order.Dense.Canonical(version); err == nil {
			t.small, numbers[key] = t.small+1, append(numbers[key], versions.Number(version))
		}
	}
	t.orders = len(last)
	for _, versions := range numbers {
		slices.Sort(versions)
		versions = slices.Compact(versions)
		switch versions[0] {
		case 0:
			t.fromZero++
		case 1:
			t.fromOne++
		}
		for i, v := range versions[1:] {
			t.steps++
			if v == versions[i]+1 {
				t.stepsOfOne++
			}
		}
	}
	return t
}

// dense reports whether each order counts for itself. A log's counter may also step by one, but its values neither
// start low nor recur in other orders.
func (t trend) dense(c *column) bool {
	return 2*t.small > t.usable && 2*t.stepsOfOne >= t.steps && (3*(t.fromZero+t.fromOne) >= t.orders || t.steps > 0 && 2*c.distinct <= c.present)
}

func versionScore(c *column, t trend, mode order.Mode) (score float64) {
	moves := t.rises + t.falls
	if 2*t.usable <= c.present || moves == 0 && t.ties > 0 && c.leaf != "version" || c.named("specversion", "schemaversion", "apiversion") {
		return 0
	}
	switch {
	case c.named("version", "revision", "rev", "sequence", "sequencenumber", "seq", "seqno", "lsn", "scn"):
		score = 6
	case c.named("updatedat", "modifiedat", "lastmodified", "sourcetsms"):
		score = 4
	case c.named("time", "timestamp", "tsms", "occurredat") || c.leaf == "ts" || t.small == 0 && moves > 0:
		score = 2
	}
	switch {
	case t.dense(c) && mode != order.Increasing && (score > 0 || t.steps > 0 && 4*t.falls <= t.rises && 4*t.ties <= t.rises):
		score += 3
	case mode == order.Dense || score == 0 || t.falls > t.rises || score < 4 && 4*t.falls > t.rises:
		return 0
	}
	if strings.Contains(c.selector, ",") {
		score /= 3 // a delete repeats its row's last version, so the log's position is better
	}
	return score + float64(t.rises)/float64(max(moves+t.ties, 1))/2
}
