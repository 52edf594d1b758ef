package sink_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/sink/sinktest"
)

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func post(t *testing.T, c sink.Config) error {
	return open(t, c, orders).Write(t.Context(), sinktest.Order("acme", "o-1", "1"))
}

func TestHTTPConformance(t *testing.T) {
	sinktest.Run(t, func(t *testing.T) sinktest.Subject {
		var mu sync.Mutex
		seen, applied := map[string]bool{}, map[[2]string][][]byte{}
		address := serve(t, func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			tenant, _ := url.PathUnescape(r.Header.Get("Orderly-Tenant"))
			order, _ := url.QueryUnescape(r.Header.Get("Orderly-Order"))
			mu.Lock()
			defer mu.Unlock()
			if key, id := r.Header.Get("Idempotency-Key"), [2]string{tenant, order}; !seen[key] {
				seen[key], applied[id] = true, append(applied[id], body)
			}
		})
		return sinktest.Subject{Sink: build(t, sink.Config{URL: address}), Read: func(_ context.Context, tenant, order string) ([][]byte, error) {
			mu.Lock()
			defer mu.Unlock()
			return applied[[2]string{tenant, order}], nil
		}}
	})
}

func TestHTTPRequest(t *testing.T) {
	requests := make(chan http.Header, 1)
	address := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Header.Set("Request", fmt.Sprint(r.Method, " ", r.URL, " ", string(body)))
		requests <- r.Header
	})
	file := filepath.Join(t.TempDir(), "headers")
	c := sink.Config{URL: strings.Replace(address, "//", "//ann@", 1) + "/a%2Fb?c=d", Password: "pw", Headers: []string{"X-Shop: 1"}, HeaderFile: file}
	_, err := build(t, c).Open(t.Context(), orders)
	wantError(t, err, reasons.Misconfigured, "--http-header-file")
	must(t, os.WriteFile(file, []byte("X-Token: old\n"), 0o600))
	s := open(t, c, orders)
	must(t, os.WriteFile(file, []byte("X-Token: new\r\n\r\n"), 0o600))

	e := sinktest.Order("café", "o 1", "3")
	e[0].Payload = []byte("\x00\x00\x00\x00\x01{}")
	e[0].Headers = []sink.Header{{Key: "traceparent", Value: []byte("00-ab-cd-01")}, {Key: "tracestate", Value: []byte("a\nb")}, {Key: "Cookie", Value: []byte("c")}}
	check := func(s sink.Sink, want map[string]string) {
		must(t, s.Write(t.Context(), e))
		got := <-requests
		for name, value := range want {
			if got.Get(name) != value {
				t.Errorf("%s is %q, want %q", name, got.Get(name), value)
			}
		}
	}
	check(s, map[string]string{
		"Request": "POST /a%2Fb?c=d {}", "Content-Type": "application/json", "Idempotency-Key": e[0].Key,
		"Orderly-Tenant": "caf%C3%A9", "Orderly-Order": "o%201", "Orderly-Version": "3", "Orderly-Origin": "source/0/0",
		"Authorization": "Basic YW5uOnB3", "X-Shop": "1", "X-Token": "new", "Traceparent": "00-ab-cd-01", "Tracestate": "", "Cookie": "",
	})
	check(open(t, sink.Config{URL: address}, sink.Stream{}), map[string]string{
		"Request": "POST / \x00\x00\x00\x00\x01{}", "Content-Type": "application/octet-stream",
	})
}

func TestHTTPStatuses(t *testing.T) {
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Location", "/200")
		w.WriteHeader(status)
	})
	answer := func(status int) error { return post(t, sink.Config{URL: fmt.Sprint(address, "/", status)}) }
	for _, status := range []int{200, 202, 204} {
		must(t, answer(status))
	}
	for _, status := range []int{400, 413, 415, 422} {
		wantError(t, answer(status), reasons.Rejected, strconv.Itoa(status))
	}
	for _, status := range []int{301, 302, 303, 307, 308, 401, 403, 404, 405, 408, 409, 410, 429, 431, 500, 503} {
		wantError(t, answer(status), transient, strconv.Itoa(status))
	}
	long := sinktest.Order("acme", strings.Repeat("x", 9000), "1")
	wantError(t, open(t, sink.Config{URL: address + "/431"}, orders).Write(t.Context(), long), reasons.Rejected)
}

