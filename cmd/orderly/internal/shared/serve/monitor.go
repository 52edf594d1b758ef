package serve

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/diagnose"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/health"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/query"
)

const (
	pollEvery = time.Second
	// pollTimeout is how long an absent cluster goes unreported.
	pollTimeout = 5 * time.Second
	// ratePolls is how many polls a rate is averaged over.
	ratePolls = 5
	// lagKept is how far the lag's history goes back.
	lagKept = 15 * time.Minute
	// hotRecords is the fewest records that can make a partition or a tenant hot. Fewer may be chance.
	hotRecords = 50
)

// Status is the figures behind the page's charts. Rates and totals count offsets, and so transaction markers too.
type Status struct {
	Name string `json:"name"`
	// At is the time of the last poll that worked, and Problem says why a later one has not.
	At      time.Time `json:"at,omitzero"`
	Problem string    `json:"problem,omitempty"`
	// Now is the server's clock, by which the page tells ages.
	Now time.Time `json:"now"`
	// Brokers is the server's --brokers, for the commands that the page shows.
	Brokers string `json:"brokers"`
	// Repairs is true with --allow-repairs.
	Repairs bool `json:"repairs"`
	// Freshness is that of the tables, once they are loaded.
	Freshness *query.Freshness `json:"freshness,omitempty"`
	// Before is the source, and After is the topic that the rekey writes.
	Before  *Load      `json:"before,omitempty"`
	After   *Load      `json:"after,omitempty"`
	Stages  []Stage    `json:"stages"`
	History []LagPoint `json:"history"`
	Tenants Tenants    `json:"tenants"`
}

// Load is how much each partition of a topic gets per second, and has got in all.
type Load struct {
	Topic  string    `json:"topic"`
	Rates  []float64 `json:"rates"`
	Totals []int64   `json:"totals"`
	// Hot lists the partitions that are hot by their rates, and HotInAll by their totals.
	Hot      []int `json:"hot"`
	HotInAll []int `json:"hot_in_all"`
}

// Stage is a part of the health verdict, with the rate at which it commits.
type Stage struct {
	Group       string      `json:"group"`
	Kind        health.Kind `json:"kind"`
	Inputs      []string    `json:"inputs"`
	Destination string      `json:"destination,omitempty"`
	Instances   int         `json:"instances"`
	// Rate is nil for workers, who commit no offsets.
	Rate *float64 `json:"rate"`
	// Lag is in events, and nil if it could not be read.
	Lag *int64 `json:"lag"`
}

// LagPoint is each group's lag at one time, in events and in seconds.
type LagPoint struct {
	At      time.Time          `json:"at"`
	Lag     map[string]int64   `json:"lag"`
	Seconds map[string]float64 `json:"seconds"`
}

// reading is the offsets of one poll.
type reading struct {
	at        time.Time
	ends      kafka.Offsets
	committed map[string]kafka.Offsets // by group
}

// monitor turns a pipeline's offsets into rates, and keeps the lag of past verdicts.
type monitor struct {
	watch    topology.Watch
	verdict  func() health.Verdict
	readings []reading
	sampler  sampler

	mu     sync.Mutex
	latest Status
	source *topology.Source
}

func (m *monitor) status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.latest
}

func (m *monitor) poll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	if err := m.read(ctx); err != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.latest.Problem = err.Error()
		if ctx.Err() != nil {
			m.latest.Problem = "Kafka does not answer: " + err.Error()
		}
	}
}

func (m *monitor) read(ctx context.Context) error {
	records, err := m.watch.Latest(ctx)
	if err != nil {
		return err
	}
	source, err := records.Source()
	if err != nil {
		return err
	}
	now, err := readOffsets(ctx, records)
	if err != nil {
		return err
	}
	m.readings = append(m.readings[max(len(m.readings)-ratePolls, 0):], now)
	recent, verdict := window{m.readings[0], now}, m.verdict()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.source, m.latest = source, Status{
		Name: records.Name, At: now.at.UTC(), Stages: recent.stages(verdict.Parts), Tenants: m.latest.Tenants,
		After: recent.load(topology.ByOrderTopic(records.Name)), History: appendLag(m.latest.History, verdict),
	}
	if source != nil {
		m.latest.Before = recent.load(source.Topic)
	}
	return nil
}

