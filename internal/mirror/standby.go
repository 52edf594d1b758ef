package mirror

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
)

// warmWithin is how soon a copy must have read what Kafka has, to count as warm.
const warmWithin = time.Second

// SetStandby names the partitions that [Mirror.KeepWarm] follows. Restore and Follow leave those alone.
func (m *Mirror) SetStandby(partitions []int32) { m.standby = partitions }

// KeepWarm follows the standby partitions until ctx ends or reading fails. About once a second it reports those that
// are warm. It may run beside [Mirror.Follow].
func (m *Mirror) KeepWarm(ctx context.Context, report func(warm []int32)) error {
	began := time.Now()
	spans, err := m.cluster.Spans(ctx, m.Topic.Name)
	if err != nil {
		return err
	}
	unread := map[int32]kafka.Span{}
	for _, p := range m.standby {
		if err := m.open(p, spans[p]); err != nil {
			return err
		}
		next, _ := m.Table(p).Position()
		unread[p] = kafka.Span{From: max(next, spans[p].From), To: kafka.Forever}
	}
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error {
		return m.cluster.LendChunks(ctx, m.Topic.Name, unread, func(p int32, records []*kgo.Record, next int64) error {
			// A copy that has yet to catch up has seen only the deletions from before it began.
			since := began
			if next >= spans[p].To {
				since = time.Now()
			}
			return m.load(p, records, next, since)
		})
	})
	running.Go(func() error { return m.watchWarmth(ctx, spans, report) })
	return running.Wait()
}

func (m *Mirror) watchWarmth(ctx context.Context, spans map[int32]kafka.Span, report func(warm []int32)) error {
	cold := coldCopies{}
	for {
		ends, err := m.cluster.StableEnds(ctx, m.Topic.Name)
		if err != nil {
			return err
		}
		behind := func(p int32) bool {
			next, _ := m.Table(p).Position()
			return max(next, spans[p].From) < ends[m.Topic.Name][p] || cold[p] && m.Table(p).Busy()
		}
		deadline := time.Now().Add(warmWithin)
		for slices.ContainsFunc(m.standby, behind) && time.Now().Before(deadline) {
			if err := wait.Sleep(ctx, warmWithin/20); err != nil {
				return err
			}
		}
		report(cold.measure(m.standby, behind))
		if err := wait.Sleep(ctx, time.Until(deadline)); err != nil {
			return err
		}
	}
}

// coldCopies are the partitions that the last report left out. Such a copy becomes warm only once its files are at rest
// too, since the work that catching up leaves behind would lengthen the pause of a hand-over.
type coldCopies map[int32]bool

func (c coldCopies) measure(partitions []int32, behind func(int32) bool) (warm []int32) {
	for _, p := range partitions {
		c[p] = behind(p)
		if !c[p] {
			warm = append(warm, p)
		}
	}
	return warm
}
