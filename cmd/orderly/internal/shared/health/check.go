package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/sharegroup"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
)

// lookTimeout is how long Kafka gets to answer all the questions of one look.
const lookTimeout = 10 * time.Second

// Checker gives verdicts on one pipeline. It remembers what it has read, so later checks are cheaper. One goroutine uses it.
type Checker struct {
	judge      judge
	watch      topology.Watch
	stages     map[string]*stageReader
	workers    map[string]*sharegroup.Reader
	quarantine *quarantine
	// began is when the present run of looks that reached the pipeline began.
	began time.Time
}

// NewChecker returns a checker of the pipeline at an address. It borrows the cluster.
func NewChecker(cluster *kafka.Cluster, address pipeline.Address, limits Limits) *Checker {
	return &Checker{
		judge: judge{address, limits.withDefaults()}, watch: topology.Watch{Cluster: cluster, Name: address.Pipeline()},
		quarantine: newQuarantine(),
	}
}

// Check returns the present verdict. The first can take a few seconds: one look cannot tell a process that is
// silent or behind from one whose clock is wrong.
func (c *Checker) Check(ctx context.Context) Verdict {
	for retried := false; ; {
		began := time.Now()
		verdict, doubtful := c.look(ctx)
		again := doubtful && time.Since(c.began) < confirmAfter
		// A read can fail on a healthy pipeline: a leader moves, or a stage trims what it has just finished.
		if !retried && time.Since(began) < lookTimeout/2 && slices.ContainsFunc(verdict.Findings, Finding.failedRead) {
			again, retried = true, true
		}
		if !again || wait.Sleep(ctx, confirmAfter/4) != nil {
			return verdict
		}
	}
}

func (f Finding) failedRead() bool { return f.Cause == Unchecked && f.Detail != "" }

// Reading reports whether the last check ran out of time in a long quarantine, of which the next will read more.
func (c *Checker) Reading() bool { return c.quarantine.reading }

// Unreached is the verdict on a pipeline whose records cannot be read.
func Unreached(address pipeline.Address, err error) Verdict {
	f := Finding{
		Cause: Unreachable, State: Unknown, Summary: "Kafka cannot be read, so nothing is known of the pipeline.", Detail: err.Error(),
		Advice: "Check the brokers, and this client's address, credentials and ACLs.",
	}
	if errors.Is(err, catalog.ErrNoPipeline) {
		f.Summary, f.Advice = "There is no such pipeline.", "Check --name and --brokers, or start its first stage."
	}
	return conclude(address.Pipeline(), []Part{}, []Finding{f})
}

func (c *Checker) look(ctx context.Context) (verdict Verdict, doubtful bool) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	c.quarantine.reading = false
	records, err := c.watch.Latest(ctx)
	var subjects []subject
	if err == nil {
		subjects, err = subjectsOf(records)
	}
	if err != nil {
		c.began = time.Time{}
		return Unreached(c.judge.address, err), false
	}
	c.began = cmp.Or(c.began, time.Now())
	reports := make([]report, len(subjects))
	var errQuarantine error
	var reading sync.WaitGroup
	reading.Go(func() { errQuarantine = c.quarantine.readOn(ctx, records.Catalog) })
	for i, read := range c.readers(records, subjects) {
		reading.Go(func() { reports[i] = read(ctx) })
	}
	reading.Wait()

	parts, findings := []Part{}, []Finding{}
	for _, r := range reports {
		c.judge.quarantined(&r, c.quarantine.reasons(r.part.Group))
		parts, findings, doubtful = append(parts, r.conclude()), append(findings, r.findings...), doubtful || r.doubtful
	}
	// An entry needs a repair even if its stage is no part of the pipeline any more.
	for _, stage := range c.quarantine.stages() {
		if !slices.ContainsFunc(parts, func(p Part) bool { return p.Group == stage }) {
			r := report{part: Part{Group: stage}}
			c.judge.quarantined(&r, c.quarantine.reasons(stage))
			findings = append(findings, r.findings...)
		}
	}
	if errQuarantine != nil {
		findings = append(findings, unchecked("", "The quarantine could not be read to its end.", errQuarantine))
	}
	if len(subjects) == 0 {
		findings = append(findings, unchecked("", "No stage of the pipeline has started.", nil))
	}
	return conclude(records.Name, parts, findings), doubtful
}

// readers returns a function for each subject, which may all run at once. It forgets the parts that are gone.
func (c *Checker) readers(records *topology.Catalog, subjects []subject) (readers []func(context.Context) report) {
	stages, workers := map[string]*stageReader{}, map[string]*sharegroup.Reader{}
	for _, s := range subjects {
		if s.kind == Workers {
			reader := cmp.Or(c.workers[s.Group], &sharegroup.Reader{Group: s.shareGroup})
			workers[s.Group] = reader
			readers = append(readers, func(ctx context.Context) report { return c.judge.workers(s, readWorkers(ctx, records, reader)) })
		} else {
			reader := cmp.Or(c.stages[s.Group], new(stageReader))
			stages[s.Group] = reader
			readers = append(readers, func(ctx context.Context) report { return c.judge.stage(s, reader.read(ctx, records, s)) })
		}
	}
	c.stages, c.workers = stages, workers
	return readers
}

// report is one part with its findings.
type report struct {
	part     Part
	findings []Finding
	// parked counts the orders that a finding names as parked. Each has an entry in the quarantine.
	parked int64
	// doubtful is true if a look a little later may find otherwise.
	doubtful bool
}

func (r *report) add(f Finding) {
	f.Group, f.State, f.Since = r.part.Group, cmp.Or(f.State, Unwell), f.Since.UTC()
	r.findings = append(r.findings, f)
}

func (r *report) conclude() Part {
	part := r.part
	part.State, part.Activity = Well, "running"
	if len(r.findings) > 0 {
		sorted := slices.SortedFunc(slices.Values(r.findings), byUrgency)
		// Retention is a consequence, and the next finding says what the part is doing.
		if len(sorted) > 1 && sorted[0].Cause == Retention && sorted[1].State == Unwell {
			sorted = sorted[1:]
		}
		part.State, part.Activity = sorted[0].State, sorted[0].Cause.Words()
	}
	return part
}

func unchecked(group, summary string, err error) Finding {
	f := Finding{Cause: Unchecked, State: Unknown, Group: group, Summary: summary}
	if err != nil {
		f.Detail = err.Error()
	}
	if kafka.Denied(err) {
		f.Advice = "Give this user Read, Describe and DescribeConfigs on the pipeline's topics and its source, and Describe on its groups."
	}
	return f
}

func byUrgency(a, b Finding) int {
	return slices.Index(Causes, a.Cause) - slices.Index(Causes, b.Cause)
}

func conclude(name string, parts []Part, findings []Finding) Verdict {
	slices.SortStableFunc(findings, byUrgency)
	v := Verdict{Name: name, State: Well, Summary: "Every part runs and keeps up, and nothing is stuck.", At: time.Now().UTC(), Findings: findings, Parts: parts}
	if len(findings) > 0 {
		v.State, v.Summary = findings[0].State, findings[0].Summary
	}
	if len(findings) > 1 {
		v.Summary += fmt.Sprintf(" (%d more)", len(findings)-1)
	}
	return v
}
