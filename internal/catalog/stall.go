package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/orderly/orderly/internal/kafka"
)

// stall is the failure of an instance that cannot commit at all: it is waiting to start, or has stopped.
type stall struct {
	Failure
	// Committed are the group's offsets then. Once one moves, some instance runs its partition.
	Committed map[int32]int64 `json:"committed"`
}

func stallKey(group string) string { return StageKey(group, "stall") }

// stallEvery bounds how often a stall is written, since the settings topic keeps every record.
const stallEvery = time.Minute

// StallReporter tells queries why a stage does not run. It is for one goroutine.
type StallReporter struct {
	Cluster *kafka.Cluster
	// Input is the topic whose events wait.
	Name, Group, Input string

	tried time.Time
}

// Report records a cause, if the stage has ever started. It does what it can: the log has the cause too.
func (r *StallReporter) Report(ctx context.Context, cause error) {
	if time.Since(r.tried) < stallEvery {
		return
	}
	r.tried = time.Now()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_ = r.write(ctx, fmt.Sprintf("%.*s", maxFailureBytes, cause))
}

func (r *StallReporter) write(ctx context.Context, text string) error {
	c, err := Open(ctx, r.Cluster, r.Name)
	if err != nil || !c.Settings.Has(stagePrefix+r.Group) {
		return err
	}
	progress, err := readProgress(ctx, r.Cluster, r.Group, r.Input)
	if err != nil {
		return err
	}
	_, err = kafka.Update(ctx, c.Settings, stallKey(r.Group), func(was *stall) (*stall, error) {
		now := time.Now().UTC()
		is := &stall{Failure{Since: now, At: now, Error: text}, progress.Committed}
		switch {
		case was == nil || !maps.Equal(was.Committed, is.Committed):
		case was.Error == text:
			return was, nil
		default:
			is.Since = was.Since
		}
		return is, nil
	})
	return err
}

// EndStall says that an instance of a stage runs.
func (c *Catalog) EndStall(ctx context.Context, group string) error {
	return c.Settings.Mark(ctx, false, stallKey(group))
}

// Progress returns a group's latest offsets in a topic, and the failures that hold them.
func (c *Catalog) Progress(ctx context.Context, group, topic string) (Progress, error) {
	progress, errProgress := readProgress(ctx, c.Cluster, group, topic)
	stalled, errStall := kafka.Setting[stall](c.Settings, stallKey(group))
	if stalled == nil {
		return progress, errors.Join(errProgress, errStall)
	}
	for p, offset := range progress.Committed {
		if offset == stalled.Committed[p] && stalled.At.After(progress.Failures[p].At) {
			progress.Failures[p] = stalled.Failure
		}
	}
	return progress, errProgress
}
