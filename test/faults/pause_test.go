package faults

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/orderly/orderly/cmd/orderly/load"
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/test/testenv"
)

// BenchmarkPause reports the longest time from source to output around a join, a leave, and a kill with
// an immediate restart, of either stage. The target is under 2 s for each.
func BenchmarkPause(b *testing.B) {
	const rate, settle = 2000, 3 * time.Second
	s := newScene(b, testenv.Kafka(b), "", int64(b.N)*rate*60, 2)
	s.spec.Rate, s.spec.Disorder = rate, 0
	s.instances[0].start(s.Conn.Brokers)
	s.instances[1].start(s.Conn.Brokers).await(running)
	sent := s.produce()

	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	spans := map[int32]kafka.Span{}
	for p := range int32(24) {
		spans[p] = kafka.Span{To: kafka.Forever}
	}
	var longest atomic.Int64
	go func() {
		_ = s.kafka.Read(ctx, s.Output, spans, func(r *codecs.Record) error { // it ends with ctx
			longest.Store(max(longest.Load(), int64(time.Since(load.SentAt(r.Value)))))
			return nil
		})
	}()
	lasts(b, 2*settle)
	worst := map[string]time.Duration{}
	measure := func(name string, change func()) {
		longest.Store(0)
		change()
		lasts(b, settle)
		worst[name] = max(worst[name], time.Duration(longest.Load()))
	}
	for range 2 * b.N {
		for stage := range 2 {
			staying, visiting := s.instances[stage], s.instances[2+stage]
			measure("join", func() { visiting.start(s.Conn.Brokers).await(running) })
			measure("leave", visiting.stop)
			measure("kill", func() {
				staying.kill()
				staying.start(s.Conn.Brokers).await(running)
			})
		}
	}
	for name, pause := range worst {
		b.ReportMetric(pause.Seconds(), name+"-s")
	}
	sent()
	s.verify()
}
