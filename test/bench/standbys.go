package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/state/order"
)

// standbys builds a large table, and then in each run adds an instance with an empty directory and kills the older
// one. It times how long live events of stored orders wait meanwhile. Its events are the table's orders.
func standbys(ctx context.Context, r *rig) error {
	c := toTopic().with("--standbys 1 --session-timeout 6s") // the least that a stock broker allows
	if r.skips(c) {
		return nil
	}
	var joins, deaths []figures
	err := r.withTrial(ctx, c, r.standard(20_000_000), live, func(ctx context.Context, t *trial) error {
		f := &fleet{trial: t}
		if err := f.prepare(ctx); err != nil {
			return err
		}
		probes, stop := t.startProbes(ctx)
		defer stop()
		for range t.LongRuns {
			join, err := f.scaleOut(ctx, probes)
			if err != nil {
				return err
			}
			death, err := f.failOver(ctx, probes)
			if err != nil {
				return err
			}
			log.Printf("scale-out: %s; failover: %s", join, death)
			joins, deaths = append(joins, join), append(deaths, death)
		}
		return nil
	})
	join, death := r.report.add("scale-out", c.label, joins), r.report.add("failover", c.label, deaths)
	r.report.atMost("longest pause in a scale-out, ms", join.of(pause), 2000)
	r.report.atMost("longest pause in a failover, beyond detection, ms", death.of(pause), 2000)
	return err
}

// fleet is a trial whose instances come and go.
type fleet struct {
	*trial
	launched int
	// doomed is the process that is being killed.
	doomed atomic.Int64
}

func (f *fleet) stateDir(n int) string { return filepath.Join(f.dir, f.name, strconv.Itoa(n)) }

// launch adds an instance, and returns a channel that gets the groups that it runs.
func (f *fleet) launch(ctx context.Context) (<-chan string, error) {
	commands, err := f.contender.commands(ctx, f.trial)
	if err != nil {
		return nil, err
	}
	f.launched++
	n, groups := f.launched, make(chan string, 1024)
	args := slices.Concat(commands[0], []string{"--brokers", f.Brokers, "--name", f.name, "--state-dir", f.stateDir(n)}, f.contender.tuning)
	p, err := startProcess(args, func(group string) { groups <- group }, func(err error) {
		if f.doomed.Load() < int64(n) {
			f.fail(err)
		}
	})
	if err == nil {
		f.processes = append(f.processes, p)
	}
	return groups, err
}

// prepare writes the orders' rows straight into the table, which is several times quicker than sending their events,
// and starts the first instance.
func (f *fleet) prepare(ctx context.Context) error {
	group := topology.SequenceGroup(f.name)
	if _, err := f.start(ctx, f.contender.groups...); err != nil {
		return err
	}
	if err := f.stop(); err != nil {
		return err
	}
	log.Printf("writing %d orders", f.workload.Events)
	if err := f.writeRows(ctx, catalog.TableTopic(group)); err != nil {
		return err
	}
	log.Print("restoring them")
	groups, err := f.launch(ctx)
	for running := ""; err == nil && running != group; {
		select {
		case running = <-groups:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

func (f *fleet) writeRows(ctx context.Context, table string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(f.Brokers), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DefaultProduceTopic(table),
		kgo.MaxBufferedRecords(200_000), kgo.ProducerLinger(50*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	failure := kgo.AbortingFirstErrPromise(client)
	rules, now := codecs.Schema{}.Rules(), time.Now()
	for n := int64(0); n < f.workload.Events && ctx.Err() == nil; n++ {
		tenant, id := storedOrder(n)
		var state order.State
		event := order.Event{Version: []byte("1"), Fingerprint: scatter(n) | 1, Digest: uint32(n) | 1, Source: order.Source{Offset: n, Millis: now.UnixMilli()}}
		rules.Step(&state, event, now.UnixMicro())
		key := orderkey.Append(make([]byte, 0, 96), id, tenant)
		row := &kgo.Record{Partition: kafka.Murmur2.Partition(id, f.workload.partitions), Key: key, Value: state.Append(key[len(key):]), Timestamp: now}
		client.Produce(ctx, row, failure.Promise())
	}
	return failure.Err()
}

// scatter is a bijection, so that orders are not written in the order of their keys.
func scatter(n int64) uint64 { return uint64(n+1) * 0x9E3779B97F4A7C15 }

func storedOrder(n int64) (tenant, id []byte) {
	return strconv.AppendInt([]byte("t"), n%100, 10), strconv.AppendUint(make([]byte, 0, 16), scatter(n), 36)
}

// awaitGroups polls the instances' groups until done accepts them, and returns when it had last asked in vain.
func (f *fleet) awaitGroups(ctx context.Context, done func(rekey, sequence kadm.DescribedGroup) bool) (before time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*patience)
	defer cancel()
	rekey, sequence := topology.RekeyGroup(f.name), topology.SequenceGroup(f.name)
	before = time.Now()
	err = wait.Every(sampleEvery).Until(ctx, func() (bool, error) {
		asked := time.Now()
		groups, err := f.admin.DescribeGroups(ctx, rekey, sequence)
		if err != nil || done(groups[rekey], groups[sequence]) {
			return true, err
		}
		before = asked
		return false, nil
	})
	return before, err
}

// sharedBy reports whether a group is stable, with so many members that all have partitions.
func sharedBy(members int, group kadm.DescribedGroup) bool {
	idle := func(m kadm.DescribedGroupMember) bool {
		assigned, ok := m.Assigned.AsConsumer()
		return !ok || len(assigned.Topics) == 0
	}
	return group.State == "Stable" && len(group.Members) == members && !slices.ContainsFunc(group.Members, idle)
}

func (f *fleet) scaleOut(ctx context.Context, probes *probes) (figures, error) {
	if _, err := probes.longestSince(ctx, time.Now()); err != nil {
		return nil, err
	}
	launched := time.Now()
	if _, err := f.launch(ctx); err != nil {
		return nil, err
	}
	shared, err := f.awaitGroups(ctx, func(rekey, sequence kadm.DescribedGroup) bool { return sharedBy(2, rekey) && sharedBy(2, sequence) })
	if err != nil {
		return nil, fmt.Errorf("wait for the new instance to take partitions: %w", err)
	}
	longest, err := probes.longestSince(ctx, launched)
	return figures{count: float64(f.workload.Events), pause: longest.Seconds() * 1000, lead: shared.Sub(launched).Seconds()}, err
}

// failOver counts from the moment that the broker first misses the instance, in either group.
func (f *fleet) failOver(ctx context.Context, probes *probes) (figures, error) {
	older, n := f.processes[0], f.launched-1
	f.doomed.Store(int64(n))
	killed := time.Now()
	if err := syscall.Kill(older.pid, syscall.SIGKILL); err != nil {
		return nil, err
	}
	<-older.done
	f.processes = f.processes[1:]
	detected, err := f.awaitGroups(ctx, func(rekey, sequence kadm.DescribedGroup) bool { return !sharedBy(2, rekey) || !sharedBy(2, sequence) })
	if err != nil {
		return nil, err
	}
	longest, err := probes.longestSince(ctx, detected)
	if err != nil {
		return nil, err
	}
	return figures{count: float64(f.workload.Events), pause: longest.Seconds() * 1000, lead: detected.Sub(killed).Seconds()}, os.RemoveAll(f.stateDir(n))
}
