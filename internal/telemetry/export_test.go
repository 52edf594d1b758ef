package telemetry_test

import (
	"context"
	"encoding/hex"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	collectmetrics "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	collecttrace "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/telemetry"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

const (
	sampled   = "00-0123456789abcdef0123456789abcdef-00000000000000aa-01"
	unsampled = "00-fedcba9876543210fedcba9876543210-00000000000000bb-00"
)

var discard = slog.New(slog.DiscardHandler)

// lines collects text from several goroutines.
type lines struct {
	mu  sync.Mutex
	all []string
}

func (l *lines) add(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, line)
}

func (l *lines) sorted() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(slices.Values(l.all))
}

type traceService struct {
	collecttrace.UnimplementedTraceServiceServer
	lines
}

func (s *traceService) Export(_ context.Context, r *collecttrace.ExportTraceServiceRequest) (*collecttrace.ExportTraceServiceResponse, error) {
	for _, resource := range r.ResourceSpans {
		for _, span := range resource.ScopeSpans[0].Spans {
			s.add(span.Name + " under 00-" + hex.EncodeToString(span.TraceId) + "-" + hex.EncodeToString(span.ParentSpanId) + "-01")
		}
	}
	return new(collecttrace.ExportTraceServiceResponse), nil
}

type metricService struct {
	collectmetrics.UnimplementedMetricsServiceServer
	lines
}

func (s *metricService) Export(_ context.Context, r *collectmetrics.ExportMetricsServiceRequest) (*collectmetrics.ExportMetricsServiceResponse, error) {
	for _, m := range r.ResourceMetrics[0].ScopeMetrics[0].Metrics {
		s.add(m.Name)
	}
	return new(collectmetrics.ExportMetricsServiceResponse), nil
}

// receive starts an OTLP receiver for one protocol, and points the OTEL_* variables at it.
func receive(t *testing.T, protocol string) (spans, metrics *lines) {
	traces, meters, mux := new(traceService), new(metricService), http.NewServeMux()
	if protocol == "grpc" {
		server := grpc.NewServer()
		collecttrace.RegisterTraceServiceServer(server, traces)
		collectmetrics.RegisterMetricsServiceServer(server, meters)
		mux.Handle("/", server)
	} else {
		decode := func(r *http.Request, into proto.Message) {
			body, err := io.ReadAll(r.Body)
			if err := errors.Join(err, proto.Unmarshal(body, into)); err != nil {
				t.Error(err)
			}
		}
		mux.HandleFunc("/v1/traces", func(_ http.ResponseWriter, r *http.Request) {
			request := new(collecttrace.ExportTraceServiceRequest)
			decode(r, request)
			_, _ = traces.Export(r.Context(), request)
		})
		mux.HandleFunc("/v1/metrics", func(_ http.ResponseWriter, r *http.Request) {
			request := new(collectmetrics.ExportMetricsServiceRequest)
			decode(r, request)
			_, _ = meters.Export(r.Context(), request)
		})
	}
	server := httptest.NewUnstartedServer(mux)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	return &traces.lines, &meters.lines
}

func TestATraceGoesFromTheProducerToTheSink(t *testing.T) {
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			spans, metrics := receive(t, protocol)
			var delivered lines
			server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { delivered.add(r.Header.Get("traceparent")) }))
			t.Cleanup(server.Close)
			p := stagetest.New(t, 2)
			for order, parent := range map[string]string{"1": sampled, "2": unsampled, "3": "broken"} {
				r := p.Event("acme", order, 1)
				r.Key, r.Headers = []byte("not UTF-8 \xff"), []kgo.RecordHeader{{Key: "traceparent", Value: []byte(parent)}}
				p.Produce(r)
			}
			p.Produce(p.Event("acme", "4", 1))
			rekey, applier := p.Rekey(), apply.Config{Stage: p.Config, Sink: sink.Config{URL: server.URL}}
			first := serve(t, telemetry.Config{}, &rekey.Stage, func(ctx context.Context) (*pipeline.Group, error) { return rekey.Open(ctx) })
			last := serve(t, telemetry.Config{}, &applier.Stage, func(ctx context.Context) (*pipeline.Group, error) { return applier.Open(ctx) })
			testenv.Eventually(t, "four deliveries", func() bool { return len(delivered.sorted()) >= 4 })
			first.stop()
			last.stop()

			if got := delivered.sorted(); !slices.Equal(got, []string{"", sampled, unsampled, "broken"}) {
				t.Errorf("the sink got %q", got)
			}
			var want []string
			for _, topic := range []string{"-source", ".by-order", ".sequenced"} {
				want = append(want, "process "+p.Config.Name+topic+" under "+sampled)
			}
			if got := slices.Compact(spans.sorted()); !slices.Equal(got, want) {
				t.Errorf("spans %q, want %q", got, want)
			}
			if got := metrics.sorted(); !slices.Contains(got, "orderly.latency") || !slices.Contains(got, "orderly.commits") {
				t.Errorf("metrics %q", got)
			}
		})
	}
}

func TestNothingIsOnUnlessAskedFor(t *testing.T) {
	check := func(t *testing.T) {
		off, err := telemetry.Config{}.Start(t.Context(), "test", discard)
		if err != nil {
			t.Fatal(err)
		}
		defer off.Close()
		if off.Observer.Trace != nil || off.Observer.Latency != nil || off.Addr != "" {
			t.Errorf("%+v", off)
		}
	}
	check(t)
	receive(t, "grpc")
	t.Run("disabled", func(t *testing.T) {
		t.Setenv("OTEL_SDK_DISABLED", "true")
		check(t)
	})
	t.Setenv("OTEL_TRACES_EXPORTER", "none")
	t.Setenv("OTEL_METRICS_EXPORTER", "none")
	check(t)
}

func TestBadSettingsAreRefused(t *testing.T) {
	receive(t, "http/protobuf")
	for name, value := range map[string]string{
		"OTEL_TRACES_EXPORTER": "zipkin", "OTEL_METRICS_EXPORTER": "prometheus", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "ann:secret@127.0.0.1",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, value)
			_, err := telemetry.Config{}.Start(t.Context(), "test", discard)
			stagetest.Refused(t, err, name)
			if strings.Contains(err.Error(), "secret") {
				t.Error(err)
			}
		})
	}
	for flag, config := range map[string]telemetry.Config{"--listen is": {Listen: "nine"}, "--listen-token-file": {Listen: "0", ListenTokenFile: t.TempDir()}} {
		_, err := config.Start(t.Context(), "test", discard)
		stagetest.Refused(t, err, flag)
	}
}

func TestABrokenHeaderSettingIsNotLogged(t *testing.T) {
	spans, _ := receive(t, "http/protobuf")
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Bearer secret")
	log := &process{t: t}
	on, err := telemetry.Config{}.Start(t.Context(), "test", slog.New(slog.NewTextHandler(log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	_, end := on.Observer.Trace(t.Context(), "g", &codecs.Record{Headers: []codecs.Header{{Key: "traceparent", Value: []byte(sampled)}}})
	end(errors.New("not UTF-8 \xff"))
	on.Close()
	if text := log.logged(`(?s).*OpenTelemetry.*`)[0]; strings.Contains(text, "secret") || len(spans.sorted()) != 1 {
		t.Errorf("spans %q, log %s", spans.sorted(), text)
	}
}
