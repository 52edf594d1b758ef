package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

var (
	// ErrRefused reports a membership that trying again cannot get.
	ErrRefused = errors.New("the group refuses this instance")
	// ErrStalePlan reports lanes that were shared out for another partition count.
	ErrStalePlan = errors.New("the partition count has changed")
	// ErrRejoin ends a generation for a member that is ready for the lanes that it awaits.
	ErrRejoin = errors.New("the instance asks for a new plan")
)

// The heartbeat bounds how long the other members take to notice a join or a leave.
const heartbeat, briskHeartbeat = 500 * time.Millisecond, 100 * time.Millisecond

// Generation is one member's share of one generation of a group.
type Generation struct {
	Group, Instance, Member string
	ID                      int32
	// Lanes are the partition numbers that the member owns, in every topic, out of Planned.
	Lanes   []int32
	Planned int32
	Copies  Copies
}

// Member is a static member of a consumer group. sarama keeps the membership; it fetches nothing.
type Member struct {
	Cluster         *Cluster
	Group, Instance string
	Topics          []string
	SessionTimeout  time.Duration
	// RebalanceTimeout is how long the group waits for this member to give its lanes up.
	RebalanceTimeout time.Duration
	Preferences      Preferences
	// Brisk spends more heartbeats on shorter rebalances.
	Brisk bool

	group    sarama.ConsumerGroup
	assignor *assignor
}

// Serve joins the group and calls run, whose context ends with the generation. Heartbeats go on until run
// returns.
func (m *Member) Serve(ctx context.Context, run func(context.Context, Generation) error) error {
	if m.group == nil {
		if err := m.connect(); err != nil {
			return err
		}
	}
	m.assignor.preferences.Warm, m.assignor.preferences.Rejoins = m.Preferences.Warm, m.Preferences.Rejoins
	h := &handler{member: m, run: run}
	group, consumed := m.group, make(chan error, 1)
	go func() { consumed <- group.Consume(ctx, m.Topics, h) }()
	var err error
	select {
	case err = <-consumed:
	case <-ctx.Done(): // sarama cannot interrupt a join
	}
	h.running.Lock()
	defer h.running.Unlock()
	if errors.Is(err, errServed) || errors.Is(err, errJoinWaits) {
		err = nil
	}
	return m.explain(cmp.Or(h.err, err))
}

func (m *Member) explain(err error) error {
	switch {
	case errors.Is(err, sarama.ErrFencedInstancedId), errors.Is(err, kerr.FencedInstanceID):
		return fmt.Errorf("%w: another process has its id %s; a state directory must not be copied or shared between machines", ErrRefused, m.Instance)
	case errors.Is(err, sarama.ErrInvalidSessionTimeout):
		return fmt.Errorf("%w: --session-timeout %v is outside the broker's group.min.session.timeout.ms and group.max.session.timeout.ms", ErrRefused, m.SessionTimeout)
	case errors.Is(err, sarama.ErrInconsistentGroupProtocol):
		return fmt.Errorf("%w: consumers that are not Orderly's are in group %s; stop them first", ErrRefused, m.Group)
	case errors.Is(err, sarama.ErrGroupAuthorizationFailed), errors.Is(err, sarama.ErrTopicAuthorizationFailed):
		return fmt.Errorf("%w: %w; `orderly plan` lists the ACLs that it needs", ErrRefused, err)
	case errors.Is(err, ErrStalePlan):
		m.Leave() // a static member that only rejoins would get the same lanes again
	case errors.Is(err, errStray):
		m.Drop() // a new member id fences the stray request
	case errors.Is(err, ErrRejoin):
		m.Preferences.Rejoins++
	}
	return err
}

func (m *Member) connect() error {
	config, err := m.Cluster.Conn.Sarama()
	if err != nil {
		return err
	}
	if watched := m.Cluster.dialer; watched.monitor != nil {
		config.Net.TLS.Enable, config.Net.TLS.Config = false, nil // the dialer does that
		config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, watched
	}
	m.assignor = &assignor{preferences: m.Preferences}
	config.Metadata.Full = false
	config.Net.ReadTimeout = m.RebalanceTimeout + 10*time.Second // a join is answered when the rebalance ends
	config.Consumer.Offsets.AutoCommit.Enable = false
	group := &config.Consumer.Group
	group.InstanceId = m.Instance
	group.Session.Timeout, group.Heartbeat.Interval = m.SessionTimeout, min(heartbeat, m.SessionTimeout/3)
	if m.Brisk {
		group.Heartbeat.Interval = min(briskHeartbeat, group.Heartbeat.Interval)
	}
	group.Rebalance.Timeout, group.Rebalance.Retry.Backoff = m.RebalanceTimeout, 100*time.Millisecond
	group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{m.assignor}
	m.group, err = sarama.NewConsumerGroup(m.Cluster.Conn.Brokers, m.Group, config)
	return err
}

// Drop ends the connection without leaving the group.
func (m *Member) Drop() {
	if group := m.group; group != nil {
		m.group = nil
		go group.Close() // it waits for a join that may be under way
	}
}

// Leave gives the member's lanes to the others at once. sarama's static members never leave by themselves.
func (m *Member) Leave() {
	m.Drop()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	_, _ = m.Cluster.Admin.LeaveGroup(ctx, kadm.LeaveGroup(m.Group).InstanceIDs(m.Instance)) // else the session times out
}

// errServed ends sarama's session before it starts to fetch.
var errServed = errors.New("generation served")

type handler struct {
	member  *Member
	run     func(context.Context, Generation) error
	running sync.Mutex
	err     error
}

func (h *handler) Setup(s sarama.ConsumerGroupSession) error {
	h.running.Lock()
	defer h.running.Unlock()
	if m := h.member; s.Context().Err() == nil {
		m.Preferences = m.assignor.preferences
		h.err = h.run(s.Context(), Generation{m.Group, m.Instance, s.MemberID(), s.GenerationID(), m.Preferences.Owned, m.assignor.planned, m.Preferences.Copies})
	}
	if cause := context.Cause(s.Context()); errors.Is(cause, sarama.ErrFencedInstancedId) {
		h.err = cause
	}
	return errServed
}

func (*handler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (*handler) ConsumeClaim(sarama.ConsumerGroupSession, sarama.ConsumerGroupClaim) error {
	return nil
}
