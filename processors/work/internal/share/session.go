package share

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
)

const (
	// A session has one request at a time, so acknowledgements and renewals wait for a fetch. It waits at the
	// broker for long only when it holds nothing.
	busyWait, idleWait = 5 * time.Millisecond, 250 * time.Millisecond
	// linger is how long an acknowledgement waits for a fetch to carry it.
	linger = 50 * time.Millisecond
	// maxFetch is half of a partition's default locks, so that one half runs while the other is with the broker.
	maxFetch = 1000
	// bulk acknowledgements are worth a request of their own.
	bulk = 200
	// bulkWait is how long a session that holds maxFetch records puts off a request for only a few. The lock window
	// limits its rate, and each request holds up the next.
	bulkWait = 10 * time.Millisecond
)

// session is a member's dealings with one broker.
type session struct {
	*Member
	broker int32
	wake   chan struct{}

	mu       sync.Mutex
	assigned []int32
	held     map[place]*Record
	due      []*Record
	dueSince time.Time

	// Only run uses the rest.
	epoch int32
	// known is the partitions in the broker's copy of the session.
	known []int32
	// pause grows while fetches come back empty, and nextFetch is when it ends.
	pause     time.Duration
	nextFetch time.Time
	decoder   kafka.Decoder
	// abandoned is true from a failed request until the broker has been told to close that session.
	abandoned bool
}

func (s *session) assign(partitions []int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.assigned = partitions
	signal(s.wake)
}

func (s *session) run(ctx context.Context, fail func(error)) {
	// Cancelling a request closes its connection, which would lose the last acknowledgements.
	requests, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(leaveTime, cancel) })()
	defer s.decoder.Close()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		delay, err := s.step(requests)
		if incurable(err) {
			fail(fmt.Errorf("share group %s: %w; `orderly work check` says what to change", s.group, err))
		}
		if err != nil {
			s.log.Debug("a share request failed", "broker", s.broker, "error", err)
			signal(s.stale)
			_ = wait.Sleep(ctx, retryWait/4) // the loop sees the end
		} else if delay > 0 {
			timer.Reset(delay)
			select {
			case <-ctx.Done():
			case <-s.wake:
			case <-timer.C:
			}
		}
	}
	if s.epoch > 0 {
		s.epoch = -1
		s.enqueueSettled()
		_ = s.acknowledge(requests, slices.DeleteFunc(s.takeDue(), isRenewal)) // what is not confirmed comes again
	}
}

func isRenewal(a sent) bool { return a.ack == renew }

// step sends the next request, or returns how long there is nothing to send.
func (s *session) step(ctx context.Context) (time.Duration, error) {
	if s.abandoned {
		return 0, s.closeAbandoned(ctx)
	}
	s.mu.Lock()
	assigned, held, acks, lingered := s.assigned, len(s.held), len(s.due), time.Since(s.dueSince)
	s.mu.Unlock()
	holding, due := held > 0, acks > 0

	if acks >= bulk {
		// A fetch that carried them would be answered before they had opened the window.
		s.pause, s.nextFetch = 0, time.Time{}
		return 0, s.acknowledge(ctx, s.takeDue())
	} else if due && held >= maxFetch && lingered < bulkWait {
		return bulkWait - lingered, nil
	}
	wait := time.Second
	if paused := time.Until(s.nextFetch); holding && !due && paused > 0 {
		wait = paused
	} else if len(assigned) > 0 {
		if room := s.taker.Reserve(); room > 0 {
			return 0, s.fetchInto(ctx, assigned, room, holding)
		}
	}
	if !due {
		return wait, nil
	} else if lingered < linger {
		return linger - lingered, nil
	}
	return 0, s.acknowledge(ctx, s.takeDue())
}

// fetchInto fills a reservation.
func (s *session) fetchInto(ctx context.Context, assigned []int32, room int, holding bool) error {
	most, wait, acks := min(room, maxFetch), busyWait, s.takeDue()
	if holding && len(acks) == 0 {
		// With the lock window full, waiting at the broker would delay the acknowledgements that open it.
		wait = 0
	} else if !holding && s.pause > 0 {
		// An idle broker must not keep the room from a busy one.
		s.taker.Unreserve(room)
		room, most, wait = 0, 1, idleWait
	}
	// A fetch cannot carry a renewal, and would take up again a partition that it acknowledges.
	if slices.ContainsFunc(acks, func(a sent) bool { return isRenewal(a) || !slices.Contains(assigned, a.Partition) }) {
		s.taker.Take(nil, room)
		return s.acknowledge(ctx, acks)
	}
	records, err := s.fetch(ctx, assigned, acks, most, wait)
	s.taker.Take(records, room)
	// The broker can answer a fetch before its acknowledgements have opened the window, so that shows no idleness.
	s.pause = min(max(2*s.pause, busyWait), idleWait)
	if len(records)+len(acks) > 0 {
		s.pause = 0
	}
	if len(acks) == 0 && len(records) < most && s.count() >= maxFetch {
		s.pause = max(s.pause, 2*bulkWait)
	}
	s.nextFetch = time.Now().Add(s.pause)
	return err
}

// answered moves to the next epoch. After a request that failed as a whole it starts a new session, whose
// locks are gone with the old one.
func (s *session) answered(err error) error {
	if err == nil {
		s.epoch = s.epoch%math.MaxInt32 + 1
		return nil
	}
	s.epoch, s.known, s.abandoned = 0, nil, true
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.held {
		s.lose(r)
	}
	s.due = s.due[:0]
	return err
}

// closeAbandoned has the broker release the old session's locks. If it has not seen the connection end, it would
// keep them until they expire, and with them the records of an answer that never arrived.
func (s *session) closeAbandoned(ctx context.Context) error {
	req := kmsg.NewPtrShareAcknowledgeRequest()
	req.GroupID, req.MemberID, req.ShareSessionEpoch = &s.group, &s.id, -1
	_, err := req.RequestWith(ctx, s.client.Broker(int(s.broker))) // a refusal means that the session is gone
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abandoned = err != nil && len(s.assigned) > 0
	return err
}
