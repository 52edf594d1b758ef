package sink

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	wallClock = time.DateTime + ".999999"
	dayClock  = time.TimeOnly + ".999999"
)

var timeUnits = map[string]time.Duration{"s": time.Second, "ms": time.Millisecond, "us": time.Microsecond, "ns": time.Nanosecond}

// epochs says what a number counts. With no unit, its size tells.
type epochs struct {
	unit time.Duration
	// debezium never counts seconds, so a small number is an early time.
	debezium bool
	// seen is the unit of the column's first number. It is nil if each may have its own.
	seen *atomic.Int64
}

// mixedUnits lets each number's size tell its unit.
const mixedUnits = "mixed"

func newEpochs(unit string, debezium bool) epochs {
	e := epochs{unit: timeUnits[unit], debezium: debezium}
	if unit == "" {
		e.seen = new(atomic.Int64)
	}
	return e
}

// A time with no zone is in UTC. Go reads a fraction of a second without being told.
var timeLayouts = []string{
	time.RFC3339, "2006-01-02T15:04:05", time.DateTime, "2006-01-02 15:04:05Z07", "2006-01-02 15:04:05Z07:00", "2006-01-02T15:04:05Z0700",
	"2006-01-02 15:04:05Z07:00:00", "2006-01-02T15:04:05Z07", "2006-01-02 15:04:05 Z0700", time.DateOnly, "2006-01-02T15:04Z07:00", time.RFC1123Z,
}

func (t *valueType) time(text string) ([]byte, error) {
	at, err := t.parseTime(text)
	if err != nil {
		return nil, err
	}
	at = at.UTC().Truncate(time.Duration(math.Pow10(9 - max(t.size, 0))))
	switch {
	case at.Year() < 1 || at.Year() > 9999:
		return nil, errors.New("is not in the years 1 to 9999")
	case t.family == dateFamily:
		return at.AppendFormat(nil, time.DateOnly), nil
	case t.family == clockFamily:
		return at.AppendFormat(nil, dayClock), nil
	case t.zoned:
		return at.AppendFormat(nil, wallClock+"+00"), nil
	}
	return at.AppendFormat(nil, wallClock), nil
}

func (t *valueType) parseTime(text string) (time.Time, error) {
	if t.family == clockFamily {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil && t.epochs.unit != 0 && n >= 0 && n < int64(24*time.Hour/t.epochs.unit) {
			return time.Unix(0, n*int64(t.epochs.unit)), nil
		}
		at, err := time.Parse(time.DateTime, "1970-01-01 "+text)
		if err != nil {
			return at, errors.New("is not a time of day such as 17:30:00, or a number with --sql-time-unit COLUMN=UNIT")
		}
		return at, nil
	}
	if strings.LastIndexByte(text, '-') <= 0 && !strings.Contains(text, ":") {
		return t.parseEpoch(text)
	}
	for _, layout := range timeLayouts {
		if at, err := time.Parse(layout, text); err == nil {
			return at, nil
		}
	}
	return time.Time{}, errNotTime
}

var errNotTime = errors.New("is not a time such as 2024-05-01T17:30:00Z, or a number since 1970")

func (t *valueType) parseEpoch(text string) (time.Time, error) {
	number, err := decimalText([]byte(text), 9)
	if err != nil {
		return time.Time{}, errNotTime
	}
	whole, fraction, _ := strings.Cut(string(number), ".")
	n, err := strconv.ParseInt(whole, 10, 64)
	if err != nil {
		return time.Time{}, errNotTime
	}
	const lastDay = 2_932_896 // 9999-12-31
	if t.family == dateFamily && fraction == "" && n >= -lastDay && n <= lastDay {
		return time.Unix(n*24*60*60, 0), nil
	}
	if t.family == dateFamily && t.epochs.unit != time.Second {
		if day, err := time.Parse("20060102", text); err == nil {
			return day, nil
		}
	}
	unit, err := t.epochs.unitOf(n)
	if err != nil {
		return time.Time{}, err
	}
	perSecond := int64(time.Second / unit)
	billionths := int64(numberOr((fraction + "000000000")[:9], 0))
	if number[0] == '-' {
		billionths = -billionths
	}
	return time.Unix(n/perSecond, n%perSecond*int64(unit)+billionths/perSecond), nil
}

// unitOf returns what n counts.
func (e epochs) unitOf(n int64) (time.Duration, error) {
	if e.unit != 0 {
		return e.unit, nil
	} else if n == 0 {
		return time.Second, nil
	}
	unit := e.bySize(n)
	if unit == 0 {
		return 0, errors.New("could be a time in more than one unit; give --sql-time-unit COLUMN=UNIT")
	}
	if e.seen == nil {
		return unit, nil
	}
	// A time near 1970 or far ahead has the size of a usual one in another unit.
	if e.seen.Load() != int64(unit) && !e.seen.CompareAndSwap(0, int64(unit)) && e.seen.Load() != int64(unit) {
		return 0, fmt.Errorf("has the size of a time in units of %v, and the column's earlier ones of %v; give --sql-time-unit COLUMN=UNIT",
			unit, time.Duration(e.seen.Load()))
	}
	return unit, nil
}

// bySize returns the one unit in which n is from 3 to 250 years away from 1970, or zero. The ends of the calendar,
// which stand for "always" and "never", come first.
func (e epochs) bySize(n int64) time.Duration {
	const nearest, furthest = 1e8, 8e9
	const first, last, slack = -62_135_596_800, 253_402_300_800, 2 * 24 * 60 * 60
	for _, unit := range []time.Duration{time.Second, time.Millisecond, time.Microsecond, time.Nanosecond} {
		seconds := float64(n) * unit.Seconds()
		usual := math.Abs(seconds) >= nearest && math.Abs(seconds) <= furthest
		end := seconds >= first && seconds < first+slack || seconds <= last && seconds > last-slack
		if (usual || end) && (unit != time.Second || !e.debezium) {
			return unit
		}
	}
	return 0
}
