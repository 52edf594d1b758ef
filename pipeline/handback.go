package pipeline

import (
	"context"
	"sort"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
)

// followHandback reads what a handback asks of the stage: to stand by, or to read no further than a limit.
func (s *session) followHandback(ctx context.Context) error {
	if s.config.Bare {
		return nil
	}
	if err := s.catalog.Settings.Refresh(ctx); err != nil {
		return err
	}
	if s.standsBy() {
		return errStandby
	}
	limit, err := s.catalog.Limit(s.group)
	if err != nil {
		return err
	}
	if was := s.limit.Swap(limit); was != nil {
		for _, l := range s.lanes {
			l.nudge()
		}
	}
	return nil
}

// withinLimit returns the records of a chunk that the lane may admit.
func (l *lane) withinLimit(c chunk) []*kgo.Record {
	limit := l.limit.Load()
	if limit == nil || l.inputs[c.input].Topic != limit.Topic {
		return c.records
	}
	end := limit.Offsets[l.number]
	return c.records[:sort.Search(len(c.records), func(i int) bool { return c.records[i].Offset >= end })]
}

// handsBack reports whether a stage that has effects outside Kafka has been told to stand by. The session may have
// ended before it saw that, as when another instance left the group first.
func (s *session) handsBack() bool {
	if s.config.Bare || s.main.Deliver == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.catalog.Settings.Refresh(ctx) // the last settings stand
	return s.standsBy()
}

func (s *session) handsBackWithHoles() bool {
	for _, l := range s.lanes {
		if l.hasHoles() {
			return s.handsBack()
		}
	}
	return false
}

// reportSettled tells a handback, after the last commit, which partitions have nothing delivered beyond it.
func (s *session) reportSettled() {
	if !s.handsBack() {
		return
	}
	var keys []string
	for _, l := range s.lanes {
		if !l.hasHoles() {
			keys = append(keys, catalog.SettledKey(s.group, l.number))
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if err := s.catalog.Settings.Mark(ctx, true, keys...); err != nil {
		s.log.Warn("cannot tell the handback that this instance has settled", "error", err)
	}
}
