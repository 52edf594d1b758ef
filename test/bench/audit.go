package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/load"
)

// audit reads the committed output, from where the last audit ended, and fails
// unless it is exactly spec's. It passes each record to each, if that is set.
func (t *trial) audit(ctx context.Context, spec load.Spec, each func(*kgo.Record)) (err error) {
	if t.reader == nil {
		t.reader, err = kgo.NewClient(kgo.SeedBrokers(t.Brokers), kgo.ConsumeTopics(t.output),
			kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		if err != nil {
			return err
		}
	}
	checker := load.NewChecker(spec)
	for lastRead := time.Now(); ; {
		wait := patience
		if checker.Seen() >= spec.Events {
			wait = 200 * time.Millisecond // for any surplus
		}
		poll, cancel := context.WithTimeout(ctx, wait)
		fetches := t.reader.PollFetches(poll)
		cancel()
		if fetches.NumRecords() > 0 {
			lastRead = time.Now()
		}
		for record := range fetches.RecordsAll() {
			checker.See(record.Key, t.workload.encoding.original(record.Value))
			if each != nil {
				each(record)
			}
		}
		err = fetches.Err()
		if errors.Is(err, context.DeadlineExceeded) {
			err = checker.Err()
			if err == nil && t.settled(ctx) {
				return nil
			} else if err == nil && time.Since(lastRead) > patience {
				err = errors.New("a transaction stays open after the last event")
			}
		}
		if err != nil {
			return fmt.Errorf("audit of %s: %w", t.output, err)
		}
	}
}
