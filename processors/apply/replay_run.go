package apply

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kbin"
	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/spool"
	"github.com/orderly/orderly/internal/stages/replay"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
)

// Counters of replays in the stage's status.
const (
	countReplayed       = "replayed"
	countReplayRejected = "replay_rejected"
)

// replayRun is one session's work on one replay.
type replayRun struct {
	*replayer
	request *topology.Replay
	history *replay.History
	unsure  map[int32]int64
	// readers has a value for each history that is being read.
	readers chan struct{}
	// cancelled makes the tasks that are under way deliver nothing.
	cancelled atomic.Bool
}

// together replays partitions from one reading of the history.
func (run *replayRun) together(ctx context.Context, lanes []*replayLane) error {
	each := func(step func(context.Context, *replayLane) error) error {
		group, ctx := errgroup.WithContext(ctx)
		for _, l := range lanes {
			group.Go(func() error { return step(ctx, l) })
		}
		return group.Wait()
	}
	if err := each(run.begin); err != nil {
		return err
	}
	if err := run.feed(ctx, lanes); err != nil {
		return err
	}
	return each(func(ctx context.Context, l *replayLane) error {
		l.Finished = true
		if err := l.Flush(ctx, l.Encode()); err != nil {
			return err
		}
		l.Resume()
		return nil
	})
}

// begin pauses a partition, and returns when the history has all that it has delivered.
func (run *replayRun) begin(ctx context.Context, l *replayLane) error {
	if l.Replay == run.request.ID {
		return nil
	}
	// An applier that was stopped for the replay must not first deliver new events, which would then take effect twice.
	if end, unsure := run.unsure[l.Partition()]; unsure && run.request.Live {
		if err := wait.Every(replayPoll).Until(ctx, func() (bool, error) { return l.Committed() >= end, nil }); err != nil {
			return err
		}
	}
	l.Pause()
	l.Progress = replay.Progress{Replay: run.request.ID}
	return l.Flush(ctx, l.Encode())
}

// feed gives the partitions the selected events that they have not committed yet.
func (run *replayRun) feed(ctx context.Context, lanes []*replayLane) error {
	select {
	case run.readers <- struct{}{}:
		defer func() { <-run.readers }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	spans, err := run.history.Spans(ctx, run.request)
	if err != nil {
		return err
	}
	scan, err := run.history.Scan(run.request, run.parser)
	if err != nil {
		return err
	}
	partitions := slices.Sorted(maps.Keys(spans))
	if run.to.Topic == "" {
		partitions = []int32{lanes[0].Partition()}
	}
	out := replayOutput{run: run, lanes: map[int32]*replayLane{}, feeder: lanes[0].Feeder(run.handle, run.rejected)}
	for _, l := range lanes {
		out.lanes[l.Partition()] = l
	}
	for _, partition := range partitions {
		read := func(visit func(*replay.Selected) error) error {
			return scan.Partition(ctx, partition, spans[partition], visit)
		}
		if run.history.Kind.ByOrder() {
			err = out.byOrder(ctx, lanes[0].Dir(), read)
		} else {
			err = read(func(s *replay.Selected) error { return out.add(ctx, s.Partition, s.Place, []codecs.Record{s.Record}) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// replayOutput makes tasks of selected events.
type replayOutput struct {
	run    *replayRun
	lanes  map[int32]*replayLane
	feeder *pipeline.Feeder
	key    []byte
}

// wants reports whether a place is still to be delivered by this instance.
func (o *replayOutput) wants(partition int32, place replay.Place) bool {
	l := o.lanes[partition]
	return l != nil && place > l.Place
}

// add makes one task of some events of an order. Its record's value has them all, so the window counts their bytes.
func (o *replayOutput) add(ctx context.Context, partition int32, place replay.Place, events []codecs.Record) error {
	if !o.wants(partition, place) {
		return nil
	}
	l := o.lanes[partition]
	l.Place, l.Events = place, l.Events+int64(len(events))
	if o.run.history.Kind == replay.Compacted {
		events = events[len(events)-1:] // the others would only be replaced
	}
	var packed []byte
	for i := range events {
		r := &events[i]
		packed = formats.AppendContent(slices.Grow(packed, formats.Size(r.Key, r.Value, r.Headers)), r.Key, r.Value, r.Headers)
	}
	o.key = orderkey.Of(o.key[:0], &events[0])
	return l.Add(ctx, o.feeder, o.key, codecs.Record{Value: packed}, l.Encode())
}

// byOrder makes one task of each order's events. It sorts them by the order's first, on disk if they are many.
func (o *replayOutput) byOrder(ctx context.Context, dir string, read func(func(*replay.Selected) error) error) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("--state-dir: %w", err)
	}
	sorted := spool.Spool{In: dir}
	defer sorted.Close()
	err := read(func(s *replay.Selected) error {
		if !o.wants(s.Partition, s.First) {
			return nil
		}
		value := kbin.AppendVarint(kbin.AppendVarlong(nil, int64(s.First)), s.Partition)
		return sorted.Add(binary.BigEndian.AppendUint64(nil, uint64(s.First)), formats.AppendContent(value, s.Record.Key, s.Record.Value, s.Record.Headers))
	})
	if err != nil {
		return err
	}
	var events []codecs.Record
	var first replay.Place
	var partition int32
	err = sorted.Each(func(value []byte) error {
		in := kbin.Reader{Src: value}
		if next := replay.Place(in.Varlong()); next != first {
			if err := o.add(ctx, partition, first, events); err != nil {
				return err
			}
			events, first = events[:0], next
		}
		partition = in.Varint()
		events = append(events, unpack(in.Src)...)
		return nil
	})
	if err != nil {
		return err
	}
	return o.add(ctx, partition, first, events)
}

func unpack(packed []byte) (events []codecs.Record) {
	for in := (kbin.Reader{Src: packed}); len(in.Src) > 0; {
		var r codecs.Record
		r.Key, r.Value, r.Headers = formats.ReadContent(&in, nil)
		events = append(events, r)
	}
	return events
}

func (run *replayRun) handle(c *pipeline.Context) error {
	if run.cancelled.Load() {
		return nil
	}
	for _, r := range unpack(c.Record().Value) {
		var e codecs.Event
		e.Read(&r)
		run.to.send(c, &e, append(r.Headers, codecs.Header{Key: codecs.HeaderRedelivery, Value: []byte(run.request.ID)}))
		c.Count(countReplayed)
	}
	return nil
}

// rejected notes events that the destination will not take again. They were delivered once, so they park nothing.
func (run *replayRun) rejected(c *pipeline.Context, err error) {
	events := unpack(c.Record().Value)
	var e codecs.Event
	e.Read(&events[0])
	what := fmt.Sprintf("version %.80s", e.Version)
	if len(events) > 1 {
		what = fmt.Sprintf("%d events from %s on", len(events), what)
	}
	c.Count(countReplayRejected)
	note := topology.NotReplayed{Replay: run.request.ID, Events: int64(len(events))}
	c.NoteWith(fmt.Sprintf("replay %s: the destination rejected %s: %v", run.request.ID, what, err), note.Encode())
}
