package sink

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/pipeline/fault"
)

const (
	httpWorkers    = 64
	maxRetryAfter  = 5 * time.Minute
	keepAliveEvery = 5 * time.Second
	// maxResponse bytes of an answer are read, so that the connection can be used again.
	maxResponse = 64 << 10
	// maxQuote characters of it go into an error.
	maxQuote = 200
	// longIDs is the length from which an event's ids and headers explain a complaint about header size.
	longIDs = 1024
	// By default there are as many workers as --http-rate lets through in this many seconds. More would only queue.
	rateQueueSeconds = 5
)

// httpSink posts each event. It uses a bare transport, which follows no redirect and, unlike a client,
// does not quote the URL in its errors.
type httpSink struct {
	config    Config
	url       *url.URL
	proxy     *url.URL
	transport *http.Transport
	stream    Stream
	// quota is nil without --http-rate.
	quota     *rate.Limiter
	throttle  throttle
	overdue   overdue
	forwarder forwarder
	accepted  accepted
	// fixed is the configured headers, if no file can change them.
	fixed http.Header
}

func newHTTP(c Config) (shippedSink, error) {
	u, err := url.Parse(c.URL)
	switch {
	case err != nil || u.Hostname() == "":
		// The parser's error quotes the URL.
		return nil, errors.New("--sink must look like https://HOST[:PORT]/PATH, with punctuation in a user name or password percent-encoded")
	case c.Mode != "" || c.Table != "" || c.Statement != "" || c.Batch != 0 || c.Apply != nil || c.Mapping.given():
		return nil, errors.New("the --sql- flags need a postgres://, mysql:// or sqlite: sink")
	case u.User == nil && (c.Password != "" || c.PasswordFile != ""):
		return nil, errors.New("a password needs a user, as in https://USER@HOST/PATH; for a token use --http-header-file")
	case c.Rate < 0 || math.IsNaN(c.Rate) || math.IsInf(c.Rate, 0):
		return nil, errors.New("--http-rate must be a positive number of requests a second")
	case c.CloudEvents != "" && c.CloudEvents != binaryMode && c.CloudEvents != structuredMode:
		return nil, fmt.Errorf("--http-cloudevents is %q; use binary or structured", c.CloudEvents)
	case c.HTTPBatch < 0 || c.HTTPBatch > 10_000:
		return nil, errors.New("--http-batch must be from 1 to 10000")
	case c.HTTPBatch > 0 && c.CloudEvents == binaryMode:
		return nil, errors.New("a binary CloudEvent is a whole request; with --http-batch use --http-cloudevents structured")
	}
	if err := addHeaders(http.Header{}, "--http-header", c.Headers); err != nil {
		return nil, err
	}
	s := &httpSink{config: c, url: u}
	s.forwarder.only = pluck(c.SourceHeaders, dashed)
	for _, name := range c.SourceHeaders {
		if name != codecs.None && s.forwarder.decide(name) == "" {
			return nil, fmt.Errorf("--http-source-headers: a record may not set %q, or none stands beside it; --http-header can set it for all events", name)
		}
	}
	if s.proxy, err = proxyFor(u); err != nil {
		return nil, err
	}
	if c.Rate > 0 {
		s.quota = rate.NewLimiter(rate.Limit(c.Rate), 1)
	}
	transport := &http.Transport{Proxy: http.ProxyURL(s.proxy), ForceAttemptHTTP2: true, IdleConnTimeout: 90 * time.Second}
	// A dial outlives the request that started it, and so needs its own bounds.
	dialer := net.Dialer{
		Timeout:         c.Timeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 2 * keepAliveEvery, Interval: keepAliveEvery, Count: 4},
		Control: func(network, address string, conn syscall.RawConn) error {
			limitUnacknowledged(conn, c.Timeout)
			return s.checkAddress(network, address, conn)
		},
	}
	transport.DialContext = dialer.DialContext
	transport.TLSHandshakeTimeout = c.Timeout
	// An HTTP/2 connection that died silently would otherwise be given every retry.
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: c.Timeout}
	s.transport = transport
	s.overdue = overdue{timeout: c.Timeout, transport: transport, waiting: map[*watchedRequest]struct{}{}}
	return s, nil
}

func (s *httpSink) server() string {
	port := cmp.Or(s.url.Port(), map[string]string{"http": "80", "https": "443"}[s.url.Scheme])
	return s.url.Scheme + "://" + net.JoinHostPort(strings.ToLower(s.url.Hostname()), port)
}

func (s *httpSink) Open(_ context.Context, stream Stream) (Limits, error) {
	configured, err := s.configuredHeaders()
	if err != nil {
		return Limits{}, misconfigured(err)
	}
	if s.config.HeaderFile == "" && s.config.PasswordFile == "" {
		s.fixed = configured
	}
	s.stream = stream
	limits := Limits{Batch: 1, Workers: httpWorkers, Types: s.config.CloudEvents != ""}
	if s.config.HTTPBatch > 0 {
		limits.Batch, limits.Workers = s.config.HTTPBatch, batchWorkers
		if !stream.Jobs {
			limits.Batch *= requestsPerWrite
		}
	}
	if s.quota != nil {
		limits.Workers = int(min(float64(limits.Workers), math.Ceil(rateQueueSeconds*s.config.Rate)))
	}
	limits.Workers = cmp.Or(stream.Workers, limits.Workers)
	s.transport.MaxIdleConnsPerHost = limits.Workers
	return limits, nil
}

