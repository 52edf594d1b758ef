package share

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/wait"
)

// Ack is what becomes of an acquired record.
type Ack int8

// The acknowledgements.
const (
	// gap is for an offset that came with no record. It gets no receipt, so the sweep looks for itself.
	gap Ack = iota
	// Accept says that the record is done.
	Accept
	// Release has the record delivered again, unless it is at the broker's delivery limit.
	Release
	// Reject archives the record.
	Reject
	renew
	// Moved is Accept for a record that was copied elsewhere, and is not done.
	Moved
	// marker is gap for the end of a transaction.
	marker
)

func (a Ack) wire() int8 {
	switch a {
	case Moved:
		return int8(Accept)
	case marker:
		return int8(gap)
	}
	return int8(a)
}

func (a Ack) final() bool { return a == Accept || a == Reject || a == Moved || a == marker }

// ErrLockLost is the cause of a cancellation after which another worker may have the job.
var ErrLockLost = errors.New("the job's lock was lost")

const lockTick = 50 * time.Millisecond

type place struct {
	partition int32
	offset    int64
}

// Record is an acquired record. Its lock is renewed until it is settled.
type Record struct {
	codecs.Record
	// Delivery is the broker's count, from 1.
	Delivery int
	// Err is set, and the content is empty, if the record's batch cannot be decoded.
	Err error

	session *session
	// The session's mutex guards the rest.
	span               *span
	expires, settledAt time.Time
	ack                Ack
	// queued is true from when an acknowledgement is due until its answer.
	queued, settled, lost bool
	cancel                context.CancelCauseFunc
}

// span is records that were acquired together. The broker tracks them as one until a part is acknowledged, and then
// offset by offset, so acceptances wait a moment for the rest.
type span struct {
	records []*Record
	settled int
}

func (r *Record) place() place { return place{r.Partition, r.Offset} }

// Guard has cancel called when the lock is lost, in place of any earlier one. It reports false if it is lost already.
func (r *Record) Guard(cancel context.CancelCauseFunc) bool {
	r.session.mu.Lock()
	defer r.session.mu.Unlock()
	r.cancel = cancel
	return !r.lost
}

// Settle acknowledges the record soon, unless its lock is lost. Only the first call counts.
func (r *Record) Settle(ack Ack) {
	s := r.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.settled || r.lost {
		return
	}
	r.settled, r.ack, r.cancel, r.settledAt = true, ack, nil, time.Now()
	r.span.settled++
	if r.span.settled == len(r.span.records) {
		for _, mate := range r.span.records {
			s.enqueue(mate)
		}
	} else if ack != Accept {
		s.enqueue(r)
	}
}

func (s *session) enqueue(r *Record) {
	if r.queued {
		return
	}
	r.queued, s.due = true, append(s.due, r)
	if len(s.due) == 1 {
		s.dueSince = time.Now()
		signal(s.wake)
	} else if len(s.due) == bulk {
		signal(s.wake)
	}
}

// enqueueSettled ends the wait of acceptances for the rest of their span.
func (s *session) enqueueSettled() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.held {
		if r.settled {
			s.enqueue(r)
		}
	}
}

func (s *session) lose(r *Record) {
	if r.lost {
		return
	}
	r.lost = true
	delete(s.held, r.place())
	if r.cancel != nil {
		r.cancel(ErrLockLost)
	}
	if !r.settled || r.ack.wire() != gap.wire() {
		s.taker.Lost(1)
	}
}

func (s *session) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.held)
}

// watchLocks runs beside the sessions, so that a lock ends on time while a request hangs.
func (m *Member) watchLocks(ctx context.Context) {
	for wait.Sleep(ctx, lockTick) == nil {
		for _, s := range *m.sessions.Load() {
			s.checkLocks(time.Now())
		}
	}
}

func (s *session) checkLocks(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.held {
		if left := r.expires.Sub(now); left <= 0 {
			s.lose(r)
		} else if left < s.Lock()*2/3 && !r.settled {
			r.ack = renew
			s.enqueue(r)
		} else if r.settled && now.Sub(r.settledAt) > linger {
			s.enqueue(r)
		}
	}
}

// sent is an acknowledgement in a request.
type sent struct {
	*Record
	ack Ack
}

// takeDue returns the acknowledgements to send, in the order that the broker requires. It leaves out lost
// locks, since one stale offset fails its whole partition.
func (s *session) takeDue() []sent {
	s.mu.Lock()
	defer s.mu.Unlock()
	acks := make([]sent, 0, len(s.due))
	for _, r := range s.due {
		if !r.lost {
			acks = append(acks, sent{r, r.ack})
		}
	}
	s.due = s.due[:0]
	slices.SortFunc(acks, func(a, b sent) int {
		return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
	})
	return acks
}

// confirm applies the broker's answer to acknowledgements that were sent at a time.
func (s *session) confirm(acks []sent, at time.Time, refused map[int32]bool) {
	var counts [marker + 1]int
	s.mu.Lock()
	for _, a := range acks {
		switch {
		case a.lost:
		case refused[a.Partition]:
			s.lose(a.Record)
		case a.ack != renew:
			counts[a.ack]++
			delete(s.held, a.place())
		default:
			a.queued, a.expires = false, at.Add(s.Lock())
			if a.settled {
				s.enqueue(a.Record)
			}
		}
	}
	s.mu.Unlock()
	for ack := Accept; ack <= Moved; ack++ {
		if counts[ack] > 0 {
			s.taker.Settled(ack, counts[ack])
		}
	}
}
