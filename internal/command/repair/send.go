package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline"
)

// Sending is the flags of every command that sends repairs.
type Sending struct {
	pipeline.Address
	DryRun bool          `help:"Check the repairs and show them, but send nothing."`
	Wait   time.Duration `default:"10s" help:"How long to wait for the outcome; 0 only sends."`
	JSON   bool          `name:"json" help:"Answer in JSON."`
}

// The outcomes of a repair.
const (
	outcomeDone    = "done"
	outcomeAlready = "already_done"
	outcomeAgain   = "quarantined_again"
	outcomeParked  = "parked"
	outcomeWorking = "in_progress"
	outcomeTaken   = "taken"
	outcomeQueued  = "queued"
	outcomeIgnored = "ignored"
	outcomeRefused = "refused"
	outcomeNotSent = "not_sent"
)

// Result is what became of one repair.
type Result struct {
	// ID is the entry's, and empty for a skip.
	ID      string `json:"id"`
	Action  string `json:"action"`
	Stage   string `json:"stage"`
	Tenant  string `json:"tenant_id"`
	Order   string `json:"order_id"`
	Outcome string `json:"outcome"`
	Detail  string `json:"detail"`
	// Entry is the one that the record was quarantined as again, or that parks its order now.
	Entry string `json:"entry,omitempty"`
}

// job is a repair on its way. It is over once it has an outcome.
type job struct {
	Result
	// repair has a Record whose partition is the stage's lane.
	repair codecs.Repair
	record *kgo.Record
	// reason is the entry's.
	reason string
	// noted is set once the stage has taken the repair.
	noted bool
}

func (j *job) end(outcome, detail string) { j.Outcome, j.Detail = outcome, detail }

func unfinished(jobs []*job) []*job {
	return slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return j.Outcome != "" })
}

func hasOutcome(jobs []*job, outcomes ...string) bool {
	return slices.ContainsFunc(jobs, func(j *job) bool { return slices.Contains(outcomes, j.Outcome) })
}

// send sends all the repairs or, if one is refused, none, and reports. With no jobs it says none.
func (s *Sending) send(ctx context.Context, streams *cli.IO, d *desk, jobs []*job, none string) error {
	for _, j := range unfinished(jobs) {
		err := d.encode(ctx, j)
		if why, ok := errors.AsType[refusal](err); ok {
			j.end(outcomeRefused, string(why))
		} else if err != nil {
			return err
		}
	}
	refused, ready := hasOutcome(jobs, outcomeRefused), unfinished(jobs)
	if refused || s.DryRun {
		for _, j := range ready {
			j.Outcome = outcomeNotSent
		}
	} else if err := d.deliver(ctx, ready, s.Wait); err != nil {
		return err
	}
	switch err := s.report(streams, jobs, none); {
	case err != nil:
		return err
	case refused:
		return errors.New("a repair was refused, so none was sent")
	case hasOutcome(jobs, outcomeAgain, outcomeParked, outcomeIgnored):
		return cli.ErrFindings
	}
	return nil
}

func (d *desk) encode(ctx context.Context, j *job) error {
	if stage, err := d.stage(j.Stage); err != nil {
		return err
	} else if stage == nil {
		return refusal("its stage has been reset, and has not started since")
	}
	topic, err := d.topic(ctx, catalog.RepairTopic(j.Stage))
	if err != nil {
		return err
	}
	j.record = &kgo.Record{Topic: topic.Name, Partition: j.repair.Record.Partition % topic.Partitions, Value: j.repair.Encode()}
	return d.checkSize(ctx, topic.Name, codecs.Size(nil, j.record.Value, nil))
}

func (d *desk) deliver(ctx context.Context, jobs []*job, wait time.Duration) error {
	if len(jobs) == 0 {
		return nil
	}
	w, err := d.watch(ctx, jobs)
	if err != nil {
		return err
	}
	if err := d.produce(ctx, jobs); err != nil {
		return fmt.Errorf("send the repairs (some may have been sent, and sending them again is safe): %w", err)
	}
	if err := w.await(ctx, wait); err != nil {
		return fmt.Errorf("the repairs were sent, but their outcome is unknown: %w", err)
	}
	return nil
}

// produce keeps each batch within its topic's limit, which the client does not know.
func (d *desk) produce(ctx context.Context, jobs []*job) error {
	for len(jobs) > 0 {
		var batch []*kgo.Record
		topic := jobs[0].record.Topic
		for room := d.topics[topic].MaxBytes(); len(jobs) > 0 && jobs[0].record.Topic == topic; jobs = jobs[1:] {
			if room -= codecs.Size(nil, jobs[0].record.Value, nil); room < 0 {
				break
			}
			batch = append(batch, jobs[0].record)
		}
		if err := d.Cluster.Client.ProduceSync(ctx, batch...).FirstErr(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sending) report(streams *cli.IO, jobs []*job, none string) error {
	results, rows := []Result{}, [][]string{{"ID", "ACTION", "STAGE", "TENANT", "ORDER", "OUTCOME", "DETAIL"}}
	for _, j := range jobs {
		results = append(results, j.Result)
		rows = append(rows, []string{j.ID, j.Action, j.Stage, j.Tenant, j.Order, j.Outcome, j.Detail})
	}
	if s.JSON {
		return cli.JSON(streams, results)
	} else if len(jobs) == 0 {
		rows = [][]string{{none}}
	}
	return streams.Table(rows)
}
