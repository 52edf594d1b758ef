package pipeline

import (
	"context"
	"time"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/internal/lane"
	"github.com/orderly/orderly/pipeline/internal/lifecycle"
)

// followHandback reads what a handback asks of the stage: to stand by, or to read no further than a limit.
func (s *session) followHandback(ctx context.Context) error {
	st := s.stage
	if err := st.topics.Own.Refresh(ctx); err != nil {
		return err
	}
	limit, err := st.topics.Own.Limit()
	if err != nil {
		return err
	}
	for _, l := range s.lanes.Lanes() {
		if limit == nil {
			l.SetLimit(nil)
		} else {
			l.SetLimit(&lane.Limit{Input: st.shape.layout.Input(limit.Topic), End: limit.Offsets[l.Partition()]})
		}
	}
	return nil
}

// handsBack reports whether a stage that has effects outside Kafka has been told to stand by. The session may have
// ended before it saw that, as when another instance left the group first.
func (s *session) handsBack() bool {
	if s.stage.shape.main.Deliver == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	own := s.stage.topics.Own
	_ = own.Refresh(ctx) // after a failure, the last settings stand
	return own.StandsBy()
}

// reportSettled tells a handback, after the last commit, which partitions have nothing delivered beyond it.
func (s *session) reportSettled() {
	if !s.handsBack() {
		return
	}
	var settled []int32
	for _, l := range s.lanes.Lanes() {
		if !l.HasHoles() {
			settled = append(settled, l.Partition())
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if err := s.stage.topics.Own.Settled(ctx, settled); err != nil {
		s.stage.log.Warn("cannot tell the handback that this instance has settled", "error", err)
	}
}

// standBy stays out of the group for as long as a handback asks for that, so that the group's offsets are final.
func (st *Stage) standBy(ctx context.Context, member *kafka.Member) {
	member.Leave()
	st.enter(lifecycle.StandingBy, "")
	st.log.Warn("standing by, for a handback; if that was killed, run it again or with --cancel", "group", st.shape.group)
	for ok := true; ok; {
		ok = wait.Sleep(ctx, 500*time.Millisecond) == nil && st.stillStandsBy(ctx)
	}
}

// stillStandsBy reads the settings again. The request stands until it is seen to be gone, so any error is a yes.
func (st *Stage) stillStandsBy(ctx context.Context) bool { return st.topics.Own.Refresh(ctx) != nil }