// readOffsets reads where the stages' inputs end, and how far each stage is.
func readOffsets(ctx context.Context, records *topology.Catalog) (now reading, err error) {
	stages, err := records.Stages()
	if err != nil {
		return now, err
	}
	now.committed = map[string]kafka.Offsets{}
	topics := map[string]bool{}
	for _, stage := range stages {
		inputs := map[string][]int32{}
		for name, topic := range stage.Topics {
			if topic.Read && name != catalog.RepairTopic(stage.Group) {
				inputs[name], topics[name] = (&kafka.Topic{Partitions: topic.Partitions}).All(), true
			}
		}
		if len(inputs) == 0 {
			continue
		}
		if now.committed[stage.Group], err = records.Cluster.Committed(ctx, stage.Group, inputs, false); err != nil {
			return now, err
		}
	}
	if len(topics) > 0 {
		now.ends, err = records.Cluster.Ends(ctx, slices.Collect(maps.Keys(topics))...)
	}
	now.at = time.Now()
	return now, err
}

// appendLag adds a verdict's lag, once. A verdict from before the pipeline's start has none.
func appendLag(history []LagPoint, verdict health.Verdict) []LagPoint {
	point := LagPoint{verdict.At.UTC(), map[string]int64{}, map[string]float64{}}
	for _, part := range verdict.Parts {
		if part.Lag != nil {
			point.Lag[part.Group], point.Seconds[part.Group] = part.Lag.Events, part.Lag.Seconds
		}
	}
	if len(point.Lag) == 0 || len(history) > 0 && !point.At.After(history[len(history)-1].At) {
		return history
	}
	for len(history) > 0 && point.At.Sub(history[0].At) > lagKept {
		history = history[1:]
	}
	return append(history, point)
}

// window is the readings at the two ends of the time that rates are averaged over.
type window struct{ then, now reading }

func grown(from, to map[int32]int64, p int32) int64 {
	if was, ok := from[p]; ok {
		return max(to[p]-was, 0)
	}
	return 0
}

func (w window) perSecond(offsets int64) float64 {
	if offsets == 0 {
		return 0
	}
	return float64(offsets) / w.now.at.Sub(w.then.at).Seconds()
}

func (w window) stages(parts []health.Part) []Stage {
	stages := make([]Stage, len(parts))
	for i, part := range parts {
		stages[i] = Stage{Group: part.Group, Kind: part.Kind, Inputs: part.Inputs, Destination: part.Destination, Instances: part.Instances}
		if part.Lag != nil {
			stages[i].Lag = &part.Lag.Events
		}
		var offsets int64
		for topic, committed := range w.now.committed[part.Group] {
			for p := range committed {
				offsets += grown(w.then.committed[part.Group][topic], committed, p)
			}
		}
		if part.Kind != health.Workers {
			stages[i].Rate = new(w.perSecond(offsets))
		}
	}
	return stages
}

// load has the partitions of a source's several topics follow each other.
func (w window) load(topics string) *Load {
	l := &Load{Topic: topics}
	var recent []int64
	for _, topic := range topology.SplitTopics(topics) {
		for p := range int32(len(w.now.ends[topic])) {
			n := grown(w.then.ends[topic], w.now.ends[topic], p)
			recent, l.Rates, l.Totals = append(recent, n), append(l.Rates, w.perSecond(n)), append(l.Totals, w.now.ends[topic][p])
		}
	}
	if l.Totals == nil {
		return nil
	}
	l.Hot, l.HotInAll = hotPartitions(recent), hotPartitions(l.Totals)
	return l
}

func hotPartitions(records []int64) []int {
	var total int64
	for _, n := range records {
		total += n
	}
	hot := []int{}
	for p, n := range records {
		if n > 0 && isHot(float64(n)/float64(total), total, len(records)) {
			hot = append(hot, p)
		}
	}
	return hot
}

// isHot is the rule of `orderly diagnose`, for a share of enough records.
func isHot(share float64, records int64, partitions int) bool {
	return share*float64(records) >= hotRecords && diagnose.Hot(share, partitions)
}
