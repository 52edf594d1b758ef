package sink

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/pipeline/fault"
)

// rememberSlowest is how long a slow answer makes the sink more patient.
const rememberSlowest = time.Hour

// errSilent has a wait, so that it does not count against the job.
var errSilent = fault.RetryAfter(time.Millisecond, errors.New("most connections have gone silent; trying a new one"))

// overdue watches a worker's requests, which may outlast --sink-timeout. One that waits on a dead connection looks
// like a long job, so they are cut only when they hold most of the workers and no answer has taken nearly as long.
type overdue struct {
	timeout   time.Duration
	transport *http.Transport

	mu sync.Mutex
	// waiting is the overdue requests on connections that were open before them.
	waiting   map[*watchedRequest]struct{}
	slowest   time.Duration
	slowestAt time.Time
	// cutAt is when they were last cut.
	cutAt time.Time
}

type watchedRequest struct {
	cancel context.CancelCauseFunc
	// mayBeDead is false on a new connection, and with HTTP/2, which has pings.
	mayBeDead atomic.Bool
	ended     bool // under the watcher's lock
}

// watch returns the context for a request, and what to call at its end.
func (o *overdue) watch(ctx context.Context) (context.Context, func(answered bool)) {
	r, began := new(watchedRequest), time.Now()
	ctx, r.cancel = context.WithCancelCause(ctx)
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		secure, isTLS := info.Conn.(*tls.Conn)
		r.mayBeDead.Store(info.Reused && (!isTLS || secure.ConnectionState().NegotiatedProtocol != "h2"))
	}})
	timer := time.AfterFunc(o.patience(began), func() { o.expire(r, began) })
	return ctx, func(answered bool) {
		timer.Stop()
		r.cancel(nil)
		o.mu.Lock()
		defer o.mu.Unlock()
		r.ended = true
		delete(o.waiting, r)
		if answered {
			o.noteWait(began)
		}
	}
}

func (o *overdue) patience(now time.Time) time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	if now.Sub(o.slowestAt) > rememberSlowest {
		o.slowest = 0
	}
	return max(o.timeout, 2*o.slowest)
}

func (o *overdue) noteWait(began time.Time) {
	if took := time.Since(began); took > o.slowest {
		o.slowest, o.slowestAt = took, time.Now()
	}
}

func (o *overdue) expire(r *watchedRequest, began time.Time) {
	if !r.mayBeDead.Load() {
		return
	}
	o.transport.CloseIdleConnections() // what cuts one off usually cuts off all
	o.mu.Lock()
	defer o.mu.Unlock()
	if r.ended {
		return
	}
	if began.Before(o.cutAt) {
		r.cancel(errSilent) // it is of the same silence
		return
	}
	o.waiting[r] = struct{}{}
	if workers := o.transport.MaxIdleConnsPerHost; len(o.waiting) <= workers/2 {
		return
	}
	for silent := range o.waiting {
		silent.cancel(errSilent)
	}
	clear(o.waiting)
	o.cutAt = time.Now()
	o.noteWait(began) // if they were long jobs after all, their next attempts get longer
}
