package sink_test

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/sink/sinktest"
)

func TestRetryAfterPausesTheWholeEndpoint(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		var requests atomic.Int32
		s := open(t, sink.Config{URL: serve(t, func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.Header().Set("Retry-After", "120")
			w.WriteHeader(status)
		})}, orders)
		for _, order := range []string{"a", "b", "c"} {
			err := s.Write(t.Context(), sinktest.Order("acme", order, "1"))
			wantError(t, err, transient, http.StatusText(status))
			if fault.Wait(err) < time.Minute {
				t.Errorf("order %s waits %s", order, fault.Wait(err))
			}
		}
		if requests.Load() != 1 {
			t.Errorf("the endpoint got %d requests", requests.Load())
		}
	}
}

func TestABusyEndpointIsSlowedAndThenServedAgain(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	s := open(t, sink.Config{URL: serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) <= 8 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})}, orders)
	began := time.Now()
	for range 8 {
		wantError(t, s.Write(t.Context(), sinktest.Order("acme", "o", "1")), transient, "503")
	}
	// The gaps double from 4 ms, up to 100 ms.
	if took := time.Since(began); took < 200*time.Millisecond {
		t.Errorf("8 refused requests took only %s", took)
	}
	for range 20 {
		must(t, s.Write(t.Context(), sinktest.Order("acme", "o", "1")))
	}
}

func TestHTTPRateHoldsAcrossWorkers(t *testing.T) {
	t.Parallel()
	s := open(t, sink.Config{URL: serve(t, func(http.ResponseWriter, *http.Request) {}), Rate: 50}, orders)
	began := time.Now()
	var workers sync.WaitGroup
	for range 21 {
		workers.Go(func() {
			if err := s.Write(t.Context(), sinktest.Order("acme", "o", "1")); err != nil {
				t.Error(err)
			}
		})
	}
	workers.Wait()
	if took := time.Since(began); took < 400*time.Millisecond {
		t.Errorf("21 requests at 50 a second took %s", took)
	}
}

func TestEventsThatAlwaysGet503DoNotSlowTheOthers(t *testing.T) {
	t.Parallel()
	s := open(t, sink.Config{URL: serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Orderly-Order") == "bad" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})}, orders)
	bad := sinktest.Order("acme", "bad", "1")
	wantError(t, s.Write(t.Context(), bad), transient, "503")
	must(t, s.Write(t.Context(), sinktest.Order("acme", "good", "1")))
	// If each slowed the endpoint, these would take 30 s or more.
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	for range 300 {
		wantError(t, s.Write(ctx, bad), transient, "503")
	}
}
