package demo

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
)

// reading is the events that the source and the handler had at one time.
type reading struct {
	at                time.Duration
	produced, handled int64
}

func (r reading) backlog() int64 { return r.produced - r.handled }

func (r reading) since(earlier reading) string {
	perSecond := func(n int64) string { return count(int64(float64(n) / (r.at - earlier.at).Seconds())) }
	return fmt.Sprintf("  %5.1fs   in %5s/s   handled %5s/s   backlog %6s",
		r.at.Seconds(), perSecond(r.produced-earlier.produced), perSecond(r.handled-earlier.handled), count(r.backlog()))
}

func count(n int64) string { return humanize.Comma(n) }

// watch shows readings until done reports true.
func (s *scene) watch(ctx context.Context, done func() bool) error {
	for !done() {
		if err := wait.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
		handled := s.shop.handled() // first, so that the backlog is never below zero
		ends, err := s.cluster.Ends(ctx, source)
		if err != nil {
			return err
		}
		s.last = reading{time.Since(s.began), kafka.Unread(ends[source], nil), handled}
		s.peak = max(s.peak, s.last.backlog())
		if line := s.last.since(s.shown); s.last.at-s.shown.at < max(s.length/20, time.Second) {
			s.streams.Progress(line)
		} else {
			s.say("%s", line)
			s.shown = s.last
		}
	}
	return nil
}

// watchUntil shows readings until a share of the demo's length is over.
func (s *scene) watchUntil(ctx context.Context, share float64) error {
	return s.watch(ctx, func() bool { return s.last.at.Seconds() >= share*s.length.Seconds() })
}
