package kafka

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Both wrap net.ErrClosed, after which the clients send a request again on a new connection.
var (
	errSilent    = fmt.Errorf("the connection went silent: %w", net.ErrClosed)
	errJoinWaits = fmt.Errorf("the group is still rebalancing: %w", net.ErrClosed)
)

// dialer opens watched connections. Its methods suit franz-go and sarama.
type dialer struct {
	monitor *Monitor
	dial    func(ctx context.Context, network, address string) (net.Conn, error)
}

func (d dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}

func (d dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := d.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c := &watchedConn{Conn: conn, monitor: d.monitor, address: address}
	c.heard.Store(new(time.Now()))
	d.monitor.mu.Lock()
	defer d.monitor.mu.Unlock()
	d.monitor.conns[c] = struct{}{}
	return c, nil
}

// watchedConn ends itself when a read or write makes no progress. The clients' own deadlines cover a whole
// answer, so they are either too short for a slow link or too long for a dead one.
//
// It relies on both clients writing each request in one call, and reading only while an answer is due.
type watchedConn struct {
	net.Conn
	monitor *Monitor
	address string

	key   atomic.Int32              // of the last request
	asked atomic.Pointer[time.Time] // when that was written; nil once its answer has begun
	heard atomic.Pointer[time.Time]
	cause atomic.Pointer[error] // why the monitor ended the connection
}

func (c *watchedConn) request() kmsg.Key { return kmsg.Key(c.key.Load()) }

func (c *watchedConn) Write(b []byte) (written int, err error) {
	if len(b) >= 6 {
		c.key.Store(int32(binary.BigEndian.Uint16(b[4:]))) // after the request's length
	}
	c.asked.Store(new(time.Now()))
	const part = 256 << 10
	for written < len(b) && err == nil {
		var n int
		n, err = c.watch(c.Conn.Write, b[written:min(written+part, len(b))])
		written += n
	}
	return written, err
}

func (c *watchedConn) Read(b []byte) (int, error) {
	n, err := c.watch(c.Conn.Read, b)
	if n > 0 {
		c.heard.Store(new(time.Now()))
		if asked := c.asked.Swap(nil); asked != nil {
			c.monitor.answered(c.request(), time.Since(*asked))
		}
	}
	return n, err
}

// watch runs one read or write.
func (c *watchedConn) watch(transfer func([]byte) (int, error), b []byte) (int, error) {
	began, patience := time.Now(), c.monitor.patienceFor(c.request())
	var done atomic.Bool
	timer := time.AfterFunc(patience, func() {
		// After a freeze of this process, the answer may be waiting to be read.
		if late := time.Since(began) - patience; late > time.Second/4 {
			time.Sleep(time.Second)
		}
		if !done.Load() {
			c.monitor.silent(c, began)
		}
	})
	n, err := transfer(b)
	done.Store(true)
	timer.Stop()
	if cause := c.cause.Load(); cause != nil && err != nil {
		err = *cause
	}
	return n, err
}

func (c *watchedConn) Close() error {
	c.monitor.mu.Lock()
	delete(c.monitor.conns, c)
	c.monitor.mu.Unlock()
	return c.Conn.Close()
}

// abandon drops what is not sent yet, so that it cannot arrive after the request's next copy.
func (c *watchedConn) abandon(cause error) {
	c.cause.Store(&cause)
	raw := c.Conn
	if secure, ok := raw.(*tls.Conn); ok {
		raw = secure.NetConn()
	}
	if tcp, ok := raw.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // it fails only on a closed connection
	}
	raw.Close()
}

// usualPatience adds the time for which a broker may hold a request on purpose.
func (m *Monitor) usualPatience(key kmsg.Key) time.Duration {
	switch key {
	case kmsg.Fetch, kmsg.ShareFetch:
		return m.patience + time.Second/2
	case kmsg.JoinGroup, kmsg.SyncGroup, kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.DeleteRecords:
		return 2 * m.patience
	}
	return m.patience
}

// patienceFor doubles with each timeout, so that a request that is merely slow gets through in the end.
func (m *Monitor) patienceFor(key kmsg.Key) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.usualPatience(key) << min(m.strikes[key], 6)
}

func (m *Monitor) answered(key kmsg.Key, after time.Duration) {
	if after < m.usualPatience(key) {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.strikes, key)
	}
}

// silent ends a connection, and all others to its broker that have not been heard of lately. What cuts one
// off usually cuts off all, and finding them one by one would take many times as long.
func (m *Monitor) silent(c *watchedConn, since time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, open := m.conns[c]; !open {
		return
	}
	key, waited := c.request(), time.Since(since).Round(100*time.Millisecond)
	if key == kmsg.JoinGroup || key == kmsg.SyncGroup {
		// A long rebalance looks the same, and joining again does it no harm.
		m.log.Info("the group is still rebalancing, or the connection went silent; asking again", "broker", c.address, "waited", waited)
		c.abandon(errJoinWaits)
	} else {
		m.log.Warn("a connection to Kafka went silent; connecting again", "broker", c.address, "request", key.Name(), "waited", waited)
		m.strikes[key]++
		c.abandon(errSilent)
	}
	delete(m.conns, c)
	for other := range m.conns {
		// A share session ends with its connection, and the broker would give its running jobs to others.
		sharing := other.request() == kmsg.ShareFetch || other.request() == kmsg.ShareAcknowledge
		if other.address == c.address && other.heard.Load().Before(since.Add(m.patience/2)) && !sharing {
			other.abandon(errSilent)
			delete(m.conns, other)
		}
	}
}
