package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const memoryLimitMiB = 512

func draining(c contender, w workload) entry {
	return entry{c, w, backlog, timeDrain}
}

// timeDrain runs the clock from when the group that reads the source can work until the last event is written.
// The wait for the last commit is left out: it does not grow with the backlog, and in a run of a few seconds it
// would count against a peer that commits once a second.
func timeDrain(ctx context.Context, t *trial) (figures, error) {
	_, err := t.start(ctx, t.contender.groups[0])
	if err != nil {
		return nil, err
	}
	samples, err := t.watch(ctx, t.admin.ListEndOffsets, nil)
	if err != nil {
		return nil, err
	}
	return cost(samples[0], samples[len(samples)-1], t.workload.Events), nil
}

// field is the medians of each contender that takes a source to an output topic.
type field struct {
	rekeyApply, toTopic, inPlace, streams, flink figures
}

// race drains w with Orderly's paths and with the peers, and judges Orderly's memory.
func (r *rig) race(ctx context.Context, label string, w workload, middle, streams, flink contender) (field, error) {
	defer r.profiling()()
	f, err := r.measure(ctx, label, r.Runs,
		costing(orderly(3), w), draining(streams, w), costing(middle, w), draining(flink, w), costing(inPlace(), w))
	all := field{rekeyApply: f[0], streams: f[1], toTopic: f[2], flink: f[3], inPlace: f[4]}
	peak := highest(all.rekeyApply.of(peakRSS), all.toTopic.of(peakRSS), all.inPlace.of(peakRSS))
	r.report.atMost("Orderly's peak MiB per process", peak, memoryLimitMiB)
	return all, err
}

// times is one contender's figure as a multiple of another's.
func times(m metric, ours, theirs figures) float64 { return ours.of(m) / theirs.of(m) }

func (r *rig) standardBacklog() workload { return r.standard(2_000_000) }

func drain(ctx context.Context, r *rig) error {
	f, err := r.race(ctx, "standard", r.standardBacklog(), toTopic(), streams(), flink())
	r.raceTarget("rekey and apply: events/s, times Kafka Streams'", f.rekeyApply, f.streams, 2)
	r.raceTarget("rekey --to-topic: events/s, times Flink's", f.toTopic, f.flink, 1)
	r.raceTarget("apply --source: events/s, times Flink's", f.inPlace, f.flink, 1.5)
	r.report.atMost("apply --source: memory, times Flink's", times(peakRSS, f.inPlace, f.flink), 0.25)
	return err
}

// largeBacklog is shaped like events in production, which cost more to scan and to compress.
func (r *rig) largeBacklog() workload {
	w := r.standard(600_000)
	w.Size, w.UUIDs, w.VersionLast, w.codec = 1000, true, true, kgo.Lz4Compression()
	return w
}

func large(ctx context.Context, r *rig) error {
	f, err := r.race(ctx, "1 KB", r.largeBacklog(), toTopic().onRequest(), streams(), flink())
	r.raceTarget("rekey and apply: events/s, times Kafka Streams'", f.rekeyApply, f.streams, 2)
	r.raceTarget("apply --source: events/s, times Flink's", f.inPlace, f.flink, 1.5)
	return err
}

// distant is large with a round trip of 10 ms between each contender and the broker.
func distant(ctx context.Context, r *rig) error {
	broker, err := netip.ParseAddrPort(r.Brokers)
	if err != nil || !broker.Addr().IsLoopback() {
		return errors.Join(fmt.Errorf("--brokers is %s: this scenario needs one broker at 127.0.0.1:PORT", r.Brokers), err)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	r.via, err = startLink(ctx, broker, 10*time.Millisecond)
	if err != nil {
		return err
	}
	defer func() { r.via = "" }()
	f, err := r.race(ctx, "1 KB, 10 ms away", r.largeBacklog(), toTopic().onRequest(), streams(), flink().with(largeRequests))
	r.raceTarget("rekey and apply: events/s, times Kafka Streams'", f.rekeyApply, f.streams, 2)
	return err
}

// open interleaves a million orders, so that an order's row has gone cold when its next event comes.
func open(ctx context.Context, r *rig) error {
	w := r.standardBacklog()
	w.PerOrder, w.Live = 2, 1_000_000
	_, err := r.race(ctx, "1,000,000 open orders", w, toTopic().onRequest(), streams(), flink())
	return err
}

// replicated runs three brokers of its own on the same cores. Every topic has three replicas, and two must be in sync.
func replicated(ctx context.Context, r *rig) error {
	return r.onNewCluster(ctx, 3, func(r *rig) error {
		w := r.standard(1_000_000)
		err := r.warmBrokers(ctx, w)
		if err != nil {
			return err
		}
		_, err = r.race(ctx, "3 brokers, 3 replicas", w, toTopic().onRequest(), streams(), flink())
		return err
	})
}
