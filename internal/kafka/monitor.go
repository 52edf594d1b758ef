package kafka

import (
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// complainEvery spaces the warnings of a throttle that goes on.
const complainEvery = 30 * time.Second

// Monitor watches all clients of a [Cluster]. It logs and measures throttling, and ends connections that have
// gone silent.
type Monitor struct {
	log *slog.Logger
	// patience is how long a connection may give no sign while an answer is due.
	patience time.Duration

	mu    sync.Mutex
	conns map[*watchedConn]struct{}
	// strikes counts, by kind, the requests that went unanswered since one was last answered in the usual time.
	strikes map[kmsg.Key]int

	throttled                  time.Duration
	throttledUntil, complained time.Time
}

// NewMonitor returns a monitor that notices a silent connection in half the session timeout, which leaves the
// other half for a heartbeat on a new one. It waits at least 2 s, since a busy broker can take that long.
func NewMonitor(log *slog.Logger, sessionTimeout time.Duration) *Monitor {
	return &Monitor{
		log: log, patience: min(max(sessionTimeout/2, 2*time.Second), 15*time.Second),
		conns: map[*watchedConn]struct{}{}, strikes: map[kmsg.Key]int{},
	}
}

// Throttled returns for how long, so far, some broker has wanted some client to wait.
func (m *Monitor) Throttled() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.throttled - max(time.Until(m.throttledUntil), 0)
}

// OnBrokerThrottle is franz-go's hook.
func (m *Monitor) OnBrokerThrottle(broker kgo.BrokerMetadata, wait time.Duration, _ bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if longer := wait - max(m.throttledUntil.Sub(now), 0); longer > 0 {
		m.throttled += longer
		m.throttledUntil = now.Add(wait)
	}
	if now.Sub(m.complained) >= complainEvery {
		m.complained = now
		m.log.Warn("throttled by a Kafka quota on this client id or user", "broker", broker.NodeID, "wait", wait, "total", m.throttled.Round(time.Millisecond))
	}
}
