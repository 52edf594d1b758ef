package sink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/orderly/orderly/pipeline/fault"
)

const (
	httpWorkers   = 64
	maxRetryAfter = 5 * time.Minute
	// maxResponse bytes of an answer are read, so that the connection can be used again.
	maxResponse = 64 << 10
	// maxQuote characters of it go into an error.
	maxQuote = 200
	// longIDs is the length from which an event's ids explain a complaint about header size.
	longIDs = 1024
)

// httpSink posts each event. It uses a bare transport, which follows no redirect and, unlike a client,
// does not quote the URL in its errors.
type httpSink struct {
	config    Config
	url       *url.URL
	transport *http.Transport
	stream    Stream
}

func newHTTP(c Config) (shippedSink, error) {
	u, err := url.Parse(c.URL)
	switch {
	case err != nil || u.Hostname() == "":
		// The parser's error quotes the URL.
		return nil, errors.New("--sink must look like https://HOST[:PORT]/PATH, with punctuation in a user name or password percent-encoded")
	case c.Mode != "" || c.Table != "" || c.Statement != "" || c.Batch != 0 || c.Apply != nil:
		return nil, errors.New("the --sql- flags need a postgres:// or sqlite: sink")
	case u.User == nil && (c.Password != "" || c.PasswordFile != ""):
		return nil, errors.New("a password needs a user, as in https://USER@HOST/PATH; for a token use --http-header-file")
	}
	if err := addHeaders(http.Header{}, "--http-header", c.Headers); err != nil {
		return nil, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, IdleConnTimeout: 90 * time.Second}
	// A dial outlives the request that started it, and so needs its own bounds.
	transport.DialContext = (&net.Dialer{Timeout: c.Timeout}).DialContext
	transport.TLSHandshakeTimeout = c.Timeout
	// An HTTP/2 connection that died silently would otherwise be given every retry.
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: c.Timeout}
	return &httpSink{config: c, url: u, transport: transport}, nil
}

var credentialName = regexp.MustCompile(`(?i)auth|code|credential|key|pass|pwd|secret|sig|token`)

func (s *httpSink) destination() string {
	query := s.url.Query()
	for name := range query {
		if credentialName.MatchString(name) {
			query.Del(name)
		}
	}
	// Webhook URLs often carry their secret in the path.
	return s.server() + "/" + digest(cmp.Or(s.url.EscapedPath(), "/")+"?"+query.Encode())
}

func (s *httpSink) server() string {
	port := cmp.Or(s.url.Port(), map[string]string{"http": "80", "https": "443"}[s.url.Scheme])
	return s.url.Scheme + "://" + net.JoinHostPort(strings.ToLower(s.url.Hostname()), port)
}

func (s *httpSink) Open(_ context.Context, stream Stream) (Limits, error) {
	if _, err := s.configuredHeaders(); err != nil {
		return Limits{}, misconfigured(err)
	}
	s.stream = stream
	s.transport.MaxIdleConnsPerHost = cmp.Or(stream.Workers, httpWorkers)
	return Limits{Batch: 1, Workers: s.transport.MaxIdleConnsPerHost}, nil
}

func (s *httpSink) Write(ctx context.Context, batch []Event) error {
	for i := range batch {
		if err := s.post(ctx, &batch[i]); err != nil {
			return fmt.Errorf("POST to %s: %w", s.server(), err)
		}
	}
	return nil
}

func (s *httpSink) post(ctx context.Context, e *Event) error {
	configured, err := s.configuredHeaders()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.config.Timeout, errNoAnswer)
	defer cancel()
	// A copy, because the transport can still be reading the body after an early answer.
	body := bytes.NewReader(bytes.Clone(s.stream.body(e)))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "", body)
	if err != nil {
		return err
	}
	request.URL, request.Header = s.url, s.eventHeaders(e, configured)

	response, err := s.transport.RoundTrip(request)
	if err != nil {
		// The transport quotes an answer that is not HTTP.
		if safe := s.redact(err.Error(), configured); safe != err.Error() {
			return errors.New(safe)
		}
		return err
	}
	defer response.Body.Close()
	// The status decides, even if the rest of the answer is cut off.
	answer, _ := io.ReadAll(io.LimitReader(response.Body, maxResponse))
	status := response.StatusCode
	if status/100 == 2 {
		return nil
	}

	summary := strings.TrimSpace(fmt.Sprintf("status %d %s", status, http.StatusText(status)))
	if status/100 == 3 {
		return fmt.Errorf("%s: redirects are not followed; give the final URL as --sink", summary)
	}
	err = fmt.Errorf("%s: %.*q", summary, maxQuote, s.redact(string(answer), configured))
	if blamesEvent(status, e) {
		return rejected(err)
	}
	if wait := retryAfter(response.Header.Get("Retry-After")); wait > 0 {
		return fault.RetryAfter(wait, err)
	}
	return err
}

var errNoAnswer = fmt.Errorf("no answer within --sink-timeout: %w", context.DeadlineExceeded)

// blamesEvent leaves out 410: like 404 it is about the URL, and would quarantine every event.
func blamesEvent(status int, e *Event) bool {
	switch status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity:
		return true
	case http.StatusRequestHeaderFieldsTooLarge:
		return len(e.Tenant)+len(e.Order)+len(e.Version) >= longIDs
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