func (s *httpSink) Write(ctx context.Context, batch []Event) (err error) {
	if s.config.HTTPBatch > 0 {
		err = s.postBatches(ctx, batch)
	} else {
		for i := 0; i < len(batch) && err == nil; i++ {
			err = s.post(ctx, &batch[i])
		}
	}
	if err != nil {
		return fmt.Errorf("POST to %s: %w", s.server(), err)
	}
	return nil
}

func (s *httpSink) post(ctx context.Context, e *Event) error {
	call, err := s.call(ctx, e, 1, func(configured http.Header) (http.Header, []byte) { return s.request(e, configured) })
	if err != nil {
		return err
	}
	return s.judge(call, e, call.status, string(call.body))
}

// call is a request that was answered.
type call struct {
	reply
	began      time.Time
	configured http.Header
}

// call waits for its turn, and then sends the request for some events, of which it is given the first.
func (s *httpSink) call(ctx context.Context, first *Event, events int, request func(configured http.Header) (http.Header, []byte)) (c call, err error) {
	if c.began, err = s.awaitTurn(ctx, first.Key); err != nil {
		return c, err
	}
	if c.configured, err = s.configuredHeaders(); err != nil {
		return c, err
	}
	header, body := request(c.configured)
	c.reply, err = s.exchange(ctx, header, body, maxResponse+(events-1)*resultBytes, c.configured)
	return c, err
}

// judge returns what a status means for an event, and tells the throttle.
func (s *httpSink) judge(c call, e *Event, status int, said string) error {
	began := c.began
	if status/100 == 2 {
		s.throttle.served(e.Key, began)
		return nil
	}

	summary := strings.TrimSpace(fmt.Sprintf("status %d %s", status, http.StatusText(status)))
	if status/100 == 3 {
		return fmt.Errorf("%s: redirects are not followed; give the final URL as --sink", summary)
	}
	err := fmt.Errorf("%s: %.*q", summary, maxQuote, s.redact(said, c.configured))
	wait := retryAfter(c.retryAfter)
	switch {
	case status == http.StatusServiceUnavailable && wait <= 0:
		s.throttle.unavailable(e.Key, began, time.Now(), err)
	case status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable:
		s.throttle.refused(began, time.Now(), wait, err)
	default:
		s.throttle.served(e.Key, began)
	}
	switch {
	case blamesEvent(status, e) && !s.config.retries(strconv.Itoa(status)):
		return rejected(err)
	case wait > 0:
		return fault.RetryAfter(wait, err)
	}
	return err
}

// awaitTurn waits for the endpoint first, so that the requests that a pause has held still keep to the quota.
func (s *httpSink) awaitTurn(ctx context.Context, key string) (began time.Time, err error) {
	began, err = s.throttle.wait(ctx, key)
	if err != nil || s.quota == nil {
		return began, err
	}
	if err := s.quota.Wait(ctx); err != nil {
		return began, fault.RetryAfter(maxGap, fmt.Errorf("not sent yet, to keep to --http-rate: %w", err))
	}
	return time.Now(), s.throttle.paused(time.Now())
}

// reply is what matters of a response.
type reply struct {
	status     int
	retryAfter string
	body       []byte
	// cut is true if body is not all of it.
	cut bool
}

func (s *httpSink) exchange(ctx context.Context, header http.Header, body []byte, most int, configured http.Header) (_ reply, err error) {
	limit, late := s.config.Timeout, errNoAnswer
	if s.stream.JobTime > 0 {
		// The worker's own limit comes first, and counts against the job.
		limit, late = s.stream.JobTime+time.Second, errJobTooLong
		var end func(answered bool)
		ctx, end = s.overdue.watch(ctx)
		defer func() { end(err == nil) }()
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, late)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "", bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	request.URL, request.Header = s.url, header

	response, err := s.transport.RoundTrip(request)
	if err != nil {
		if ctx.Err() != nil {
			return reply{}, context.Cause(ctx)
		} else if quotesNothing(err) {
			return reply{}, err
		}
		return reply{}, errors.New(s.redact(err.Error(), configured))
	}
	defer response.Body.Close()
	answer := reply{status: response.StatusCode, retryAfter: response.Header.Get("Retry-After")}
	if response.ContentLength != 0 {
		var errBody error
		answer.body, errBody = io.ReadAll(io.LimitReader(response.Body, int64(most)))
		answer.cut = errBody != nil || len(answer.body) == most
	}
	return answer, nil
}

// quotesNothing is true for failures of the connection. The transport's other errors may quote an answer.
func quotesNothing(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	_, certificate := errors.AsType[*tls.CertificateVerificationError](err)
	return network || certificate
}

var (
	errNoAnswer   = fmt.Errorf("no answer within --sink-timeout: %w", context.DeadlineExceeded)
	errJobTooLong = fmt.Errorf("no answer within --max-job-time: %w", context.DeadlineExceeded)
)

// blamesEvent leaves out 410: like 404 it is about the URL, and would quarantine every event.
func blamesEvent(status int, e *Event) bool {
	switch status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity:
		return true
	case http.StatusRequestHeaderFieldsTooLarge:
		size := len(e.Tenant) + len(e.Order) + len(e.Version)
		for _, h := range e.Headers {
			size += len(h.Key) + len(h.Value)
		}
		return size >= longIDs
	}
	return false
}

func retryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if date, err := http.ParseTime(value); err == nil {
		return min(time.Until(date), maxRetryAfter)
	}
	return 0
}

func (s *httpSink) Close() error {
	s.transport.CloseIdleConnections()
	return nil
}
