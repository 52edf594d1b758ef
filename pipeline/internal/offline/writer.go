package offline

import (
	"context"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// Allowance is how many bytes one commit takes.
const Allowance = 1 << 30

// writer is a committer.Writer whose commits never fail, so it shows each record as it is written.
type writer struct {
	sent func(output int, r formats.Record)
}

func (w *writer) Write(_ context.Context, outboxes []*kafka.Outbox) error {
	for _, outbox := range outboxes {
		outbox.Drain(func(output int, _ int32, r formats.Record) {
			if output != lane.TableOutput {
				w.sent(output, r)
			}
		})
	}
	return nil
}

func (*writer) Commit(context.Context, kafka.Offsets) error { return nil }
func (*writer) Open() bool                                  { return false }
func (*writer) Next(int, int32) int64                       { return 0 }

// flow is a committer.Flow with no throttle.
type flow struct{}

func (flow) Allowance() int64        { return Allowance }
func (flow) Throttle() time.Duration { return 0 }
func (flow) Ample() bool             { return true }
