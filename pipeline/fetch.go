package pipeline

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/parallel"
	"github.com/orderly/orderly/pipeline/fault"
)

// stallAfter is how long full inboxes may hold up the other lanes' fetching.
const stallAfter = 50 * time.Millisecond

// fetch feeds the lanes' inboxes until ctx ends.
func (s *session) fetch(ctx context.Context) error {
	parallel.Name(ctx, "fetcher")
	var batches []*kafka.Batch
	for {
		s.awaitInboxes(ctx)
		var err error
		batches, err = s.reader.PollBatches(ctx, batches[:0])
		if errors.Is(err, kafka.ErrGone) {
			// CheckRange names the offsets that the reader has missed.
			return cmp.Or(s.stage.topics.CheckRange(ctx, s.reader.Next()), fault.Fatal(err))
		} else if err != nil {
			return err
		}
		for _, b := range batches {
			s.lanes.Lane(b.Partition).ReceiveBatch(s.stage.shape.layout.Input(b.Topic), b)
		}
		clear(batches)
	}
}

// selectFrom runs an input's Select on a batch.
func (s *session) selectFrom(b *kafka.Batch) {
	shape := s.stage.shape
	if i := shape.layout.Input(b.Topic); i < len(shape.inputs) && shape.inputs[i].Select != nil {
		b.Select(shape.inputs[i].Select)
	}
}

// awaitInboxes waits for the lanes to take what they have. Those that do not are paused, which costs
// a refetch, so it is not done for a lane that is merely busy.
func (s *session) awaitInboxes(ctx context.Context) {
	if !s.lanes.InboxesFull() {
		return
	}
	patience, cancel := context.WithTimeout(ctx, stallAfter)
	defer cancel()
	for s.lanes.InboxesFull() {
		select {
		case <-s.lanes.Consumed():
		case <-patience.Done():
			s.lanes.PauseFull()
			return
		}
	}
}

// setPaused applies to the graph's own inputs. Repairs are few, and are never paused.
func (s *session) setPaused(partition int32, paused bool) {
	partitions := map[string][]int32{}
	for _, topic := range s.stage.shape.layout.Declared() {
		partitions[topic] = []int32{partition}
	}
	if paused {
		s.reader.Pause(partitions)
	} else {
		s.reader.Resume(partitions)
	}
}
