package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log"
	"maps"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
)

// Both scenarios time a processor alone, on a topic that has what the sequencer would have written.

func example(name string, args ...string) contender {
	return contender{
		name: "runtime", label: "Orderly, examples/" + name, output: "." + name, needs: []string{".sequenced"}, groups: []string{"." + name},
		commands: func(ctx context.Context, t *trial) ([][]string, error) {
			binary, err := t.goCommand(ctx, "examples/"+name)
			return [][]string{append(append([]string{binary}, args...), t.profileFlags(name)...)}, err
		},
	}
}

// streamsRevenue commits as often as Orderly does under a backlog, since the clock runs until the last commit.
func streamsRevenue() contender {
	c := streams().with("partial-sums=false commit.interval.ms=500")
	c.java, c.needs = "windows", []string{".out", ".sequenced"}
	return c
}

// sequencedEvent is an event with the time of its source record.
type sequencedEvent struct {
	tenant, order string
	value         []byte
	at            time.Time
}

// sequenced spreads a workload's events evenly over ten minutes.
func sequenced(w workload, began time.Time) iter.Seq[sequencedEvent] {
	w.Disorder, w.Duplicates = 0, 0
	return func(yield func(sequencedEvent) bool) {
		at, step := began, 10*time.Minute/time.Duration(w.Events)
		for e := range w.All() {
			at = at.Add(step)
			if !yield(sequencedEvent{e.Tenant, e.Order, e.Value, at}) {
				return
			}
		}
	}
}

func (r *rig) produceSequenced(ctx context.Context, topic string, events iter.Seq[sequencedEvent]) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	promise := func(_ *kgo.Record, err error) {
		if err != nil {
			fail(err)
		}
	}
	origin := codecs.Position{Topic: "orders"}
	for e := range events {
		origin.Offset, origin.Timestamp = origin.Offset+1, e.at
		event := codecs.Event{Tenant: []byte(e.tenant), Version: []byte("1"), Origin: origin.AppendOrigin(nil), ID: strconv.AppendInt(nil, origin.Offset, 16)}
		record := &kgo.Record{Topic: topic, Key: []byte(e.order), Value: e.value, Headers: event.AppendHeaders(make([]codecs.Header, 0, 4))}
		r.client.Produce(ctx, record, promise)
		if ctx.Err() != nil {
			break
		}
	}
	return errors.Join(r.client.Flush(ctx), context.Cause(ctx))
}

// timeReading runs the clock from when the contender can work until its group has committed all of the source.
func (t *trial) timeReading(ctx context.Context) (figures, error) {
	if _, err := t.start(ctx, t.contender.groups[0]); err != nil {
		return nil, err
	}
	first, err := t.sample()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*patience)
	defer cancel()
	err = wait.Every(sampleEvery).Until(ctx, func() (bool, error) {
		offsets, err := t.admin.FetchOffsets(ctx, t.name+t.contender.groups[0])
		var read int64
		for _, o := range offsets[t.source] {
			read += max(o.At, 0)
		}
		return read >= t.workload.Events, err
	})
	last, sampleErr := t.sample()
	return cost(first, last, t.workload.Events), errors.Join(err, sampleErr)
}

