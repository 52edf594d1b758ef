package inspect

import (
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/versions"
	"github.com/orderly/orderly/state/order"
)

// trend is how a column behaves within each order.
type trend struct {
	// usable counts the values that can be versions, small those that can be dense ones, and times those that look like one.
	usable, small, times int
	rises, ties, falls   int
	// steps counts the distances between an order's sorted values, and stepsOfOne those that are 1.
	steps, stepsOfOne         int
	orders, fromZero, fromOne int
}

func (t trend) moves() int { return t.rises + t.falls }

// reading is a text as a version.
type reading struct {
	rank          string
	number        uint64
	small, isTime bool
}

func readingOf(text string) reading {
	version, err := order.Increasing.Canonical([]byte(text))
	if err != nil {
		return reading{}
	}
	_, err = order.Dense.Canonical(version)
	// The years 2001 to 2096, in seconds or a thousandth, a millionth or a billionth of one.
	whole, _, _ := strings.Cut(text, ".")
	epoch := len(whole) >= 10 && len(whole) <= 19 && len(whole)%3 == 1 && whole[0] >= '1' && whole[0] <= '3'
	return reading{order.Increasing.Rank(version), versions.Number(version), err == nil, epoch || strings.Contains(text, ":")}
}

// trendOf follows a column through the orders.
func trendOf(c, keys *column) (t trend) {
	const tried = 20
	if !slices.ContainsFunc(c.texts[:min(len(c.texts), tried)], func(text string) bool { return readingOf(text).rank != "" }) {
		return t // reading text as a time is slow
	}
	readings := make([]reading, len(c.texts))
	for i, text := range c.texts {
		readings[i] = readingOf(text)
	}
	last, numbers := make([]string, len(keys.texts)), make([][]uint64, len(keys.texts))
	for row, key := range keys.values {
		r := readings[c.values[row]]
		if key == 0 || r.rank == "" {
			continue
		}
		t.usable++
		switch before := last[key]; {
		case before == "":
			t.orders++
		case r.rank > before:
			t.rises++
		case r.rank == before:
			t.ties++
		default:
			t.falls++
		}
		last[key] = r.rank
		if r.isTime {
			t.times++
		} else if r.small {
			t.small, numbers[key] = t.small+1, append(numbers[key], r.number)
		}
	}
	for _, versions := range numbers {
		t.count(versions)
	}
	return t
}

// count adds one order's versions.
func (t *trend) count(versions []uint64) {
	slices.Sort(versions)
	for i, v := range slices.Compact(versions) {
		switch {
		case i == 0 && v == 0:
			t.fromZero++
		case i == 0 && v == 1:
			t.fromOne++
		case i > 0:
			t.steps++
			if v == versions[i-1]+1 {
				t.stepsOfOne++
			}
		}
	}
}

// dense reports whether each order counts for itself. A log's counter may also step by one, but its values neither
// start low nor recur in other orders.
func (t trend) dense(c *column) bool {
	return 2*t.small > t.usable && 2*t.stepsOfOne >= t.steps && 2*t.ties <= t.moves() &&
		(3*(t.fromZero+t.fromOne) >= t.orders || t.steps > 0 && 2*c.distinct() <= c.present)
}

// score is zero for a column that cannot be the version in a mode.
func (t trend) score(c *column, mode order.Mode) float64 {
	score := c.versionScore()
	if score < 0 || 2*t.usable <= c.present || t.moves() == 0 && t.ties > 0 {
		return 0
	}
	if score == 0 && 2*t.times > t.usable && t.moves() > 0 && 4*t.falls <= t.rises && !c.named("id") {
		score = 1
	}
	counts := t.steps > 2 && c.distinct() > 2 && 4*t.falls <= t.rises && 4*t.ties <= t.rises && !c.mentions("quantity qty count amount total price status state")
	switch {
	case t.dense(c) && mode != order.Increasing && (score > 0 || counts && c.mayCount()):
		score += 3
	case t.dense(c) && mode != order.Increasing && counts:
		score = 1
	case mode == order.Dense || score == 0 || t.falls > t.rises:
		return 0
	case 2*t.ties > t.moves():
		score /= 3.5 // it may be a schema's version, which moves with a deployment
	}
	if c.image && c.depth < 2 {
		score /= 3 // a delete repeats its row's last version, so the log's position is better
	}
	return score + float64(t.moves())/float64(max(t.moves()+t.ties, 1))/2
}
