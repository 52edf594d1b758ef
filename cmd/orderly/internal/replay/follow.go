package replay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/replay"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
)

// The outcomes of a replay.
const (
	outcomeNotStarted = "not_started"
	outcomeRunning    = "running"
	outcomeDone       = "done"
	outcomeCancelled  = "cancelled"
)

// Result is the command's answer.
type Result struct {
	// Replay is the id, and empty if none was started.
	Replay  string `json:"replay"`
	Outcome string `json:"outcome"`
	// Plan is nil for --status and --cancel.
	Plan *Plan `json:"plan,omitempty"`
	// Planned events were counted at the start. Once it is done, Delivered have taken effect and Rejected have not.
	Planned   int64 `json:"planned"`
	Delivered int64 `json:"delivered"`
	Rejected  int64 `json:"rejected"`
	// Rejection is the first one's message.
	Rejection string `json:"rejection,omitempty"`
}

// holdupEvery is how often to ask what keeps a replay from going on.
const holdupEvery = 3 * time.Second

// follow waits for a replay's end, and reports it.
func (c *Command) follow(ctx context.Context, streams *cli.IO, t *target, result *Result) error {
	f := follower{target: t, id: result.Replay, table: kafka.Tail{Topic: catalog.TableTopic(t.group)}, events: map[int32]int64{}}
	asked, holdup := time.Now(), ""
	err := wait.Every(200*time.Millisecond).Until(ctx, func() (bool, error) {
		err := f.look(ctx)
		if errors.Is(err, errReplaced) || err != nil && (c.Detach || f.request == nil) {
			return false, err
		} else if err == nil && (c.Detach || !f.request.Running()) {
			return true, nil
		}
		if time.Since(asked) >= holdupEvery {
			asked, holdup = time.Now(), f.holdup(ctx, err)
		}
		streams.Progress(fmt.Sprintf("replay %s: %d of %d events%s", f.id, f.sum(), f.request.Events, holdup))
		return false, nil
	})
	streams.Progress("")
	if errors.Is(err, errReplaced) {
		return err
	} else if err != nil {
		return fmt.Errorf("replay %s goes on without this command; do not start it again, but follow it with --status or end it with --cancel: %w", f.id, err)
	}
	result.Planned = f.request.Events
	switch {
	case f.request.Running():
		result.Outcome = outcomeRunning
	case f.request.Cancelled:
		result.Outcome = outcomeCancelled
	default:
		if err := f.countRejections(ctx, result); err != nil {
			return fmt.Errorf("replay %s has finished; --status shows its outcome: %w", f.id, err)
		}
		result.Outcome, result.Delivered = outcomeDone, f.sum()-result.Rejected
	}
	return c.report(streams, result)
}

var errReplaced = errors.New("the replay has ended, and the applier has been reset or given another since, so its outcome is not known")

// follower reads how far a replay has got.
type follower struct {
	*target
	id      string
	request *topology.Replay
	table   kafka.Tail
	tailing bool
	// events are those that have committed, by partition.
	events map[int32]int64
}

func (f *follower) look(ctx context.Context) error {
	if err := f.Settings.Refresh(ctx); err != nil {
		return err
	}
	request, err := f.Replay(f.applier.ID)
	if err != nil {
		return err
	} else if request == nil || request.ID != f.id {
		return errReplaced
	}
	f.request = request
	for partition, events := range request.Done {
		f.events[partition] = events
	}
	if !request.Running() {
		return nil
	} else if !f.tailing {
		err = f.table.ReadOn(ctx, f.Cluster, nil)
		f.tailing = err == nil
		return err
	}
	// A killed applier's open transaction holds the reading up.
	brief, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	err = f.table.ReadOn(brief, f.Cluster, func(r *formats.Record) error {
		if string(r.Key) != formats.FeedKey {
			return nil
		}
		progress, err := replay.DecodeProgress(r.Value)
		if progress.Replay == f.id {
			f.events[r.Partition] = max(f.events[r.Partition], progress.Events)
		}
		return err
	})
	if brief.Err() != nil {
		return ctx.Err()
	}
	return err
}

func (f *follower) sum() (events int64) {
	for _, n := range f.events {
		events += n
	}
	return events
}

// holdup says what keeps the replay from going on, as the end of a line.
func (f *follower) holdup(ctx context.Context, failed error) string {
	if failed != nil {
		return fmt.Sprintf("; cannot read its progress: %v", failed)
	}
	if running, err := f.running(ctx); err == nil && !running {
		return "; the applier is not running, and goes on with it when it starts"
	}
	position, _ := catalog.PositionOf(ctx, f.Cluster, f.group) // the next line tries again
	for _, offset := range position {
		if failure := catalog.FailureIn(offset.Metadata); failure != nil {
			return fmt.Sprintf("; partition %d retries, and its live events wait (--cancel lets them go on): %s", offset.Partition, failure.Error)
		}
	}
	return ""
}

func (f *follower) countRejections(ctx context.Context, result *Result) error {
	seen := map[string]bool{}
	return f.ReadQuarantine(ctx, func(q *formats.Quarantined) error {
		if note, ok := topology.ReadNotReplayed(q); ok && note.Replay == f.id && !seen[q.ID] {
			seen[q.ID] = true
			result.Rejected += note.Events
			if result.Rejection == "" {
				result.Rejection = q.Message
			}
		}
		return nil
	})
}

// report writes the answer. It is a finding unless all that was asked for is, or would be, delivered.
func (c *Command) report(streams *cli.IO, r *Result) error {
	if r.Plan != nil {
		r.Planned = r.Plan.Events
	}
	if err := c.write(streams, r); err != nil {
		return err
	}
	short := r.Outcome == outcomeDone && r.Delivered < r.Planned
	if short || r.Rejected > 0 || r.Outcome == outcomeCancelled || r.Plan != nil && len(r.Plan.Missing) > 0 {
		return cli.ErrFindings
	}
	return nil
}

func (c *Command) write(streams *cli.IO, r *Result) error {
	if c.JSON {
		return cli.JSON(streams, r)
	}
	var text string
	switch r.Outcome {
	case outcomeNotStarted:
		text = "Nothing was replayed."
	case outcomeRunning:
		text = fmt.Sprintf("Replay %s has yet to finish its %d events. Follow it with --status.", r.Replay, r.Planned)
	case outcomeCancelled:
		text = fmt.Sprintf("Replay %s is cancelled. What it has delivered stays, so a statement, an endpoint or a topic may have had an older event of an order last.", r.Replay)
	default:
		text = fmt.Sprintf("Replay %s is done: %d events were delivered again.", r.Replay, r.Delivered)
	}
	if r.Rejected > 0 {
		text += fmt.Sprintf("\n%d were rejected, and `orderly quarantine list --notes` has their orders. The first: %s", r.Rejected, cli.Text(r.Rejection))
	}
	if lacking := r.Planned - r.Delivered - r.Rejected; r.Outcome == outcomeDone && lacking > 0 {
		text += fmt.Sprintf("\n%d of those that were counted at the start have since been erased, or have left Kafka.", lacking)
	}
	_, err := fmt.Fprintln(streams.Out, text)
	return err
}
