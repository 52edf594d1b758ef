package pipeline

import (
	"context"
	"path/filepath"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// Feed runs records of the stage's own choosing in one partition, as a replay needs. They are handled, delivered and
// committed like those of the input, and each commit stores how far the feed has got. One goroutine adds to it.
type Feed struct {
	session *session
	lane    *lane.Lane
}

// Feeder is how a [Feed] runs its records.
type Feeder struct{ fed lane.Fed }

// Partition returns the feed's partition number.
func (f *Feed) Partition() int32 { return f.lane.Partition() }

// Dir names a directory of the instance's for temporary files. The caller creates and removes it.
func (f *Feed) Dir() string { return filepath.Join(f.session.stage.dir, "replay") }

// Pause holds back the partition's input, repairs and timers, until Resume.
func (f *Feed) Pause() { f.lane.Pause(true) }

// Resume ends a pause.
func (f *Feed) Resume() { f.lane.Pause(false) }

// Committed returns the partition's committed offset in the stream's topic.
func (f *Feed) Committed() int64 {
	shape := f.session.stage.shape
	return f.lane.Committed(shape.layout.Input(shape.main.Topic))
}

// Stored returns the progress that came with the last record, or nil. In a new session that is the last one that committed.
func (f *Feed) Stored() ([]byte, error) { return f.lane.Table().Get([]byte(formats.FeedKey)) }

// Feeder returns the means to run records with handle. They pass those that wait in their key's queues. A failure is
// retried until it is permanent, and rejected then runs in place of a quarantine.
func (f *Feed) Feeder(handle Handler, rejected func(c *Context, err error)) *Feeder {
	return &Feeder{lane.Fed{
		Visit:    lane.Visit{Handle: f.session.adapt(handle), Committed: func() {}},
		Rejected: func(t *lane.Task, err error) { rejected(f.session.contextOf(t), err) },
	}}
}

// Add runs a record under an ordering key. It keeps the bytes of r and progress, and waits while the window is full.
func (f *Feed) Add(ctx context.Context, by *Feeder, key []byte, r formats.Record, progress []byte) error {
	r.Position = formats.Position{Topic: catalog.RepairTopic(f.session.stage.shape.group), Partition: f.Partition()}
	return f.lane.Feed(ctx, &by.fed, key, &r, progress)
}

// Flush stores progress, and returns when that and all that the partition has admitted before it have committed.
func (f *Feed) Flush(ctx context.Context, progress []byte) error {
	committed := make(chan struct{})
	mark := &Feeder{lane.Fed{Visit: lane.Visit{Handle: func(*lane.Task) error { return nil }, Committed: func() { close(committed) }}}}
	if err := f.Add(ctx, mark, []byte(formats.FeedKey), formats.Record{}, progress); err != nil {
		return err
	}
	select {
	case <-committed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// feedJob pauses the lanes, and returns the job that runs the stream's Feed.
func (s *session) feedJob() func(context.Context) error {
	var feeds []*Feed
	for _, l := range s.lanes.Lanes() {
		l.Pause(true)
		feeds = append(feeds, &Feed{s, l})
	}
	return func(ctx context.Context) error { return s.stage.shape.main.Feed(ctx, feeds) }
}
