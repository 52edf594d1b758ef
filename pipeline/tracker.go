package pipeline

import (
	"context"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/internal/lifecycle"
)

// Tracker follows a destination that can lose what it has acknowledged, such as a database that is restored from
// a backup. It keeps a mark with each committed offset of its input.
type Tracker interface {
	// Resume runs before an instance reads its partitions, with what is committed for each. It may return lower
	// offsets to go on from.
	Resume(ctx context.Context, committed map[int32]Checkpoint) (rewound map[int32]int64, err error)
	// Mark returns the text to commit with a partition's offset.
	Mark(partition int32) string
	// Committed says that a partition's input is committed up to next. For each output, written returns the offset
	// after the last record in the partition of that number, or zero if there was none since Resume.
	Committed(partition int32, next int64, written func(topic string) int64)
	// Watch runs beside the handlers. If it returns, the instance commits what is finished and resumes again.
	Watch(ctx context.Context) error
}

// Checkpoint is a committed offset with its mark. The mark is empty if something else has set the offset.
type Checkpoint struct {
	Offset int64
	Mark   string
}

// resumeTracker lets the tracker check its destination, and lowers the offsets if it asks for that.
func (s *session) resumeTracker(ctx context.Context, offsets kafka.Offsets) error {
	st := s.stage
	if st.shape.main.Tracker == nil {
		return nil
	}
	st.enter(lifecycle.CheckingDestination, "")
	topic := st.shape.main.Topic
	marks, err := catalog.Marks(ctx, st.cluster, st.shape.group, topic)
	if err != nil {
		return err
	}
	committed := map[int32]Checkpoint{}
	for partition, offset := range offsets[topic] {
		committed[partition] = Checkpoint{offset, marks[partition]}
	}
	rewound, err := st.shape.main.Tracker.Resume(ctx, committed)
	if err != nil || len(rewound) == 0 {
		return err
	}
	for partition, offset := range rewound {
		offsets.Set(topic, partition, offset)
	}
	// Commit before any delivery, or a crash would leave the old offsets beside a destination that has moved on.
	return s.writer.Commit(ctx, kafka.Offsets{topic: rewound})
}

// track tells the tracker of a lane's commit.
func (s *session) track(partition int32, next []int64) {
	main, layout := s.stage.shape.main, &s.stage.shape.layout
	if main.Tracker != nil {
		main.Tracker.Committed(partition, next[layout.Input(main.Topic)], func(topic string) int64 {
			return s.writer.Next(layout.Output(topic), partition)
		})
	}
}
