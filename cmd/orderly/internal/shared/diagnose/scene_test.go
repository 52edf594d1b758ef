package diagnose_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/diagnose"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

const (
	partitions = 4
	// Producers and consumers work in ticks, and idle between them, so that a busy machine changes no rate much.
	tick = 100 * time.Millisecond
	// perTick records are produced, and a consumer with plenty can take many times that.
	perTick, plenty = 100, 5000
)

// scene is a topic with a producer and plain consumers.
type scene struct {
	*stagetest.Pipeline
	t       *testing.T
	group   string
	running sync.WaitGroup
}

func newScene(t *testing.T, cluster *testenv.Cluster) *scene {
	s := &scene{Pipeline: stagetest.On(t, cluster, partitions), t: t}
	s.group = s.Config.Name + "-group"
	t.Cleanup(s.running.Wait)
	return s
}

func (s *scene) every(period time.Duration, work func(context.Context)) {
	s.running.Go(func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for ctx := s.t.Context(); ; {
			select {
			case <-ticker.C:
				work(ctx)
			case <-ctx.Done():
				return
			}
		}
	})
}

func evenly(n int) (tenant, order string) { return fmt.Sprint("t", n%1000), fmt.Sprint("o", n) }

// oneTenant sends 70% of the records.
func oneTenant(n int) (tenant, order string) {
	tenant, order = evenly(n)
	if n%10 < 7 {
		tenant = "acme"
	}
	return tenant, order
}

func (s *scene) produce(keys func(n int) (tenant, order string)) {
	var n int
	s.every(tick, func(ctx context.Context) {
		for range perTick {
			tenant, order := keys(n)
			s.Client.Produce(ctx, s.Event(tenant, order, 1), nil)
			n++
		}
	})
}

func (s *scene) member(opts ...kgo.Opt) *kgo.Client {
	client, err := s.Conn.Franz(append([]kgo.Opt{
		kgo.ConsumerGroup(s.group), kgo.ConsumeTopics(s.Source), kgo.DisableAutoCommit(), kgo.Balancers(kgo.RangeBalancer()),
		kgo.HeartbeatInterval(tick), kgo.FetchMaxWait(tick),
	}, opts...)...)
	if err != nil {
		panic(err)
	}
	return client
}

// consume starts a consumer per limit, which is the records that it handles in a tick, and waits until all have
// committed.
func (s *scene) consume(limits []int, opts ...kgo.Opt) {
	var mu sync.Mutex
	owners := map[int32]int{}
	for i, limit := range limits {
		client := s.member(opts...)
		s.t.Cleanup(client.Close)
		s.every(tick, func(ctx context.Context) {
			if records := client.PollRecords(ctx, limit).Records(); len(records) > 0 && client.CommitRecords(ctx, records...) == nil {
				mu.Lock()
				defer mu.Unlock()
				for _, r := range records {
					owners[r.Partition] = i
				}
			}
		})
	}
	testenv.Eventually(s.t, "every consumer commits", func() bool {
		mu.Lock()
		defer mu.Unlock()
		committing := map[int]bool{}
		for _, owner := range owners {
			committing[owner] = true
		}
		return len(committing) == len(limits)
	})
}

func (s *scene) diagnose(want diagnose.Verdict, group string) *diagnose.Diagnosis {
	s.t.Helper()
	cluster, err := kafka.Dial(s.t.Context(), s.Conn)
	if err != nil {
		s.t.Fatal(err)
	}
	defer cluster.Close()
	d, err := diagnose.Config{Source: s.Source, Group: group, Window: 4 * time.Second}.Diagnose(s.t.Context(), cluster)
	if err != nil {
		s.t.Fatal(err)
	} else if d.Verdict != want {
		s.t.Fatalf("want %s, got %+v", want, d)
	}
	return d
}
