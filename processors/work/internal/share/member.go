// Package share is a member of a share group that holds each record for as long as its own job takes.
//
// It sends the share requests through franz-go's client itself. franz-go's poll accepts whatever the previous
// poll left unacknowledged, so one long job would stop all fetching; it also asks for a fixed number of records,
// and reports a refused renewal without the offsets.
package share

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/internal/wait"
)

const (
	retryWait = 200 * time.Millisecond
	// leaveTime bounds the last acknowledgements and the leave.
	leaveTime = 5 * time.Second
)

// Taker is given a member's records. Its methods are called concurrently, and must not block.
type Taker interface {
	// Reserve sets aside room, and returns for how many records. It may return zero until
	// a fetch is worth its round trip, and calls [Member.Wake] when that changes.
	Reserve() int
	// Unreserve returns room while its fetch goes on.
	Unreserve(n int)
	// Take follows each Reserve that was not zero, with the room that is still reserved. Each record must be
	// settled. There can be one more than was reserved.
	Take(records []*Record, reserved int)
	// Finished reports records that need no further delivery, before the broker is told.
	Finished(partition int32, spans []receipts.Span)
	// Settled reports acknowledgements that the broker has confirmed.
	Settled(ack Ack, n int)
	// Lost reports locks that ended without a confirmed acknowledgement.
	Lost(n int)
}

// Member consumes one topic in one group.
type Member struct {
	group, id string
	topic     *kafka.Topic
	client    *kgo.Client
	taker     Taker
	log       *slog.Logger

	lock     atomic.Int64
	sessions atomic.Pointer[[]*session]
	// stale asks for the leaders to be looked up again.
	stale chan struct{}
}

// Join returns a member that has yet to run. It has connections of its own, since the broker takes a
// member's locks when its connection closes.
func Join(cluster *kafka.Cluster, group string, topic *kafka.Topic, taker Taker, log *slog.Logger) (*Member, error) {
	client, err := cluster.NewClient(kgo.ConnIdleTimeout(5 * time.Minute))
	if err != nil {
		return nil, err
	}
	var id [16]byte
	rand.Read(id[:])
	m := &Member{
		group: group, id: base64.RawURLEncoding.EncodeToString(id[:]), topic: topic,
		client: client, taker: taker, log: log.With("group", group), stale: make(chan struct{}, 1),
	}
	m.sessions.Store(new([]*session))
	return m, nil
}

// Lock returns the lock duration that the broker last stated, or zero before its first answer.
func (m *Member) Lock() time.Duration { return time.Duration(m.lock.Load()) }

// Held returns how many locks the member has.
func (m *Member) Held() (n int) {
	for _, s := range *m.sessions.Load() {
		n += s.count()
	}
	return n
}

// Wake says that the taker has room.
func (m *Member) Wake() {
	for _, s := range *m.sessions.Load() {
		signal(s.wake)
	}
}

// Run fetches until ctx ends. It then sends what is settled, gives up the other locks and leaves.
// An error that only an operator can cure goes to fail, and the locks are kept until ctx ends.
func (m *Member) Run(ctx context.Context, fail func(error)) {
	defer m.client.Close()
	var running sync.WaitGroup
	running.Go(func() { m.watchLocks(ctx) })
	beat := heartbeat{Member: m}
	for joined, failures := false, 0; ctx.Err() == nil; {
		delay, err := beat.send(ctx)
		// A member can go on fetching while its coordinator moves.
		err = errors.Join(err, m.route(ctx, beat.assigned, func(s *session) { running.Go(func() { s.run(ctx, fail) }) }))
		failures++
		switch {
		case ctx.Err() != nil:
		case incurable(err):
			fail(fmt.Errorf("share group %s: %w; `orderly work check` says what to change", m.group, err))
		case err != nil && failures%25 == 0:
			m.log.Warn("cannot reach the share group", "error", err)
		case err == nil:
			failures = 0
			if !joined && len(beat.assigned) > 0 {
				joined = true
				m.log.Info("running")
			}
		}
		if err != nil || len(beat.assigned) == 0 {
			delay = retryWait
		}
		select {
		case <-ctx.Done():
		case <-time.After(delay):
		case <-m.stale:
			_ = wait.Sleep(ctx, retryWait) // the loop sees the end
		}
	}
	running.Wait()
	leave, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTime)
	defer cancel()
	beat.epoch = -1
	_, _ = beat.send(leave) // the session timeout does the same
}

var errTopicGone = errors.New("its topic was deleted")

func incurable(err error) bool {
	return kafka.Denied(err) || errors.Is(err, errTopicGone) || errors.Is(err, kerr.UnsupportedVersion) ||
		errors.Is(err, kerr.GroupMaxSizeReached) || errors.Is(err, kerr.GroupIDNotFound)
}

type heartbeat struct {
	*Member
	epoch    int32
	assigned []int32
}

// send returns the time until the next heartbeat is due.
func (h *heartbeat) send(ctx context.Context) (time.Duration, error) {
	req := kmsg.NewPtrShareGroupHeartbeatRequest()
	// With the subscription in it, every answer has the whole assignment.
	req.GroupID, req.MemberID, req.MemberEpoch, req.SubscribedTopicNames = h.group, h.id, h.epoch, []string{h.topic.Name}
	resp, err := req.RequestWith(ctx, h.client)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if h.epoch > 0 && (errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.FencedMemberEpoch) || errors.Is(err, kerr.GroupIDNotFound)) {
		h.epoch = 0
		return h.send(ctx)
	} else if err != nil {
		return 0, err
	}
	h.epoch = resp.MemberEpoch
	if resp.Assignment != nil {
		h.assigned = nil
		for _, t := range resp.Assignment.TopicPartitions {
			if t.TopicID != h.topic.ID {
				return 0, errTopicGone
			}
			h.assigned = append(h.assigned, t.Partitions...)
		}
	}
	return time.Duration(resp.HeartbeatIntervalMillis) * time.Millisecond, nil
}

// route gives each assigned partition to its leader's session.
func (m *Member) route(ctx context.Context, assigned []int32, start func(*session)) error {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &m.topic.Name}}
	resp, err := req.RequestWith(ctx, m.client)
	if err == nil {
		err = kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("topic %s: %w", m.topic.Name, err)
	}
	led := map[int32][]int32{}
	for _, p := range resp.Topics[0].Partitions {
		if !slices.Contains(assigned, p.Partition) {
			continue
		} else if p.Leader < 0 {
			err = kerr.LeaderNotAvailable
		} else {
			led[p.Leader] = append(led[p.Leader], p.Partition)
		}
	}
	sessions := slices.Clone(*m.sessions.Load())
	for broker := range led {
		if !slices.ContainsFunc(sessions, func(s *session) bool { return s.broker == broker }) {
			s := &session{Member: m, broker: broker, wake: make(chan struct{}, 1), held: map[place]*Record{}}
			sessions = append(sessions, s)
			start(s)
		}
	}
	m.sessions.Store(&sessions)
	for _, s := range sessions {
		s.assign(led[s.broker])
	}
	return err
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
