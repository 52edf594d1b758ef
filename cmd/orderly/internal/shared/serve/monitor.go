package serve

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/query"
)

const (
	pollEvery = time.Second
	// pollTimeout is how long an absent cluster goes unreported.
	pollTimeout = 5 * time.Second
	// ratePolls is how many polls a rate is averaged over, and historyPolls how many the lag is kept for.
	ratePolls, historyPolls = 5, 900
)

// Status is what the status page shows. It counts offsets, and so transaction markers too.
type Status struct {
	Name string `json:"name"`
	// At is the time of the last poll that worked, and Problem says why a later one has not.
	At      time.Time `json:"at,omitzero"`
	Problem string    `json:"problem,omitempty"`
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
}

// Stage is how one group keeps up with its inputs.
type Stage struct {
	Group string `json:"group"`
	// Kind is rekey, sequence, apply or processor.
	Kind   string   `json:"kind"`
	Inputs []string `json:"inputs"`
	// Destination is an applier's topic or sink.
	Destination string  `json:"destination,omitempty"`
	Instances   int     `json:"instances"`
	Rate        float64 `json:"rate"`
	Lag         int64   `json:"lag"`
}

// LagPoint is each group's lag at one time.
type LagPoint struct {
	At  time.Time        `json:"at"`
	Lag map[string]int64 `json:"lag"`
}

// reading is the offsets of one poll.
type reading struct {
	at        time.Time
	ends      kafka.Offsets
	committed map[string]kafka.Offsets // by group
}

// monitor turns a pipeline's offsets into rates and lag.
type monitor struct {
	watch    topology.Watch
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
	stages, now, err := readStages(ctx, records)
	if err != nil {
		return err
	}
	m.readings = append(m.readings[max(len(m.readings)-ratePolls, 0):], now)
	then := m.readings[0]
	rate := func(from, to map[int32]int64, p int32) float64 {
		if was, ok := from[p]; ok && to[p] > was {
			return float64(to[p]-was) / now.at.Sub(then.at).Seconds()
		}
		return 0
	}
	point := LagPoint{now.at.UTC(), map[string]int64{}}
	for i := range stages {
		stage := &stages[i]
		for _, topic := range stage.Inputs {
			committed := now.committed[stage.Group][topic]
			stage.Lag += kafka.Unread(now.ends[topic], committed)
			for p := range committed {
				stage.Rate += rate(then.committed[stage.Group][topic], committed, p)
			}
		}
		point.Lag[stage.Group] = stage.Lag
	}
	// The partitions of a source's several topics follow each other.
	load := func(topics string) *Load {
		l := &Load{Topic: topics}
		for _, topic := range topology.SplitTopics(topics) {
			for p := range int32(len(now.ends[topic])) {
				l.Rates, l.Totals = append(l.Rates, rate(then.ends[topic], now.ends[topic], p)), append(l.Totals, now.ends[topic][p])
			}
		}
		if l.Totals == nil {
			return nil
		}
		return l
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	history := m.latest.History
	m.source, m.latest = source, Status{
		Name: records.Name, At: point.At, Stages: stages, Tenants: m.latest.Tenants,
		After: load(topology.ByOrderTopic(records.Name)), History: append(history[max(len(history)-historyPolls+1, 0):], point),
	}
	if source != nil {
		m.latest.Before = load(source.Topic)
	}
	return nil
}

// readStages returns the stages in the order of the stream, without rates and lag, and their offsets.
func readStages(ctx context.Context, records *topology.Catalog) (stages []Stage, now reading, err error) {
	recorded, errStages := records.Stages()
	appliers, errAppliers := records.Appliers()
	source, errSource := records.Source()
	if err := cmp.Or(errStages, errAppliers, errSource); err != nil || len(recorded) == 0 {
		return nil, now, err
	}
	now.committed = map[string]kafka.Offsets{}
	kinds := map[string]Stage{topology.RekeyGroup(records.Name): {Kind: "rekey"}, topology.SequenceGroup(records.Name): {Kind: "sequence"}}
	if source != nil && source.Output != nil {
		kinds[topology.SequenceGroup(records.Name)] = Stage{Kind: "sequence", Destination: source.Output.Topic}
	}
	for _, a := range appliers {
		kinds[topology.ApplyGroup(records.Name, a.ID)] = Stage{Kind: "apply", Destination: cmp.Or(a.Sink, a.Topic)}
	}
	topics := map[string]bool{}
	for _, r := range recorded {
		stage, inputs := kinds[r.Group], map[string][]int32{}
		for name, topic := range r.Topics {
			if topic.Read && name != catalog.RepairTopic(r.Group) {
				inputs[name], topics[name] = (&kafka.Topic{Partitions: topic.Partitions}).All(), true
			}
		}
		stage.Group, stage.Kind, stage.Inputs = r.Group, cmp.Or(stage.Kind, "processor"), slices.Sorted(maps.Keys(inputs))
		if now.committed[r.Group], err = records.Cluster.Committed(ctx, r.Group, inputs, false); err != nil {
			return nil, now, err
		}
		stages = append(stages, stage)
	}
	if now.ends, err = records.Cluster.Ends(ctx, slices.Collect(maps.Keys(topics))...); err != nil {
		return nil, now, err
	}
	now.at = time.Now()
	groups, err := records.Cluster.Admin.DescribeGroups(ctx, slices.Collect(maps.Keys(now.committed))...)
	for i := range stages {
		stages[i].Instances = len(groups[stages[i].Group].Members)
	}
	rank := []string{"rekey", "sequence", "apply", "processor"}
	slices.SortStableFunc(stages, func(a, b Stage) int { return slices.Index(rank, a.Kind) - slices.Index(rank, b.Kind) })
	return stages, now, err
}
