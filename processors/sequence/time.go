package sequence

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/orderly/orderly/internal/selectors"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/order"
)

const timeSetting = "Processor.Time"

// selectTime returns the function that reads what a selector finds, or nil for no selector.
func selectTime(selector string) (func(*pipeline.Context) (time.Time, error), error) {
	if selector == "" {
		return nil, nil
	}
	extractor, err := selectors.NewExtractor(selectors.Field{Name: "event_time", Flag: timeSetting, Selector: selector})
	return func(c *pipeline.Context) (time.Time, error) {
		var text [1][]byte
		if refusal := extractor.Extract(c.Record(), text[:]); refusal != nil {
			return time.Time{}, errors.New(refusal.Message)
		}
		return parseTime(selector, string(text[0]))
	}, err
}

func parseTime(selector, text string) (time.Time, error) {
	if at, ok := parseEpoch(text); ok {
		return at, nil
	}
	canonical, _ := order.Increasing.Canonical([]byte(text)) // it takes every style of time that a version can have
	at, err := time.Parse(time.RFC3339Nano, string(canonical))
	if err != nil {
		return at, fmt.Errorf("%q is %.60q, which is no time in RFC 3339 or SQL style, or in Unix seconds, milliseconds, microseconds or nanoseconds "+
			"from 1973 on; %s sets where to look", selector, text, timeSetting)
	}
	return at, nil
}

// parseEpoch reads a number of seconds, milliseconds, microseconds or nanoseconds since 1970, to the microsecond.
// Its size tells the unit for every time from 1973 to 5138, and no other is taken.
func parseEpoch(text string) (time.Time, bool) {
	const lowest = 1e8 // seconds
	number, err := strconv.ParseFloat(text, 64)
	for perSecond := 1.0; err == nil && perSecond <= 1e9; perSecond *= 1000 {
		if number >= lowest*perSecond && number < 1000*lowest*perSecond {
			return time.UnixMicro(int64(math.Round(number * (1e6 / perSecond)))).UTC(), true
		}
	}
	return time.Time{}, false
}
