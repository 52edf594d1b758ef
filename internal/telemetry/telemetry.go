// Package telemetry shows a process from outside: metrics, traces, health, and a log of what is stuck.
// It opens no port and no connection unless it is told to.
package telemetry

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/orderly/orderly/pipeline"
)

const (
	scope = "github.com/orderly/orderly"
	// flushTimeout keeps a collector that is down from delaying a stop.
	flushTimeout = 3 * time.Second
)

// Config is the flags of telemetry. The standard OTEL_* variables set up the export.
type Config struct {
	Listen          string        `group:"Process" placeholder:"ADDR" help:"Serve /metrics, /livez, /readyz and /status here. A bare port means loopback."`
	ListenTokenFile string        `group:"Process" placeholder:"FILE" help:"File with the bearer token that reveals order ids and errors on --listen; or set ORDERLY_LISTEN_TOKEN."`
	StuckAfter      time.Duration `group:"Process" default:"30s" help:"Log what holds a partition's commit once it has done so for this long."`
}

// Telemetry is one process's instruments.
type Telemetry struct {
	// Log is the logger to use. Until something is watched, its last warning explains why the process is not ready.
	Log *slog.Logger
	// Meter and Tracer do nothing when their signal is off.
	Meter  metric.Meter
	Tracer trace.Tracer
	// Observer has the hooks for [pipeline.Config]. Each is nil when its signal is off.
	Observer pipeline.Observer
	// Addr is the address that is served, if any.
	Addr string

	stuckAfter time.Duration
	warning    atomic.Pointer[string]
	checked    atomic.Pointer[time.Time]
	closers    []func(context.Context) error

	mu      sync.Mutex
	sources []func() pipeline.Status
}

// Start sets telemetry up, and serves at once. service is the default of OTEL_SERVICE_NAME.
func (c Config) Start(ctx context.Context, service string, log *slog.Logger) (_ *Telemetry, err error) {
	if c.StuckAfter != 0 && c.StuckAfter < 10*time.Millisecond {
		return nil, invalid("--stuck-after is %v, and must be at least 10ms", c.StuckAfter)
	}
	t := &Telemetry{Meter: metricnoop.Meter{}, Tracer: tracenoop.Tracer{}, stuckAfter: cmp.Or(c.StuckAfter, 30*time.Second)}
	t.Log = slog.New(lastWarning{log.Handler(), &t.warning})
	defer func() {
		if err != nil {
			t.Close()
		}
	}()
	exports, err := readExports(os.Getenv, c.Listen != "")
	if err != nil {
		return nil, err
	}
	if exports.traces != "" || exports.metrics != "" {
		logSDKTo(log)
	}
	self, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", service), attribute.String("service.instance.id", uuid.NewString())),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, invalid("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	if exports.traces != "" {
		exporter, err := exports.traces.spanExporter(ctx)
		if err != nil {
			return nil, err
		}
		provider := sdktrace.NewTracerProvider(sdktrace.WithResource(self), sdktrace.WithBatcher(exporter))
		t.closers = append(t.closers, provider.Shutdown)
		t.Tracer, t.Observer.Trace = provider.Tracer(scope), t.traceRecord
	}
	var readers []sdkmetric.Option
	if exports.metrics != "" {
		exporter, err := exports.metrics.metricExporter(ctx)
		if err != nil {
			return nil, err
		}
		readers = append(readers, sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)))
	}
	t.checked.Store(new(time.Now()))
	var server *server
	if c.Listen != "" {
		if server, err = c.newServer(t); err != nil {
			return nil, err
		}
		readers = append(readers, sdkmetric.WithReader(server.reader))
	}
	if len(readers) > 0 {
		provider := sdkmetric.NewMeterProvider(append(readers, sdkmetric.WithResource(self))...)
		t.closers = append(t.closers, provider.Shutdown)
		t.Meter = provider.Meter(scope)
		if err := errors.Join(t.measureLatency(), t.measureStatus()); err != nil {
			return nil, err
		}
	}
	if server != nil {
		if err := server.start(); err != nil {
			return nil, err
		}
	}
	t.startChecks()
	return t, nil
}

// Watch adds sources of health and metrics, such as [pipeline.Stage.Status]. A worker that is no stage fills in
// Group, State and Counts. It is ready when State is [Running]; what follows a colon in State is kept private.
func (t *Telemetry) Watch(sources ...func() pipeline.Status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sources = append(t.sources, sources...)
}

func (t *Telemetry) statuses() []pipeline.Status {
	t.mu.Lock()
	sources := t.sources
	t.mu.Unlock()
	statuses := make([]pipeline.Status, len(sources))
	for i, source := range sources {
		statuses[i] = source()
	}
	return statuses
}

// Close stops serving, and sends what is not yet exported.
func (t *Telemetry) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	for _, closer := range slices.Backward(t.closers) {
		if err := closer(ctx); err != nil {
			t.Log.Warn("the last telemetry was not exported", "error", err)
		}
	}
	t.closers = nil
}
