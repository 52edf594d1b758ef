package repair

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
)

// watcher learns what becomes of repairs. A stage's note says that it has taken one, and a replayed record has
// run once the blocked queue that it was put in is gone. Workers have no such queue, and record no success.
type watcher struct {
	*connection
	jobs       []*job
	quarantine kafka.Tail
	reader     formats.QuarantineReader
	queues     *queues
	// byID and byInput find a job from its note, and from the entry that it becomes if it fails again.
	byID, byInput map[string]*job
}

// watch must come before the repairs are sent.
func (d *connection) watch(ctx context.Context, jobs []*job) (*watcher, error) {
	w := &watcher{
		connection: d, jobs: jobs, quarantine: kafka.Tail{Topic: catalog.QuarantineTopic(d.Name)},
		queues: d.queuesOf(jobs), byID: map[string]*job{}, byInput: map[string]*job{},
	}
	err := w.quarantine.ReadOn(ctx, d.Cluster, nil)
	for _, table := range w.queues.tables {
		err = errors.Join(err, table.ReadOn(ctx, d.Cluster, nil))
	}
	return w, err
}

func inputOf(stage string, at codecs.Position) string { return stage + " " + at.String() }

func (j *job) sentAt() codecs.Position { return formats.FromKafka(j.record).Position }

// await gives every job an outcome.
func (w *watcher) await(ctx context.Context, delay time.Duration) error {
	stopped := map[string]bool{}
	for stage := range w.queues.tables {
		stopped[stage] = w.Cluster.RequireStopped(ctx, stage) == nil
	}
	for _, j := range w.jobs {
		w.byID[j.repair.ID], w.byInput[inputOf(j.Stage, j.repair.Record.Position)] = j, j
		w.byInput[inputOf(j.Stage, j.sentAt())] = j
		if stopped[j.Stage] {
			j.end(outcomeQueued, "the stage is not running, and carries it out when it starts")
		}
	}
	waiting, cancel := context.WithTimeout(ctx, delay)
	defer cancel()
	var err error
	for left := len(unfinished(w.jobs)); err == nil && left > 0; left = len(unfinished(w.jobs)) {
		// A look goes through every job that is left, so many of them are looked at less often.
		if err = wait.Sleep(waiting, min(50*time.Millisecond+time.Duration(left)*20*time.Microsecond, time.Second)); err == nil {
			err = w.look(waiting)
		}
	}
	if err != nil && waiting.Err() == nil {
		return err
	}
	for _, j := range unfinished(w.jobs) {
		if head := w.queues.head(j); j.noted && w.isWorker(j.Stage) {
			j.endWithWorker()
		} else if j.noted {
			j.end(outcomeWorking, strings.TrimSuffix(fmt.Sprintf("%d events of the order wait: %s", head.Len, head.Message), ": "))
		} else {
			j.end(outcomeQueued, "the stage has not come to it yet")
		}
	}
	return nil
}

// look reads the queues after the notes that it had, and the quarantine after the queues, so that neither a
// replay that has yet to run nor one that has just failed is taken as done.
func (w *watcher) look(ctx context.Context) error {
	var noted []*job
	for _, j := range unfinished(w.jobs) {
		if j.noted {
			noted = append(noted, j)
		}
	}
	if err := w.queues.read(ctx); err != nil {
		return err
	}
	if err := w.quarantine.ReadOn(ctx, w.Cluster, w.readNote); err != nil {
		return err
	}
	for _, j := range unfinished(noted) {
		if head := w.queues.head(j); w.isWorker(j.Stage) {
			j.endWithWorker()
		} else if head.ParkedBy != "" && w.byID[head.ParkedBy] == nil {
			j.end(outcomeParked, fmt.Sprintf("the order is parked by entry %s (%s): %s", head.ParkedBy, head.Reason, head.Message))
			j.Entry = head.ParkedBy
		} else if !head.Waiting() || j.repair.Action != formats.Replay && head.Reason == pipeline.ReasonRetrying {
			j.Outcome = outcomeDone
		}
	}
	return nil
}

// endWithWorker ends a job whose note a worker has written.
func (j *job) endWithWorker() {
	j.Outcome = outcomeDone
	if j.repair.Action == formats.Replay {
		j.end(outcomeTaken, "it is a job again; if it fails, `orderly quarantine list` shows a new entry")
	}
}

func (w *watcher) readNote(r *codecs.Record) error {
	q, err := w.reader.Read(r)
	if q == nil || err != nil {
		return err
	}
	j := w.byInput[inputOf(q.Stage, q.Record.Position)]
	switch first := w.byID[q.ID]; {
	case j == nil && first != nil && q.Repair != "":
		first.end(outcomeAlready, "an earlier repair came first, and it was "+statusAfter[q.Repair])
	case j == nil:
	case q.Repair == "" && q.ID == j.ID: // the same entry, written twice
	case q.Repair != "" && j.Outcome == outcomeAgain: // a worker's note can follow the failure
	case q.Repair == "":
		j.end(outcomeAgain, fmt.Sprintf("as entry %s (%s): %s", q.ID, q.Reason, q.Message))
		j.Entry = q.ID
	case q.Ignored():
		j.end(outcomeIgnored, q.Message)
	default:
		j.noted, j.Detail = true, q.Message
	}
	return nil
}
