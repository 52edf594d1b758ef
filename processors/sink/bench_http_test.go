package sink_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/orderly/orderly/processors/sink"
)

// The endpoint only reads each body, and shares the cores with the sink.
func BenchmarkHTTP(b *testing.B) {
	for _, size := range []int{0, 100} {
		b.Run(fmt.Sprint("batch=", size), func(b *testing.B) {
			server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
			defer server.Close()
			s := build(b, sink.Config{URL: server.URL, HTTPBatch: size})
			limits, err := s.Open(b.Context(), orders)
			must(b, err)
			b.ReportAllocs()
			measure(b, workload(b.N, limits.Workers, 10, 10_000), limits.Batch, func(_ int, batch []sink.Event) error {
				return s.Write(b.Context(), batch)
			})
		})
	}
}