// readOutput passes on the committed output until done says that it has it all.
func (t *trial) readOutput(ctx context.Context, done func(*kgo.Record) (bool, error)) (err error) {
	t.reader, err = kgo.NewClient(kgo.SeedBrokers(t.Brokers), kgo.ConsumeTopics(t.output), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	for err == nil {
		poll, cancel := context.WithTimeout(ctx, patience)
		fetches := t.reader.PollFetches(poll)
		cancel()
		for record := range fetches.RecordsAll() {
			if finished, err := done(record); finished || err != nil {
				return err
			}
		}
		err = fetches.Err()
	}
	return fmt.Errorf("audit of %s: %w", t.output, err)
}

type revenueWindow struct {
	tenant string
	start  int64
}

// revenueOf is the model that both contenders' results are checked against.
func revenueOf(events iter.Seq[sequencedEvent]) (map[revenueWindow]int64, error) {
	cents := map[revenueWindow]int64{}
	for e := range events {
		if !bytes.Contains(e.value, []byte(`"type":"paid"`)) {
			continue
		}
		var payment struct{ Data struct{ Cents int64 } }
		if err := json.Unmarshal(e.value, &payment); err != nil {
			return nil, err
		}
		cents[revenueWindow{e.tenant, e.at.Truncate(time.Minute).Unix()}] += payment.Data.Cents
	}
	return cents, nil
}

// auditRevenue closes the windows with a new payment of nothing for each tenant, and checks their results.
func (t *trial) auditRevenue(ctx context.Context, want map[revenueWindow]int64) error {
	time.Sleep(2 * time.Second) // Kafka Streams would drop the partial sums that these payments overtake
	began, open := time.Now(), maps.Clone(want)
	err := t.produceSequenced(ctx, t.source, func(yield func(sequencedEvent) bool) {
		for window := range want {
			if !yield(sequencedEvent{window.tenant, window.tenant, []byte(`{"type":"paid","data":{"cents":0}}`), began}) {
				return
			}
		}
	})
	if err != nil {
		return err
	}
	return t.readOutput(ctx, func(record *kgo.Record) (bool, error) {
		var result pipeline.Result[int64]
		err := json.Unmarshal(record.Value, &result)
		window := revenueWindow{result.Key, result.Start.Unix()}
		if cents, expected := open[window]; err != nil || !expected || cents != result.Value {
			return false, errors.Join(fmt.Errorf("%s is wrong or comes twice: the model has %d", record.Value, want[window]), err)
		}
		delete(open, window)
		return len(open) == 0, nil
	})
}

// warmRevenuePeer has the peer read one backlog again and again, so that none of its warm-up goes to loading.
func (r *rig) warmRevenuePeer(ctx context.Context, peer entry, events iter.Seq[sequencedEvent]) (err error) {
	log.Printf("warming %s", peer.contender.label)
	source := r.newName()
	defer func() { err = errors.Join(err, r.deleteTopics(ctx, source)) }()
	if err := r.createTopic(ctx, source, peer.workload.partitions); err != nil {
		return err
	}
	if err := r.produceSequenced(ctx, source, events); err != nil {
		return err
	}
	peer.run = func(ctx context.Context, t *trial) (figures, error) {
		t.source = source
		return t.timeReading(ctx)
	}
	return r.rehearse(ctx, peer, warmNewPeer)
}

// revenue sums the payments of each tenant and minute, in a backlog that is three hours old.
func revenue(ctx context.Context, r *rig) error {
	w := r.standard(5_000_000)
	events := sequenced(w, time.Now().Add(-3*time.Hour))
	want, err := revenueOf(events)
	if err != nil {
		return err
	}
	run := func(ctx context.Context, t *trial) (figures, error) {
		t.source = t.name + ".sequenced"
		if err := r.produceSequenced(ctx, t.source, events); err != nil {
			return nil, err
		}
		f, err := t.timeReading(ctx)
		if err != nil {
			return nil, err
		}
		return f, t.auditRevenue(ctx, want)
	}
	peer := entry{streamsRevenue(), w, live, run}
	if !r.skips(peer.contender) {
		if err := r.warmRevenuePeer(ctx, peer, events); err != nil {
			return err
		}
	}
	f, err := r.measure(ctx, "revenue", r.Runs, entry{example("revenue"), w, live, run}, peer)
	r.report.atLeast("events/s, times Kafka Streams'", times(perSecond, f[0], f[1]), 2)
	return err
}

// timers sets one for each of ten million orders. A few are due, and must be found among the rest.
func timers(ctx context.Context, r *rig) error {
	w := r.standard(10_000_000)
	w.PerOrder, w.Size = 1, 170
	const due = 1000
	run := func(ctx context.Context, t *trial) (figures, error) {
		t.source = t.name + ".sequenced"
		wanted := map[string]bool{}
		err := r.produceSequenced(ctx, t.source, func(yield func(sequencedEvent) bool) {
			for e := range sequenced(w, time.Now()) {
				if len(wanted) < due {
					e.at, wanted[e.order] = e.at.Add(-48*time.Hour), true
				}
				if !yield(e) {
					return
				}
			}
		})
		if err != nil {
			return nil, err
		}
		f, err := t.timeReading(ctx)
		if err != nil {
			return nil, err
		}
		err = t.readOutput(ctx, func(record *kgo.Record) (bool, error) {
			if !wanted[string(record.Key)] {
				return false, fmt.Errorf("the timer of order %s has fired early or twice", record.Key)
			}
			delete(wanted, string(record.Key))
			return len(wanted) == 0, nil
		})
		after, sampleErr := t.sample()
		f[peakRSS] = after.contender.peakMiB
		return f, errors.Join(err, sampleErr)
	}
	f, err := r.measure(ctx, number(float64(w.Events))+" timers", 1, entry{example("unpaid", "--wait", "24h"), w, live, run})
	r.report.atMost("peak MiB", f[0].of(peakRSS), memoryLimitMiB)
	return err
}
