package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// lockWindow is the default of group.share.partition.max.record.locks.
	lockWindow = 2000
	// scaleWorkers is each process's concurrency when processes are added.
	scaleWorkers = 8
	// jobBatch is the Java producer's default batch.size. The broker sends a whole batch for any record of it.
	jobBatch = 16 << 10
)

func orderlyJobs(processes, workers int, wait time.Duration) contender {
	return contender{
		name: "runtime", label: "Orderly", groups: []string{""},
		commands: func(ctx context.Context, t *trial) ([][]string, error) {
			one, err := goMain("test/bench/jobs", "--group", t.name, "--wait", wait.String(), "--workers", strconv.Itoa(workers))(ctx, t)
			commands := slices.Repeat([][]string{slices.Clip(one[0])}, processes)
			commands[0] = append(commands[0], t.profileFlags("jobs")...)
			return commands, err
		},
	}
}

// shareConsumer runs its handlers on pooled or on virtual threads.
func shareConsumer(threads string, workers int, wait time.Duration) contender {
	c := contender{name: "share-consumer", label: "KafkaShareConsumer, " + threads + " threads", java: "share", peer: true, groups: []string{""}}
	return c.with(javaTuning).with(fmt.Sprintf("wait-ms=%d workers=%d threads=%s", wait.Milliseconds(), workers, threads))
}

// share drains one partition through a share group.
func share(ctx context.Context, r *rig) error {
	// jobs is at most ten seconds of work at the limit.
	jobs := func(c contender, limit float64) entry {
		w := r.standard(min(int64(10*limit), 400_000))
		w.partitions, w.Disorder, w.Duplicates = 1, 0, 0
		return entry{c, w, live, timeJobs}
	}
	var rates []float64
	for _, processes := range []int{1, 8} {
		const wait = 10 * time.Millisecond
		label := fmt.Sprintf("%v, %d x %d workers", wait, processes, scaleWorkers)
		f, err := r.measure(ctx, label, r.Runs, jobs(orderlyJobs(processes, scaleWorkers, wait), float64(processes*scaleWorkers)/wait.Seconds()))
		if err != nil {
			return err
		}
		rates = append(rates, f[0].of(perSecond))
	}
	r.report.atLeast("eight processes' jobs/s, times one's", rates[1]/rates[0], 6)

	for _, wait := range []time.Duration{10 * time.Millisecond, 100 * time.Millisecond} {
		limit := lockWindow / wait.Seconds()
		label := fmt.Sprintf("%v, %d workers", wait, lockWindow)
		entries := []entry{jobs(orderlyJobs(1, lockWindow, wait), limit), jobs(shareConsumer("pooled", lockWindow, wait), limit)}
		if wait == 10*time.Millisecond { // where a pool of so many threads is itself the limit
			entries = append(entries, jobs(shareConsumer("virtual", lockWindow, wait), limit))
		}
		f, err := r.measure(ctx, label, r.Runs, entries...)
		if err != nil {
			return err
		}
		ratio, part := f[0].of(perSecond)/f[1].of(perSecond), f[0].of(perSecond)/limit
		const target = "2 times KafkaShareConsumer's, or 0.9 of the limit"
		met := ratio >= 2 || part >= 0.9
		r.report.judge(label+": jobs/s, times KafkaShareConsumer's on a pool", ratio, target, met)
		r.report.judge(label+": share of the lock window's limit of "+number(limit)+"/s", part, target, met)
	}
	return nil
}

// timeJobs takes the rate from a quarter of the jobs on, when every process has joined, by the broker's count of
// finished records. The processes' own counts then show that those were handled and not archived.
func timeJobs(ctx context.Context, t *trial) (figures, error) {
	producer, err := kgo.NewClient(kgo.SeedBrokers(t.Brokers), kgo.ProducerBatchMaxBytes(jobBatch))
	if err != nil {
		return nil, err
	}
	defer producer.Close()
	if _, err := t.workload.Produce(ctx, producer, t.source); err != nil {
		return nil, err
	}
	if _, err := t.start(ctx, ""); err != nil {
		return nil, err
	}
	var first, last sample
	for moved := time.Now(); last.total < t.workload.Events; time.Sleep(sampleEvery) {
		described, _ := t.admin.DescribeShareGroupOffsets(ctx, t.name) // a lasting failure is a stall
		s, err := t.sample()
		if at, ok := described[t.name].Offsets.Lookup(t.source, 0); ok && at.Err == nil && at.Lag >= 0 {
			s.total = t.workload.Events - at.Lag
		}
		if err != nil || ctx.Err() != nil || time.Since(moved) > patience {
			return nil, errors.Join(fmt.Errorf("stopped at %d of %d jobs", last.total, t.workload.Events), err)
		}
		if s.total > last.total {
			last, moved = s, s.at
			if first.total < t.workload.Events/4 {
				first = s
			}
		}
	}
	processes := t.processes
	if err := t.stop(); err != nil {
		return nil, err
	}
	var handled int64
	for _, p := range processes {
		for _, line := range p.tail {
			var n int64
			if _, err := fmt.Sscanf(line, "handled=%d", &n); err == nil {
				handled += n
			}
		}
	}
	if handled != t.workload.Events || first.total == last.total {
		return nil, fmt.Errorf("%d of %d jobs were handled, and %d timed", handled, t.workload.Events, last.total-first.total)
	}
	return cost(first, last, last.total-first.total), nil
}
