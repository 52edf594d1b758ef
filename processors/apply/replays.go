package apply

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/stages/replay"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
)

// replayPoll is how often the settings, as last read, are looked at for a replay.
const replayPoll = 100 * time.Millisecond

// replayReaders is how many partitions' journals an instance reads at once.
const replayReaders = 4

// replayer carries out `orderly replay`.
//
// A partition's input is paused from before its history is read until its last replayed event has committed, across
// restarts too. So no live event comes between an order's replayed ones, and the history does not grow meanwhile.
type replayer struct {
	records *topology.Catalog
	id      string
	parser  *codecs.Parser
	log     *slog.Logger
	to      *target
}

// replayLane is one partition's part in a replay.
type replayLane struct {
	*pipeline.Feed
	replay.Progress
}

func (c Config) newReplayer(records *topology.Catalog, source *ingest.Source) *replayer {
	return &replayer{records: records, id: c.id(), parser: source.Parser, log: c.logger()}
}

// keepsJournal reports whether an applier to a sink lists its deliveries. A database needs that for its catch-up.
// Any other sink needs it only for replays, and ran without the topic in the first release, so it still can.
func (c Config) keepsJournal(ctx context.Context, cluster *kafka.Cluster) (bool, error) {
	if c.InPlace.NoTopics || c.toDatabase() {
		return !c.InPlace.NoTopics, nil
	}
	topic := topology.JournalTopic(topology.ApplyGroup(c.Stage.Pipeline(), c.id()))
	found, err := cluster.Find(ctx, topic)
	if kafka.Denied(err) || err == nil && len(found) == 0 && c.Stage.NoCreate {
		c.logger().Warn("what this applier delivers cannot be replayed until it has a topic, with the ACLs that `orderly plan` lists", "topic", topic)
		return false, nil
	}
	return true, err
}

// unlistedUntil returns until when the applier delivered to its sink without a journal, or zero if it never did.
func (past history) unlistedUntil() time.Time {
	switch {
	case !past.delivered:
		return time.Time{}
	case !past.recorded.Journal:
		return time.Now()
	default:
		return past.recorded.Unlisted
	}
}

// run is the stream's Feed.
func (r *replayer) run(ctx context.Context, feeds []*pipeline.Feed) error {
	if err := errors.Join(os.RemoveAll(feeds[0].Dir()), r.records.Settings.Refresh(ctx)); err != nil {
		return err
	}
	request, err := r.records.Replay(r.id)
	if err != nil {
		return err
	}
	lanes := make([]*replayLane, len(feeds))
	for i, feed := range feeds {
		lanes[i] = &replayLane{Feed: feed}
		row, err := feed.Stored()
		if err == nil {
			lanes[i].Progress, err = replay.DecodeProgress(row)
		}
		if err != nil {
			return err
		}
		if !lanes[i].staysPaused(request) {
			feed.Resume()
		}
	}
	unsure, err := r.unsureUntil(ctx)
	for served := ""; err == nil; {
		if request.Running() && request.ID != served {
			served = request.ID
			if err := r.serve(ctx, request, lanes, unsure); err != nil {
				return fmt.Errorf("replay %s: %w", request.ID, err)
			}
		}
		if err = wait.Sleep(ctx, replayPoll); err == nil {
			request, err = r.records.Replay(r.id)
		}
	}
	return err
}

// staysPaused reports whether a session must not begin with the partition's input.
func (l *replayLane) staysPaused(request *topology.Replay) bool {
	if !request.Running() {
		return false
	} else if l.Replay == request.ID {
		return !l.Finished
	}
	return !request.Live
}

// unsureUntil returns the offsets below which an earlier session may have delivered events that it did not commit.
// The journal lacks those, and their keys would absorb them after a replay, which would leave an older state last.
func (r *replayer) unsureUntil(ctx context.Context) (map[int32]int64, error) {
	if r.to.Topic != "" {
		return nil, nil
	}
	ends, err := r.records.Cluster.StableEnds(ctx, r.to.tracker.input)
	return ends[r.to.tracker.input], err
}

// serve does the instance's part of a replay, unless that is cancelled meanwhile.
func (r *replayer) serve(ctx context.Context, request *topology.Replay, lanes []*replayLane, unsure map[int32]int64) error {
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	run := &replayRun{replayer: r, request: request, unsure: unsure, readers: make(chan struct{}, replayReaders)}
	go func() {
		for range wait.Every(replayPoll).Attempts(running) {
			if now, err := r.records.Replay(r.id); err == nil && (now == nil || now.ID != request.ID || now.Cancelled) {
				run.cancelled.Store(true)
				cancel()
			}
		}
	}()
	err := run.all(running, slices.DeleteFunc(slices.Clone(lanes), func(l *replayLane) bool { return l.Replay == request.ID && l.Finished }))
	if run.cancelled.Load() {
		r.log.Warn("a replay was cancelled", "replay", request.ID)
		for _, l := range lanes {
			l.Resume()
		}
		return nil
	} else if err != nil {
		return err
	}
	done := map[int32]int64{}
	for _, l := range lanes {
		done[l.Partition()] = l.Events
	}
	_, err = r.records.ChangeReplay(ctx, r.id, func(now *topology.Replay) (*topology.Replay, error) {
		if now != nil && now.ID == request.ID {
			maps.Copy(done, now.Done)
			now.Done = done
		}
		return now, nil
	})
	return err
}

// all replays the partitions that have not finished.
func (run *replayRun) all(ctx context.Context, lanes []*replayLane) error {
	if len(lanes) == 0 {
		return nil
	}
	applier, err := run.records.Applier(run.id)
	if err != nil {
		return err
	} else if applier == nil {
		return errors.New("the applier has been reset")
	}
	if run.history, err = replay.Open(ctx, run.records, applier); err != nil {
		return err
	}
	run.log.Info("replaying", "replay", run.request.ID, "partitions", len(lanes))
	defer os.RemoveAll(lanes[0].Dir())
	if run.to.Topic != "" {
		return run.together(ctx, lanes) // any partition of the output can have events of any of these
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, l := range lanes {
		group.Go(func() error { return run.together(ctx, []*replayLane{l}) })
	}
	return group.Wait()
}
