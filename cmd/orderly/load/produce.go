package load

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Produce sends the workload to topic and waits for the broker. It returns how
// many records were acknowledged, duplicates included. Without a Rate the values
// are those of All; with one they carry real times, which SentAt reads.
func (s Spec) Produce(ctx context.Context, client *kgo.Client, topic string) (sent int64, err error) {
	if err := s.Validate(); err != nil {
		return 0, err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var acknowledged atomic.Int64
	promise := func(_ *kgo.Record, err error) {
		if err != nil {
			fail(fmt.Errorf("produce to %s: %w", topic, err))
			return
		}
		acknowledged.Add(1)
	}

	events := s.All()
	if s.Rate > 0 {
		events = s.events(time.Now(), s.Rate)
	}
	var now time.Time
	for e := range events {
		if s.Rate > 0 {
			now = waitUntil(SentAt(e.Value), now)
		}
		if ctx.Err() != nil {
			break
		}
		key := e.Tenant
		if s.KeyByOrder {
			key = e.Order
		}
		client.Produce(ctx, &kgo.Record{Topic: topic, Key: []byte(key), Value: e.Value}, promise)
	}
	if err := client.Flush(ctx); err != nil {
		fail(err)
	}
	return acknowledged.Load(), context.Cause(ctx)
}

// waitUntil sleeps until due, given the last time read, and returns the new one.
// Sleeping for under a millisecond would cost more CPU than the events do.
func waitUntil(due, now time.Time) time.Time {
	if !due.After(now) {
		return now
	}
	if wait := time.Until(due); wait > 0 {
		time.Sleep(max(wait, time.Millisecond))
	}
	return time.Now()
}

// WriteLines writes the records of All as JSON Lines and returns their number.
func (s Spec) WriteLines(w io.Writer) (written int64, err error) {
	if err := s.Validate(); err != nil {
		return 0, err
	}
	out := bufio.NewWriterSize(w, 64<<10)
	for e := range s.All() {
		if _, err := out.Write(e.Value); err != nil {
			return written, err
		}
		if err := out.WriteByte('\n'); err != nil {
			return written, err
		}
		written++
	}
	return written, out.Flush()
}
