package lane

import (
	"time"

	"github.com/orderly/orderly/internal/formats"
)

// latencySamples is about how many records of a lane are sampled per commit.
const latencySamples = 8

// tally is what to report about some tasks once they have committed.
type tally struct {
	records int64 // of the inputs
	counts  map[string]int64
	visits  []*Visit
	// born has the source timestamps of sampled records, about one in stride.
	born         []time.Time
	skip, stride int64
}

func (y *tally) add(t *Task, sample bool) {
	for _, name := range t.Effects.Counts {
		if y.counts == nil {
			y.counts = map[string]int64{}
		}
		y.counts[name]++
	}
	if t.source.next > 0 && t.Record.Topic != "" {
		y.records++
	} else if t.source.visit != nil {
		y.visits = append(y.visits, t.source.visit)
	}
	y.skip--
	if y.skip < 0 && sample && t.attempt.handled {
		y.born, y.skip = append(y.born, birth(&t.Record)), max(y.stride, y.records/latencySamples)
	}
}

// birth returns the timestamp of the source record that r descends from.
func birth(r *formats.Record) time.Time {
	if at, ok := formats.OriginTime(formats.OriginOf(r)); ok {
		return at
	}
	return r.Timestamp
}

// take returns the tally, and starts the next.
func (y *tally) take() *tally {
	taken := *y
	*y = tally{stride: y.records / latencySamples}
	return &taken
}

func (y *tally) report(partition int32, config *Config) {
	config.Counters.Committed(partition, y.records, y.counts)
	for _, born := range y.born {
		config.Latency(config.Graph.Group, config.Env.Now().Sub(born))
	}
	for _, v := range y.visits {
		v.Committed()
	}
}
