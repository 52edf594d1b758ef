package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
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
	// ID is the entry's, and empty for a skip or a lowering.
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
	repair formats.Repair
	record *kgo.Record
	// reason is the entry's.
	reason string
	// noted is set once the stage has taken the repair.
	noted bool
	// edit is set in an import.
	edit edit
}

func (j *job) end(outcome, detail string) { j.Outcome, j.Detail = outcome, detail }

func unfinished(jobs []*job) []*job {
	return slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return j.Outcome != "" })
}

func hasOutcome(jobs []*job, outcomes ...string) bool {
	return slices.ContainsFunc(jobs, func(j *job) bool { return slices.Contains(outcomes, j.Outcome) })
}

// repairs is what one command sends.
type repairs struct {
	// each visits the jobs a batch at a time, in the order in which to send them. It is called twice.
	each func(visit func([]*job) error) error
	// payload, unless nil, corrects a replay.
	payload []byte
	// none is the answer if there are no jobs.
	none string
}

func fewRepairs(jobs []*job, none string) repairs {
	return repairs{none: none, each: func(visit func([]*job) error) error { return visit(jobs) }}
}

// send checks all the repairs, sends them unless one is refused, and reports.
func (s *Sending) send(ctx context.Context, streams *cli.IO, d *connection, all repairs) error {
	var refused, findings, sent bool
	var total, finished int
	defer streams.Progress("")
	check := func(jobs []*job) error {
		err := d.check(ctx, jobs, all.payload)
		refused = refused || hasOutcome(jobs, outcomeRefused)
		return err
	}
	err := all.each(func(jobs []*job) error {
		total += len(jobs)
		streams.Progress(fmt.Sprintf("checking %d repairs", total))
		return check(jobs)
	})
	if err != nil {
		return err
	}
	out := cli.List[Result]{
		Streams: streams, JSON: s.JSON, None: all.none,
		Heading: []string{"ID", "ACTION", "STAGE", "TENANT", "ORDER", "OUTCOME", "DETAIL"},
		Rows: func(rows [][]string, r *Result) [][]string {
			return append(rows, []string{r.ID, r.Action, r.Stage, r.Tenant, r.Order, r.Outcome, r.Detail})
		},
	}
	patience := s.Wait
	err = all.each(func(jobs []*job) error {
		streams.Progress(fmt.Sprintf("repairs: %d of %d finished", finished, total))
		finished += len(jobs)
		if err := check(jobs); err != nil {
			return err
		}
		if ready := unfinished(jobs); refused || s.DryRun {
			for _, j := range ready {
				j.Outcome = outcomeNotSent
			}
		} else if len(ready) > 0 {
			waited, err := d.deliver(ctx, ready, patience)
			if err != nil {
				return err
			}
			patience, sent = patience-waited, true
		}
		findings = findings || hasOutcome(jobs, outcomeAgain, outcomeParked, outcomeIgnored)
		results := make([]Result, len(jobs))
		for i, j := range jobs {
			results[i] = j.Result
		}
		return out.Write(results)
	})
	if err == nil {
		err = out.End()
	}
	switch {
	case err != nil:
		return err
	case refused && sent:
		return errors.New("a repair that had passed its check was refused later, so only those before it were sent")
	case refused:
		return errors.New("a repair was refused, so none was sent")
	case findings:
		return cli.ErrFindings
	}
	return nil
}

// check gives each job its record, or refuses it.
func (d *connection) check(ctx context.Context, jobs []*job, payload []byte) error {
	for _, j := range unfinished(jobs) {
		var err error
		if j.record == nil && j.edit.payload != nil {
			err = d.prepare(ctx, j, j.edit.payload)
		} else if j.record == nil && j.repair.Action == formats.Replay {
			err = d.prepare(ctx, j, payload)
		}
		if j.record == nil && err == nil {
			err = d.encode(ctx, j)
		}
		if why, ok := errors.AsType[refusal](err); ok {
			j.end(outcomeRefused, j.edit.place()+string(why))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (d *connection) encode(ctx context.Context, j *job) error {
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
	return d.checkSize(ctx, topic.Name, formats.Size(nil, j.record.Value, nil))
}

// deliver sends jobs and gives each an outcome. It returns how long it has waited for those.
func (d *connection) deliver(ctx context.Context, jobs []*job, wait time.Duration) (time.Duration, error) {
	w, err := d.watch(ctx, jobs)
	if err != nil {
		return 0, err
	}
	if err := d.produce(ctx, jobs); err != nil {
		return 0, fmt.Errorf("send the repairs (some may have been sent, and sending them again is safe): %w", err)
	}
	began := time.Now()
	if err := w.await(ctx, wait); err != nil {
		return 0, fmt.Errorf("the repairs were sent, but their outcome is unknown: %w", err)
	}
	return time.Since(began), nil
}

// produce keeps each batch within its topic's limit, which the client does not know.
func (d *connection) produce(ctx context.Context, jobs []*job) error {
	for len(jobs) > 0 {
		var batch []*kgo.Record
		topic := jobs[0].record.Topic
		for room := d.topics[topic].MaxBytes(); len(jobs) > 0 && jobs[0].record.Topic == topic; jobs = jobs[1:] {
			room -= formats.Size(nil, jobs[0].record.Value, nil)
			if room < 0 {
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
