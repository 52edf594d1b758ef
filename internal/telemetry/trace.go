package telemetry

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/orderly/orderly/codecs"
)

// traceRecord starts a hop's span under the producer's. The record's header is never rewritten, so the hops are
// siblings. A record without one gets no span: nothing would tie its hops together.
func (t *Telemetry) traceRecord(ctx context.Context, group string, r *codecs.Record) (context.Context, func(error)) {
	parent := r.Header("traceparent")
	if parent == nil {
		return nil, nil
	}
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": string(parent), "tracestate": string(r.Header("tracestate"))})
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return nil, nil
	}
	ctx, span := t.Tracer.Start(ctx, "process "+r.Topic, trace.WithSpanKind(trace.SpanKindConsumer))
	if !span.IsRecording() {
		return nil, nil
	}
	span.SetAttributes(
		attribute.String("messaging.system", "kafka"),
		attribute.String("messaging.operation.name", "process"),
		attribute.String("messaging.operation.type", "process"),
		attribute.String("messaging.consumer.group.name", group),
		attribute.String("messaging.destination.name", r.Topic),
		attribute.String("messaging.destination.partition.id", strconv.Itoa(int(r.Partition))),
		attribute.Int64("messaging.kafka.offset", r.Offset),
		attribute.String("messaging.kafka.message.key", exportable(string(r.Key))),
	)
	return ctx, func(err error) {
		if err != nil {
			span.SetStatus(codes.Error, exportable(err.Error()))
		}
		span.End()
	}
}

// exportable bounds text and makes it UTF-8, without which protobuf refuses the whole batch of spans.
func exportable(text string) string {
	return strings.ToValidUTF8(fmt.Sprintf("%.256s", text), "\uFFFD")
}
