package query

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
)

const (
	// searchTimeout bounds the search for a released record, which is all that a lookup can need Kafka for.
	searchTimeout = 10 * time.Second
	// longestCommit bounds how much younger a record is than its release. It is Kafka's limit for a transaction.
	longestCommit = 15 * time.Minute
)

// search looks for the record of an order's last release in NAME.sequenced, once for all appliers.
type search struct {
	cluster *kafka.Cluster
	topic   string
	order   *stored

	done bool
	// within has the record's offset. It is one offset wide if the topic still has the record, and empty if the
	// record is missing for no known reason.
	within kafka.Span
	err    error
}

// delivery compares the record's offset with those that an applier has read.
func (s *search) delivery(ctx context.Context, a *reader) (Delivery, error) {
	if !s.done {
		s.within, s.err = s.locate(ctx)
		s.done = true
	}
	p := s.order.partition
	committed := a.progress.Committed[p]
	switch {
	case s.err != nil || s.within.From == s.within.To:
		return Unknown, s.err
	case s.within.From >= committed:
		return Pending, nil
	case a.coverage.Misses(p, s.within):
		return BeforeStart, nil
	case s.within.To <= committed && (a.coverage.Has(p, timeOf(s.order.state.ReleasedAt)) || a.coverage.Reads(p, s.within)):
		return a.delivered, nil
	default:
		return Unknown, nil
	}
}

var errFound = errors.New("found")

func (s *search) locate(ctx context.Context) (within kafka.Span, err error) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	p, releasedAt := s.order.partition, time.UnixMilli(s.order.state.ReleasedAt)
	// The record is not older than the release, and seldom more than a commit younger.
	from, err := s.cluster.After(ctx, releasedAt, s.topic)
	if err != nil {
		return within, err
	}
	to, err := s.cluster.After(ctx, releasedAt.Add(longestCommit), s.topic)
	if err != nil {
		return within, err
	}
	id, _, _ := orderkey.Split(s.order.key)
	want := s.order.lastRelease()
	err = s.cluster.Read(ctx, s.topic, map[int32]kafka.Span{p: {From: from[s.topic][p], To: to[s.topic][p]}}, func(r *codecs.Record) error {
		if !slices.Equal(r.Key, id) || releaseOf(r) != want {
			return nil
		}
		within = kafka.Span{From: r.Offset, To: r.Offset + 1}
		return errFound
	})
	if errors.Is(err, errFound) {
		return within, nil
	} else if err != nil {
		return within, err
	}
	oldest, err := s.cluster.Starts(ctx, s.topic)
	if err == nil && from[s.topic][p] <= oldest[s.topic][p] {
		within.To = oldest[s.topic][p] // it has been trimmed
	}
	return within, err
}
