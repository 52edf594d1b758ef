package pipeline_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// awaitShare waits until each instance runs so many partitions, and has warm copies of all the others.
func awaitShare(t *testing.T, lanes, warm int, instances ...*stagetest.Running) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("each instance runs %d partitions, and has %d warm", lanes, warm), func() bool {
		return !slices.ContainsFunc(instances, func(r *stagetest.Running) bool {
			status := r.Stages[0].Status()
			return len(status.Lanes) != lanes || len(status.Warm) != warm || len(status.Standby) != warm
		})
	})
}

func TestStandbysFollowTheTableAndItsJoinsAndTakeOverExactly(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 4)
	p.Config.Standbys = 1
	keys, joined := stagetest.Keys(20), p.Source+"-joined"
	p.CreateTopic(joined, 4, map[string]string{"cleanup.policy": "compact"})
	for _, key := range keys {
		p.Produce(&kgo.Record{Topic: joined, Key: []byte(key), Value: []byte(key)})
	}
	count := stagetest.Count(p.Output)
	counter := stagetest.Graph{Config: p.Config, Graph: goka.DefineGroup(goka.Group(p.Config.Name+".count"),
		pipeline.Input(goka.Stream(p.Source), new(codec.String), func(c goka.Context, value any) {
			if got := c.Join(goka.Table(joined)); got != c.Key() {
				t.Errorf("key %s joins %v", c.Key(), got)
			}
			count(c, value)
		}),
		goka.Join(goka.Table(joined), new(codec.String)), goka.Persist(new(codec.Int64)), goka.Output(goka.Stream(p.Output), new(codec.String)))}

	p.Feed(5, keys...)
	first := p.Start(counter).Drain()
	second := p.Start(counter)
	p.Feed(5, keys...)
	awaitShare(t, 2, 2, first, second)
	p.Feed(5, keys...)
	p.AwaitExact()

	first.Stop()
	p.Feed(5, keys...)
	awaitShare(t, 4, 0, second)
	first = p.Start(counter)
	p.Feed(5, keys...)
	awaitShare(t, 2, 2, first, second)
	second.Stop()
	p.Feed(5, keys...)
	p.AwaitExact()
}
