package work_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/schematest"
	"github.com/orderly/orderly/test/testenv"
)

func TestAnAvroJobWaitsForTheRegistryAndReachesItsSinkAsJSON(t *testing.T) {
	r, registry := newRig(t), schematest.Start(t)
	const job = `{"tenant_id":"t","order_id":"o-1","version":1,"type":"paid","cents":7}`
	calls := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		calls <- request.Header.Get("Idempotency-Key") + " " + string(body)
	}))
	defer server.Close()
	r.config.Sink, r.config.KeyFields, r.config.Registry = sink.Config{URL: server.URL}, []string{"order_id"}, registry.Flags()
	value := registry.Avro(schematest.AvroV1)(job)
	r.Produce(&kgo.Record{Topic: r.config.Source, Value: value}, &kgo.Record{Topic: r.config.Source, Value: value[:8]})
	registry.Down.Store(true)
	w, err := r.config.Open(t.Context())
	must(t, err)
	defer r.run(w.Run)()
	testenv.Eventually(t, "the registry is asked again", func() bool { return registry.Refused.Load() > 1 })
	registry.Down.Store(false)
	testenv.Eventually(t, "a call", func() bool { return len(calls) > 0 })
	if call := <-calls; !strings.Contains(call, ":o-1") || !strings.HasSuffix(call, " "+job) {
		t.Errorf("the endpoint got %q", call)
	}
	if entry := r.awaitQuarantine(1)[0]; entry.Reason != "undecodable" {
		t.Errorf("quarantined for %s", entry.Reason)
	}
}
