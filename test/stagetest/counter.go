package stagetest

import (
	"fmt"
	"maps"
	"strconv"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/testenv"
)

// Count returns a callback that counts each key's records in its table, and emits "COUNT VALUE". Unlike a version
// check it hides nothing: a loss, a repeat, a swap or stale state each show in the output.
func Count(output string) goka.ProcessCallback {
	return func(c goka.Context, value any) {
		n, _ := c.Value().(int64)
		c.SetValue(n + 1)
		c.Emit(goka.Stream(output), c.Key(), fmt.Sprint(n+1, " ", value))
	}
}

// CounterGraph returns the graph of group NAME.count around an input.
func CounterGraph(name, output string, input goka.Edge) *goka.GroupGraph {
	return goka.DefineGroup(goka.Group(name+".count"), input, goka.Persist(new(codec.Int64)), goka.Output(goka.Stream(output), new(codec.String)))
}

// Counter returns a counting stage. After each count it calls after, if that is set.
func (p *Pipeline) Counter(workers int, after func(c *pipeline.Context)) Graph {
	config, count := p.Config, Count(p.Output)
	config.Workers = workers
	return Graph{config, CounterGraph(config.Name, p.Output, pipeline.Input(goka.Stream(p.Source), new(codec.String), func(c goka.Context, value any) {
		count(c, value)
		if after != nil {
			after(c.(*pipeline.Context))
		}
	}))}
}

// Feed produces n more records for each key. A key's values count from 1.
func (p *Pipeline) Feed(n int, keys ...string) {
	p.T.Helper()
	if p.fed == nil {
		p.fed = map[string]int{}
	}
	var records []*kgo.Record
	for range n {
		for _, key := range keys {
			p.fed[key]++
			records = append(records, p.Raw(key, strconv.Itoa(p.fed[key])))
		}
	}
	p.Produce(records...)
}

// Keys returns n keys.
func Keys(n int) (keys []string) {
	for i := range n {
		keys = append(keys, "k"+strconv.Itoa(i))
	}
	return keys
}

// Counted returns how many records the counter has emitted per key, and an error if any is out of step.
func (p *Pipeline) Counted() (map[string]int, error) {
	counts := map[string]int{}
	for _, r := range p.Read(p.Output) {
		counts[string(r.Key)]++
		if n := counts[string(r.Key)]; string(r.Value) != fmt.Sprint(n, " ", n) {
			return counts, fmt.Errorf("output %d of key %s has the count and value %q", n, r.Key, r.Value)
		}
	}
	return counts, nil
}

// AwaitExact waits until the counter has emitted all that was fed, and fails if it is not exact.
func (p *Pipeline) AwaitExact() {
	p.T.Helper()
	testenv.Eventually(p.T, "every record is counted", func() bool {
		counts, err := p.Counted()
		if err != nil {
			p.T.Fatal(err)
		}
		return maps.Equal(counts, p.fed)
	})
}

// Committed returns the sum of a group's offsets in a topic.
func (p *Pipeline) Committed(group, topic string) (sum int64) {
	offsets, _ := p.Admin.FetchOffsets(p.T.Context(), group) // a group that is not there yet has none
	for _, offset := range offsets[topic] {
		sum += max(offset.At, 0)
	}
	return sum
}

// Repair sends a repair of a quarantine entry.
func (p *Pipeline) Repair(action formats.Action, entry *formats.Quarantined) {
	p.T.Helper()
	repair := formats.Repair{Action: action, ID: entry.ID, Row: entry.Row, Record: entry.Record}
	p.ProduceTo(entry.Record.Partition, &kgo.Record{Topic: catalog.RepairTopic(entry.Stage), Value: repair.Encode()})
}

// Grow adds partitions to a topic.
func (p *Pipeline) Grow(topic string, partitions int) {
	p.T.Helper()
	if grown, err := p.Admin.UpdatePartitions(p.T.Context(), partitions, topic); err != nil || grown.Error() != nil {
		p.T.Fatal(err, grown)
	}
	testenv.Eventually(p.T, "the topic has grown", func() bool {
		found, _ := (&kafka.Cluster{Client: p.Client}).Find(p.T.Context(), topic) // a failure finds nothing
		return found[topic] != nil && int(found[topic].Partitions) == partitions
	})
	p.Client.PurgeTopicsFromClient(topic)
}
