package kafka

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// DefaultTransactionTimeout bounds how long a dead or frozen instance can block the readers of its output.
	DefaultTransactionTimeout = 10 * time.Second
	// longestTimeout is the default of the brokers' transaction.max.timeout.ms.
	shortestTimeout, longestTimeout = 500 * time.Millisecond, 15 * time.Minute

	minAllowance, firstAllowance, maxAllowance = 32 << 10, 128 << 10, 64 << 20
	// calmAfter is how long a throttle or a slow write is remembered.
	calmAfter = time.Minute
)

// Flow sizes an instance's transactions to what the cluster takes, much as TCP sizes its window. It outlives
// the writers, so that a transaction that ran out of time is followed by a smaller one.
//
// A broker accepts the request that exceeds a quota, and delays the next. So a transaction of one request per
// broker always fits, if that delay is waited out before the next transaction opens.
type Flow struct {
	allowance atomic.Int64
	// fixed is true if the user chose the timeout.
	fixed bool

	mu sync.Mutex
	// timeout is usual, except while single records need longer. ceiling is the most that the broker may accept.
	timeout, usual, ceiling time.Duration
	throttledUntil, slowAt  time.Time
	// latency is what a write takes however small it is.
	latency time.Duration
}

// NewFlow starts small, since nothing is known of the cluster. With a zero timeout it chooses one.
func NewFlow(timeout time.Duration) *Flow {
	usual := cmp.Or(timeout, DefaultTransactionTimeout)
	f := &Flow{fixed: timeout != 0, timeout: usual, usual: usual, ceiling: longestTimeout}
	f.allowance.Store(firstAllowance)
	return f
}

// Allowance returns how many bytes of records and rows, before compression, may wait to be written.
func (f *Flow) Allowance() int64 { return f.allowance.Load() }

// Throttle returns how long the brokers still want no records.
func (f *Flow) Throttle() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	return max(time.Until(f.throttledUntil), 0)
}

// Ample reports whether a transaction may be written in several parts. Under a quota it may not, since the
// throttle that one part earns would use up the transaction's time.
func (f *Flow) Ample() bool { return f.Allowance() >= batchBytes && !f.underQuota() }

// proven reports whether the cluster has taken so much unthrottled that several requests can be on their way at once.
func (f *Flow) proven() bool { return f.Allowance() >= 4*batchBytes && !f.underQuota() }

func (f *Flow) underQuota() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Since(f.throttledUntil) < calmAfter
}

// Wrote adjusts the allowance to a write that succeeded. A write and the throttle that it earns should take
// at most a tenth of the timeout, beyond the latency, which smaller writes would not lessen.
func (f *Flow) Wrote(size int64, took time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	allowance, throttle := f.Allowance(), max(time.Until(f.throttledUntil), 0)
	target := min(f.usual, DefaultTransactionTimeout) / 10
	if allowance <= firstAllowance || took < f.latency {
		f.latency = min(took, 3*target)
	}
	transfer := took - f.latency
	cost := transfer + throttle
	// A small write says nothing of what the cluster would take.
	filled := size >= min(allowance/4, batchBytes)
	switch {
	case cost > target && (filled || throttle > 0):
		allowance = min(allowance, size) * target.Milliseconds() / cost.Milliseconds()
		if transfer < target {
			// Only the quota is in the way, and smaller writes would spend more of it on batch headers.
			allowance = max(allowance, firstAllowance)
		}
	case cost < target/2 && filled && throttle == 0:
		allowance += growth(allowance, size)
	}
	f.allowance.Store(min(max(allowance, minAllowance), maxAllowance))

	if took > target {
		f.slowAt = time.Now()
	} else if time.Since(f.slowAt) > calmAfter {
		f.timeout = f.usual
	}
}

// growth is slow while a few batches are at stake. A broker lets ten seconds of a quota pass unthrottled, so
// faster growth would meet the first throttle with more requests still to send than the timeout has room for.
func growth(allowance, size int64) int64 {
	if allowance >= batchBytes && allowance < 4*batchBytes {
		return size / 8
	}
	return size / 2
}

func (f *Flow) throttled(d time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if until := time.Now().Add(d); d > 0 && until.After(f.throttledUntil) {
		f.throttledUntil = until
	}
}

// overran follows a transaction that ran out of time, with a last write of size bytes. The next is as small as
// can be. If this one was too, the next gets more time; overran returns false if there is no more to give.
func (f *Flow) overran(size int64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	allowance := f.allowance.Swap(minAllowance)
	f.slowAt = time.Now()
	if size < minAllowance || allowance > minAllowance && size <= 4*allowance {
		return true
	}
	if f.fixed || f.timeout >= f.ceiling {
		return false
	}
	f.timeout = min(4*f.timeout, f.ceiling)
	return true
}

func (f *Flow) transactionTimeout() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.timeout
}

// shorten follows a timeout that the broker refused, and reports whether there is another to try. The broker's
// limit cannot be asked for without a right on the whole cluster.
func (f *Flow) shorten() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fixed || f.timeout/2 < shortestTimeout {
		return false
	}
	if f.timeout > f.usual {
		f.timeout = max(f.timeout/2, f.usual)
	} else {
		f.timeout /= 2
	}
	f.ceiling, f.usual = f.timeout, min(f.usual, f.timeout)
	return true
}
