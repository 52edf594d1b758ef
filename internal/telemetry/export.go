package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// SettingError reports a flag or variable that cannot be used.
type SettingError struct{ error }

func invalid(format string, args ...any) error { return SettingError{fmt.Errorf(format, args...)} }

// protocol is how a signal travels over OTLP. It is empty for a signal that is not sent.
type protocol string

const overHTTP, overGRPC protocol = "http/protobuf", "grpc"

type exports struct{ traces, metrics protocol }

// readExports chooses the exporters, which read the other OTEL_* variables themselves.
func readExports(env func(string) string, listening bool) (e exports, err error) {
	if strings.EqualFold(env("OTEL_SDK_DISABLED"), "true") {
		return e, nil
	}
	var errs [2]error
	e.traces, errs[0] = readProtocol(env, "TRACES", false)
	e.metrics, errs[1] = readProtocol(env, "METRICS", listening)
	return e, cmp.Or(errs[:]...)
}

func readProtocol(env func(string) string, signal string, scraped bool) (protocol, error) {
	setting := func(suffix string) (name, value string) {
		name = "OTEL_EXPORTER_OTLP_" + signal + "_" + suffix
		if env(name) == "" {
			name = "OTEL_EXPORTER_OTLP_" + suffix
		}
		return name, strings.TrimSpace(env(name))
	}
	endpointName, endpoint := setting("ENDPOINT")
	exportersName := "OTEL_" + signal + "_EXPORTER"
	exporters := strings.FieldsFunc(strings.ToLower(env(exportersName)), func(r rune) bool { return r == ',' || r == ' ' })
	// The specification's default is to send to localhost; here nothing is sent unasked.
	send := len(exporters) == 0 && endpoint != ""
	for _, exporter := range exporters {
		send = send || exporter == "otlp"
		if exporter != "otlp" && exporter != "none" && (exporter != "prometheus" || !scraped) {
			return "", invalid("%s has %q, and must be otlp or none; for Prometheus metrics give --listen", exportersName, exporter)
		}
	}
	if !send {
		return "", nil
	}
	// An exporter falls back to localhost when it cannot read its endpoint. The value may hold a password.
	if u, err := url.Parse(endpoint); endpoint != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return "", invalid("%s must be an http:// or https:// URL, for grpc too", endpointName)
	}
	name, value := setting("PROTOCOL")
	chosen := cmp.Or(protocol(value), overHTTP)
	if chosen != overHTTP && chosen != overGRPC {
		return "", invalid("%s is %q, and must be %s or %s", name, value, overHTTP, overGRPC)
	}
	return chosen, nil
}

func (p protocol) spanExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	if p == overGRPC {
		return otlptracegrpc.New(ctx)
	}
	return otlptracehttp.New(ctx)
}

func (p protocol) metricExporter(ctx context.Context) (sdkmetric.Exporter, error) {
	if p == overGRPC {
		return otlpmetricgrpc.New(ctx)
	}
	return otlpmetrichttp.New(ctx)
}

// logSDKTo takes over the SDK's complaints, for which it has only process-wide settings.
func logSDKTo(log *slog.Logger) {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		if !errors.Is(err, context.Canceled) {
			log.Warn("telemetry was not exported", "error", err)
		}
	}))
	otel.SetLogger(logr.FromSlogHandler(messageOnly{log.Handler()}))
}

// messageOnly drops attributes: the SDK quotes an OTEL_EXPORTER_OTLP_HEADERS that it cannot parse.
type messageOnly struct{ slog.Handler }

func (h messageOnly) Handle(ctx context.Context, r slog.Record) error {
	return h.Handler.Handle(ctx, slog.NewRecord(r.Time, r.Level, "OpenTelemetry: "+r.Message, r.PC))
}
