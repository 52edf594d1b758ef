package diagnose

import "math"

// utilisation is the load to plan for.
const utilisation = 0.7

// Forecast is what follows if the rates stay as they are. A time that never comes is nil.
type Forecast struct {
	// Unmeasured is true if a partition that is behind has no rate. Only Lag and LossSeconds are set then.
	Unmeasured bool `json:"unmeasured,omitempty"`
	// Lag is the group's, and Slope, per second, is that of the partitions that are behind.
	Lag   int64   `json:"lag"`
	Slope float64 `json:"lag_slope"`
	// Growth is what the lag gains in ten minutes.
	Growth float64 `json:"growth_in_ten_minutes"`
	// Capacity is the best rate of a consumer in partitions that are behind, and zero if none shows its limit.
	Capacity float64 `json:"consumer_capacity"`
	// PartitionsNeeded is how many evenly loaded partitions, each with such a consumer, would be 70% busy.
	PartitionsNeeded int      `json:"partitions_needed"`
	DrainSeconds     *float64 `json:"drain_seconds"`
	// DrainAfterRekeySeconds supposes that the backlog is spread as the input is, with a consumer per partition.
	DrainAfterRekeySeconds *float64 `json:"drain_after_rekey_seconds"`
	// LossSeconds is the time until retention may delete unread records.
	LossSeconds *float64 `json:"retention_loss_seconds"`
}

func (f *facts) foresee() (c Forecast) {
	for _, p := range f.Partitions {
		c.Lag += p.Lag
	}
	if count(f.behind, unmeasured) > 0 {
		return f.worstCase(c)
	}
	drain, loss := 0.0, math.Inf(1)
	for _, p := range f.behind {
		c.Slope += p.Slope
		drain, loss = max(drain, timeTo(float64(p.Lag), -p.Slope)), min(loss, f.timeToLoss(p))
	}
	c.Growth, c.DrainSeconds, c.LossSeconds = max(c.Slope*600, -float64(c.Lag)), finite(drain), finite(loss)
	for _, consumer := range f.consumers {
		c.Capacity = max(c.Capacity, consumer.backlogOut)
	}
	if c.Capacity > 0 {
		c.PartitionsNeeded = int(math.Ceil(f.in / (utilisation * c.Capacity)))
		if busiest := f.busiestAfterRekey(); busiest > 0 {
			c.DrainAfterRekeySeconds = finite(timeTo(busiest*float64(c.Lag), c.Capacity-busiest*f.in))
		}
	}
	return c
}

// worstCase is for a group whose rate is unknown. It keeps the warning of a loss, as if the group read nothing.
func (f *facts) worstCase(c Forecast) Forecast {
	loss := math.Inf(1)
	for _, p := range f.behind {
		loss = min(loss, f.timeToLoss(p))
	}
	c.Unmeasured, c.LossSeconds = true, finite(loss)
	return c
}

func (f *facts) busiestAfterRekey() (share float64) {
	for _, s := range f.Rekey.Spread {
		share = max(share, s)
	}
	return share
}

func (f *facts) timeToLoss(p Partition) float64 {
	seconds := math.Inf(1)
	if f.RetentionSeconds > 0 {
		// Each second the oldest unread record is a second older, less the seconds of input that were read.
		ageing := 1 - ratio(p.Out, p.In)
		if p.In == 0 && p.Out > 0 {
			ageing = 0
		}
		seconds = timeTo(f.RetentionSeconds-p.LagSeconds, ageing)
	}
	if f.RetentionBytes > 0 && p.RecordBytes > 0 {
		seconds = min(seconds, timeTo(f.RetentionBytes/p.RecordBytes-float64(p.Lag), p.Slope))
	}
	return seconds
}

func timeTo(distance, speed float64) float64 {
	if distance <= 0 {
		return 0
	} else if speed <= 0 {
		return math.Inf(1)
	}
	return distance / speed
}

func finite(seconds float64) *float64 {
	if math.IsInf(seconds, 1) {
		return nil
	}
	return &seconds
}
