package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/wait"
)

// publishEvery is how often a failure that holds a watermark is committed, and how long it must have held it.
const publishEvery = time.Second

// holdup is a failure that keeps a lane's oldest record from finishing.
type holdup struct {
	sequence int64 // of that record's turn
	failure  catalog.Failure
}

// publishFailures tells queries of failures that are retried in memory, which no table shows.
// A lane that one holds commits its offsets unchanged, with the failure as their metadata.
func (s *session) publishFailures() error {
	if err := s.catalog.EndStall(s.admitting, s.group); err != nil {
		return err
	}
	for {
		if err := wait.Sleep(s.admitting, publishEvery); err != nil {
			return err
		}
		// While nothing succeeds, a lane may not have had its own attempt yet.
		shared := s.pauseCause()
		if s.failures.Load() > 0 {
			for _, l := range s.lanes {
				shared = cmp.Or(shared, l.firstError())
			}
		}
		for _, l := range s.lanes {
			l.publishFailure(shared)
		}
	}
}

// publishStop tells queries of the error, if there is one, that an instance stops with.
func (st *Stage) publishStop(ctx context.Context, err error) {
	if err == nil || st.config.Bare {
		return
	}
	stalls := catalog.StallReporter{Cluster: st.cluster, Name: st.catalog.Name, Group: st.group, Input: st.main.Topic}
	stalls.Report(context.WithoutCancel(ctx), fmt.Errorf("the stage has stopped: %w", err))
}

// firstError returns the last error of the oldest record in the window that has failed.
func (l *lane) firstError() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := l.first; c != nil; c = c.later {
		if !c.finished && c.lastErr != nil {
			return c.lastErr
		}
	}
	return nil
}

func (l *lane) publishFailure(shared error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	oldest := l.first
	if oldest == nil || time.Since(oldest.admitted) < publishEvery {
		return
	}
	cause := cmp.Or(oldest.lastErr, shared)
	if cause == nil {
		return
	}
	l.holdup = holdup{oldest.sequence, catalog.Failure{Since: oldest.admitted.UTC(), At: time.Now().UTC(), Error: cause.Error()}}
	l.ready.some = true
	signal(l.harvestable)
}

// withFailure adds to an offset's metadata the failure that still holds its lane, if there is one.
func (s *session) withFailure(partition int32, metadata string) string {
	l := s.lanes[partition]
	if l == nil {
		return metadata // the session is starting
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.first == nil || l.first.sequence != l.holdup.sequence {
		return metadata
	}
	return catalog.WithFailure(metadata, l.holdup.failure)
}
