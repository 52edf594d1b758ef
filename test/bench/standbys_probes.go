package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/wait"
)

const (
	// 1,000 probes a second reach every partition many times in any pause. Each reads the disk, so many more would
	// time a backlog on the cores that the restore shares.
	probesPerTick, probeTick = 10, 10 * time.Millisecond
	// aftermath is how long after a change its effects are watched for.
	aftermath = 3 * time.Second
)

// probes are the next versions of stored orders. An instance releases one only if it has the order's row.
type probes struct {
	mu sync.Mutex
	// unread has each probe's number by its value, until it arrives.
	unread        map[string]int
	sent, arrived []time.Time
}

// startProbes sends probes and reads them back, until stop is called. One that comes twice fails the trial.
func (t *trial) startProbes(ctx context.Context) (p *probes, stop func()) {
	p = &probes{unread: map[string]int{}}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, work := range []func(context.Context, *trial) error{p.send, p.read} {
		running.Go(func() {
			if err := work(ctx, t); ctx.Err() == nil {
				t.fail(err)
			}
		})
	}
	return p, func() {
		cancel()
		running.Wait()
	}
}

func (p *probes) send(ctx context.Context, t *trial) error {
	orders := t.workload.Events
	const stride = 1_000_003 // a prime, so that the probes cover old and new rows alike
	for tick := time.Tick(probeTick); ; <-tick {
		var records []*kgo.Record
		p.mu.Lock()
		for range probesPerTick {
			n := int64(len(p.sent))
			tenant, id := storedOrder(n * stride % orders)
			value := fmt.Appendf(nil, `{"tenant_id":%q,"order_id":%q,"version":%d}`, tenant, id, 2+n/orders)
			records = append(records, &kgo.Record{Topic: t.source, Key: tenant, Value: value})
			p.unread[string(value)] = len(p.sent)
			p.sent, p.arrived = append(p.sent, time.Now()), append(p.arrived, time.Time{})
		}
		p.mu.Unlock()
		if err := t.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
			return err
		}
	}
}

func (p *probes) read(ctx context.Context, t *trial) error {
	reader, err := kgo.NewClient(kgo.SeedBrokers(t.Brokers), kgo.ConsumeTopics(t.output), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return err
	}
	defer reader.Close()
	for err == nil {
		fetches := reader.PollFetches(ctx)
		err = fetches.Err()
		p.mu.Lock()
		for record := range fetches.RecordsAll() {
			n, expected := p.unread[string(record.Value)]
			if !expected {
				err = fmt.Errorf("the output has %s twice", record.Value)
			}
			p.arrived[n] = time.Now()
			delete(p.unread, string(record.Value))
		}
		p.mu.Unlock()
	}
	return err
}

// longestSince waits for the aftermath, and for every probe that was sent by then. It returns the longest that one
// has waited since a time.
func (p *probes) longestSince(ctx context.Context, since time.Time) (longest time.Duration, err error) {
	if err := wait.Sleep(ctx, aftermath); err != nil {
		return 0, err
	}
	p.mu.Lock()
	sent := len(p.sent)
	p.mu.Unlock()
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("an event has not arrived after %v", patience))
	defer cancel()
	err = wait.Every(sampleEvery).Until(ctx, func() (bool, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		return !slices.ContainsFunc(p.arrived[:sent], time.Time.IsZero), nil
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	var until time.Time
	for n, arrived := range p.arrived[:sent] {
		if waited := min(arrived.Sub(p.sent[n]), arrived.Sub(since)); waited > longest {
			longest, until = waited, arrived
		}
	}
	log.Printf("the longest wait was %v, until %s", longest.Round(time.Millisecond), until.Format("15:04:05.000"))
	return longest, err
}
