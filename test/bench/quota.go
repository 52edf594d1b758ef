package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/conn"
)

const (
	// A broker measures a client over 11 s, and lets the first such period's bytes pass at once. So the count
	// skips that, and covers whole periods.
	quotaPeriod            = 11 * time.Second
	quotaWarmUp, quotaSpan = 2 * quotaPeriod, 6 * quotaPeriod
	quotaEventBytes        = 1000
)

// quotaCase is rekey and apply, one or more of each, that share a client id and so one produce quota.
type quotaCase struct {
	bytesPerSecond int64
	instances      int
}

func (c quotaCase) String() string {
	return fmt.Sprintf("%s/s, %d of each stage", humanize.IBytes(uint64(c.bytesPerSecond)), c.instances)
}

// quota drains incompressible backlogs under produce quotas. Each of the three stages must write each event once,
// which takes at least the bytes that the event has in the source. Headers, table rows and failed transactions
// count against the result.
func quota(ctx context.Context, r *rig) error {
	if r.skips(orderly(3)) {
		return nil
	}
	// Cases that need little CPU run side by side.
	for _, rates := range [][]int64{{64 << 10, 256 << 10, 1 << 20}, {5 << 20}} {
		var cases []quotaCase
		for _, rate := range rates {
			cases = append(cases, quotaCase{rate, 1}, quotaCase{rate, 2})
		}
		if err := r.withQuotaTrials(ctx, cases, nil); err != nil {
			return err
		}
	}
	return nil
}

// withQuotaTrials prepares a trial for each case that has none yet, and then runs them all.
func (r *rig) withQuotaTrials(ctx context.Context, cases []quotaCase, trials []*trial) error {
	if len(trials) == len(cases) {
		return r.runQuotaTrials(ctx, cases, trials)
	}
	c := cases[len(trials)]
	// Three stages write each event, so the backlog outlasts the count by half. A small quota gets more, since
	// a broker lets single requests go far beyond it.
	events := 10_000 + c.bytesPerSecond*int64((quotaWarmUp+quotaSpan).Seconds())/quotaEventBytes/2
	w := r.standard(events)
	w.Events, w.Size, w.Noise, w.Disorder, w.Duplicates, w.Live = events, quotaEventBytes, true, 0, 0, int(events/20)
	return r.withTrial(ctx, sharingAQuota(c.instances), w, backlog, func(ctx context.Context, t *trial) error {
		return r.withQuotaTrials(ctx, cases, append(trials, t))
	})
}

func sharingAQuota(instances int) contender {
	c := orderly(3)
	one := c.commands
	c.commands = func(ctx context.Context, t *trial) ([][]string, error) {
		commands, err := one(ctx, t)
		for i := range commands {
			commands[i] = slices.Clip(append(commands[i], "--client-id", t.name))
		}
		return slices.Repeat(commands, instances), err
	}
	return c
}

func (r *rig) runQuotaTrials(ctx context.Context, cases []quotaCase, trials []*trial) error {
	if _, err := trials[0].contender.commands(ctx, trials[0]); err != nil { // the build cannot be shared later
		return err
	}
	results := make([]figures, len(cases))
	var running errgroup.Group
	for i, t := range trials {
		running.Go(func() (err error) {
			results[i], err = t.underQuota(ctx, cases[i].bytesPerSecond)
			return err
		})
	}
	if err := running.Wait(); err != nil {
		return err
	}
	for i, c := range cases {
		r.report.add(c.String(), "Orderly", results[i:i+1])
		r.report.atLeast(c.String()+": % of the quota", results[i].of(quotaShare), 80)
	}
	return nil
}

// underQuota runs the trial under a quota, and then without, to the end of the backlog and the audit.
func (t *trial) underQuota(ctx context.Context, bytesPerSecond int64) (figures, error) {
	const key = "producer_byte_rate"
	if err := t.alterQuota(ctx, kadm.AlterClientQuotaOp{Key: key, Value: float64(bytesPerSecond)}); err != nil {
		return nil, err
	}
	_, err := t.start(ctx, t.contender.groups...)
	from := time.Now().Add(quotaWarmUp)
	if err == nil {
		err = wait.Sleep(ctx, quotaWarmUp+quotaSpan)
	}
	err = errors.Join(err, t.alterQuota(context.WithoutCancel(ctx), kadm.AlterClientQuotaOp{Key: key, Remove: true}))
	if err != nil {
		return nil, err
	}
	if err := t.audit(ctx, t.workload.Spec, nil); err != nil {
		return nil, err
	}
	written, later, err := t.countWritten(ctx, from, from.Add(quotaSpan))
	if err != nil {
		return nil, err
	} else if later == 0 {
		return nil, errors.New("the backlog ran out before the count ended")
	}
	stored, err := t.sourceBytes(ctx)
	perEvent, hops := float64(stored)/float64(t.workload.Events), float64(len(t.contender.groups))
	return figures{
		perSecond:  float64(written) / hops / quotaSpan.Seconds(),
		eventBytes: perEvent,
		quotaShare: 100 * float64(written) * perEvent / (float64(bytesPerSecond) * quotaSpan.Seconds()),
	}, err
}

func (t *trial) alterQuota(ctx context.Context, op kadm.AlterClientQuotaOp) error {
	entity := kadm.ClientQuotaEntity{{Type: "client-id", Name: &t.name}}
	altered, err := t.admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{Entity: entity, Ops: []kadm.AlterClientQuotaOp{op}}})
	for _, result := range altered {
		err = errors.Join(err, result.Err)
	}
	return err
}

// countWritten counts the committed events that the stages wrote between two times, and those after.
func (t *trial) countWritten(ctx context.Context, from, to time.Time) (written, later int64, err error) {
	cluster, err := kafka.Dial(ctx, conn.Config{Brokers: []string{t.Brokers}})
	if err != nil {
		return 0, 0, err
	}
	defer cluster.Close()
	for _, topic := range []string{t.name + ".by-order", t.name + ".sequenced", t.output} {
		err = errors.Join(err, cluster.ReadAll(ctx, topic, func(r *codecs.Record) error {
			switch {
			case len(r.Value) < quotaEventBytes || r.Timestamp.Before(from):
			case r.Timestamp.Before(to):
				written++
			default:
				later++
			}
			return nil
		}))
	}
	return written, later, err
}

// sourceBytes returns the size of one replica of the source, which is compressed as the stages' topics are.
func (t *trial) sourceBytes(ctx context.Context) (total int64, err error) {
	var wanted kadm.TopicsSet
	for p := range t.workload.partitions {
		wanted.Add(t.source, p)
	}
	described, err := t.admin.DescribeAllLogDirs(ctx, wanted)
	sizes := map[int32]int64{}
	described.Each(func(dir kadm.DescribedLogDir) {
		dir.Topics.Each(func(p kadm.DescribedLogDirPartition) { sizes[p.Partition] = max(sizes[p.Partition], p.Size) })
	})
	for _, size := range sizes {
		total += size
	}
	return total, err
}