func TestHTTPRetryAfter(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"7": 7 * time.Second, "99999999999999999999": 5 * time.Minute, "-1": 0, "soon": 0,
		"Mon, 01 Jan 2001 00:00:00 GMT": 0, time.Now().Add(time.Hour).UTC().Format(http.TimeFormat): 5 * time.Minute,
	} {
		err := post(t, sink.Config{URL: serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", value)
			w.WriteHeader(http.StatusTooManyRequests)
		})})
		wantError(t, err, transient)
		if got := fault.Wait(err); got != want {
			t.Errorf("Retry-After %q waits %s, want %s", value, got, want)
		}
	}
}

func TestHTTPRetryAfterDroppedConnectionHasTheSameKey(t *testing.T) {
	keys := make(chan string, 2)
	var dropped atomic.Bool
	s := open(t, sink.Config{URL: serve(t, func(_ http.ResponseWriter, r *http.Request) {
		keys <- r.Header.Get("Idempotency-Key")
		if !dropped.Swap(true) {
			panic(http.ErrAbortHandler)
		}
	}) + "/hunter2?token=hunter3"}, orders)
	e := sinktest.Order("acme", "o-1", "1")
	err := s.Write(t.Context(), e)
	wantError(t, err, transient)
	wantNoSecret(t, err.Error())
	must(t, s.Write(t.Context(), e))
	if first, second := <-keys, <-keys; first != e[0].Key || second != first {
		t.Errorf("keys are %q and %q", first, second)
	}
}

func TestHTTPTimeout(t *testing.T) {
	address := serve(t, func(http.ResponseWriter, *http.Request) { <-t.Context().Done() })
	wantError(t, post(t, sink.Config{URL: address, Timeout: 50 * time.Millisecond}), transient, "--sink-timeout")
}

func TestHTTPQuotesAnEndlessAnswerSafely(t *testing.T) {
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusBadRequest)
		_, password, _ := r.BasicAuth()
		_, err := fmt.Fprintln(w, "no total\x1b[2J", r.URL, r.Header.Get("X-Token"), password)
		for err == nil {
			_, err = io.WriteString(w, strings.Repeat("x", 4096))
		}
	})
	err := post(t, sink.Config{URL: strings.Replace(address, "//", "//ann:hunter1@", 1) + "/hunter2?t=hunter%203", Headers: []string{"X-Token: Bearer hunter4"}})
	wantError(t, err, reasons.Rejected, `no total\x1b[2J`)
	wantNoSecret(t, err.Error())
	if len(err.Error()) > 400 {
		t.Errorf("the error has %d bytes", len(err.Error()))
	}
}

func TestHTTPServerThatEchoes(t *testing.T) {
	address := serveOnce(t, func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
	err := post(t, sink.Config{URL: "http://" + address + "/hunter2"})
	wantError(t, err, transient, "malformed")
	wantNoSecret(t, err.Error())
}

func TestAJobMayOutlastTheSinkTimeout(t *testing.T) {
	t.Parallel()
	address := serve(t, func(http.ResponseWriter, *http.Request) { time.Sleep(1500 * time.Millisecond) })
	s := open(t, sink.Config{URL: address, Timeout: time.Second}, sink.Stream{Jobs: true, JobTime: time.Minute})
	must(t, s.Write(t.Context(), []sink.Event{{Key: "k"}}))
}

func TestIdempotencyKeysAreQuotedOnlyWhenAsked(t *testing.T) {
	keys := make(chan string, 1)
	address := serve(t, func(_ http.ResponseWriter, r *http.Request) { keys <- r.Header.Get("Idempotency-Key") })
	for quoted, want := range map[bool]string{false: `a"b\%C3%A9`, true: `"a\"b\\%C3%A9"`} {
		must(t, open(t, sink.Config{URL: address}, sink.Stream{QuotedKeys: quoted}).Write(t.Context(), []sink.Event{{Key: `a"b\é`}}))
		if got := <-keys; got != want {
			t.Errorf("the key is %s, want %s", got, want)
		}
	}
}
