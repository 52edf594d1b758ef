package diagnose

import (
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize"
)

// Count writes a number whole, with thousands separated.
func Count(n float64) string { return humanize.Comma(int64(math.Round(n))) }

// Rate writes a number per second.
func Rate(n float64) string {
	if n > 0 && n < 10 {
		return fmt.Sprintf("%.1f/s", n)
	}
	return Count(n) + "/s"
}

// Percent writes a share.
func Percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

// Span writes seconds in the unit that suits them.
func Span(seconds float64) string {
	switch {
	case seconds < 1:
		return Count(seconds*1000) + " ms"
	case seconds < 120:
		return Count(seconds) + " s"
	case seconds < 2*3600:
		return Count(seconds/60) + " minutes"
	case seconds < 48*3600:
		return Count(seconds/3600) + " hours"
	}
	return Count(seconds/86400) + " days"
}

func (f *facts) lagEvidence() string {
	if count(f.Partitions, unmeasured) > 0 {
		return fmt.Sprintf("%d of %d partitions are behind. The topic gets %s, and the group has a lag of %s.",
			len(f.behind), len(f.Partitions), Rate(f.in), Count(float64(f.forecast.Lag)))
	}
	return fmt.Sprintf("%d of %d partitions are behind. The topic gets %s, and the group handles %s with a lag of %s.",
		len(f.behind), len(f.Partitions), Rate(f.in), Rate(f.out), Count(float64(f.forecast.Lag)))
}

func (f *facts) hotEvidence() string {
	return fmt.Sprintf("Partition %d gets %s, and its consumer handles %s of them.", f.hot.Number, Rate(f.hot.In), Rate(f.hot.Out))
}

func (f *facts) skewEvidence() []string {
	key := "No key stands out in it, so look at how the producers choose partitions."
	if at := slices.IndexFunc(f.TopKeys, func(k Key) bool { return k.Partition == f.hot.Number && k.Share >= f.hot.Share/10 }); at >= 0 {
		key = fmt.Sprintf("Key %q alone has %s of the topic's records.", f.TopKeys[at].Key, Percent(f.TopKeys[at].Share))
	}
	return []string{fmt.Sprintf("Partition %d has %s of the records, where an even share is %s.",
		f.hot.Number, Percent(f.hot.Share), Percent(1/float64(len(f.Partitions)))), key}
}

func (f *facts) rekeyAdvice() []string {
	if f.Rekey.Found < 0.5 {
		return []string{fmt.Sprintf("Only %s of the records have %q. Give --order-field to see the spread after a rekey; `orderly inspect` suggests one.",
			Percent(f.Rekey.Found), f.Rekey.Field)}
	}
	busiest := f.busiestAfterRekey()
	advice := []string{fmt.Sprintf("Keyed by %s, the busiest partition would have %s of the records (%s), against %s now.",
		f.Rekey.Field, Percent(busiest), Rate(busiest*f.in), Percent(f.hot.Share))}
	if drain := f.forecast.DrainAfterRekeySeconds; drain != nil {
		advice = append(advice, fmt.Sprintf("With a consumer per partition, the lag would then drain in %s.", Span(*drain)))
	} else if f.forecast.Capacity > 0 {
		advice = append(advice, "That is still more than a consumer handles, so each partition's keys must run in parallel too (`apply --workers`).")
	}
	return advice
}

// outlook words the forecast.
func (f *facts) outlook() (lines []string) {
	c := f.forecast
	if c.PartitionsNeeded > 0 {
		lines = append(lines, fmt.Sprintf("Evenly loaded partitions needed at 70%% utilisation, each with a consumer that handles %s: %d. The topic has %d.",
			Rate(c.Capacity), c.PartitionsNeeded, len(f.Partitions)))
	}
	switch {
	case len(f.behind) == 0:
	case count(f.behind, unmeasured) > 0:
		lines = append(lines, "Without the group's rate, it cannot be told whether the lag drains.")
	case c.DrainSeconds != nil:
		lines = append(lines, fmt.Sprintf("At these rates the lag drains in %s.", Span(*c.DrainSeconds)))
	case c.Slope > 0:
		lines = append(lines, fmt.Sprintf("At these rates the lag never drains: it grows by %s, or %s in ten minutes.", Rate(c.Slope), Count(c.Growth)))
	default:
		lines = append(lines, "At these rates the lag of some partitions never drains.")
	}
	if c.LossSeconds != nil && *c.LossSeconds == 0 {
		lines = append(lines, "Unread records are past the topic's retention, and may be deleted at any moment. Raise it now.")
	} else if c.LossSeconds != nil {
		lines = append(lines, fmt.Sprintf("Retention may delete unread records in %s.", Span(*c.LossSeconds)))
	}
	for _, p := range f.Partitions {
		if p.Deleted > 0 {
			lines = append(lines, fmt.Sprintf("Kafka has already deleted %s unread offsets of partition %d.", Count(float64(p.Deleted)), p.Number))
		}
	}
	return lines
}
