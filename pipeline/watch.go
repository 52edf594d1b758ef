package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/topics"
)

var errTopicsChanged = errors.New("a topic has changed")

// guardEvery is how many rounds of the watch there are to one call of [Config.Guard].
const guardEvery = 2

// watch ends the session for what no fetch or commit would show.
func (s *session) watch(ctx context.Context) error {
	st := s.stage
	for round := 1; ; round++ {
		if err := wait.Sleep(ctx, 2*time.Second); err != nil {
			return err
		}
		for _, l := range s.lanes.Lanes() {
			if table := l.Table(); table != nil && table.Err() != nil {
				return table.Err() // of a save in the background
			}
		}
		s.refreshLag(ctx)
		if st.config.Guard != nil && round%guardEvery == 0 {
			if err := st.config.Guard(ctx); fault.IsFatal(err) {
				return err
			}
		}
		if err := st.topics.CheckOutlets(ctx); fault.IsFatal(err) {
			return err
		}
		// A failed look-up is no reason to stop: fetches and commits show whether the cluster works.
		changed, err := st.topics.Changed(ctx)
		if errors.Is(err, kafka.ErrNoTopic) {
			return err
		} else if changed {
			return errTopicsChanged
		}
		if err := s.followHandback(ctx); errors.Is(err, topics.ErrStandby) {
			return err
		}
		if st.topics.Own.Erasures() != s.erased.Len() {
			st.log.Info("starting over to carry out an erasure", "group", st.shape.group)
			st.restarts.Store(nil) // its text goes into the vitals, and can name an order
			return kafka.ErrRejoin
		}
		if len(s.partitions) > 0 {
			_ = st.topics.Own.DropPosition(ctx) // a copy that was made just as this instance joined
		}
	}
}

// refreshLag keeps the lag true for lanes that have stopped fetching.
func (s *session) refreshLag(ctx context.Context) {
	if !s.backlog.Behind() {
		return
	}
	st := s.stage
	ends, _ := st.cluster.StableEnds(ctx, st.topics.Subscribed()...) // after a failure, the last ones stand
	for _, l := range s.lanes.Lanes() {
		for input, in := range st.shape.layout.Inputs {
			if end, ok := ends[in.Topic][l.Partition()]; ok {
				l.NoteEnd(input, end)
			}
		}
	}
}
