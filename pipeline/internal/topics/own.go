package topics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
)

// ErrStandby reports that a handback wants the stage out of its group.
var ErrStandby = errors.New("an operator has told the stage to stand by")

// Own is what a stage keeps in Kafka beside its offsets: its table, repair topic and quarantine, and its records in
// the pipeline's settings. It has two forms: kept has all of these, and none is for a stage with no topics.
type Own interface {
	// Exists is false for none. There is then no quarantine, and the group's next reader may be a plain consumer.
	Exists() bool
	// Refresh reads the settings again. It returns [ErrStandby] if they say so.
	Refresh(ctx context.Context) error
	// StandsBy and Limit return what a handback asked of the stage at the last Refresh.
	StandsBy() bool
	Limit() (*catalog.Limit, error)
	// Settled tells a handback that these partitions have nothing delivered beyond their committed offsets.
	Settled(ctx context.Context, partitions []int32) error
	// Erased reads the settings again, and returns what is erased. Erasures counts that, as of the last Refresh.
	Erased(ctx context.Context) (*erasure.Set, error)
	Erasures() int
	// ReportErased records that an instance's files have nothing of the first count erasures.
	ReportErased(ctx context.Context, instance string, count int) error
	// DropPosition deletes the copy of the group's offsets, which is only true while no instance runs.
	DropPosition(ctx context.Context) error
	// Upkeep returns the jobs that run beside a session with these partitions, until their context ends.
	// One of them calls noteHoldups at intervals, so that queries learn of failures that no table shows.
	Upkeep(partitions []int32, noteHoldups func(atLeast time.Duration)) []func(context.Context) error
	// Stopped records that the instance has left its group, with the error that stopped it, if any.
	Stopped(ctx context.Context, err error)

	// open makes the topics, for inputs of these partitions and this max.message.bytes.
	open(ctx context.Context, partitions int32, inputBytes int) error
	// update records changed topics, unless the change is one that the stage cannot go on with.
	update(ctx context.Context, needsRestart error) error
	// inputs are the stage's own topics that it reads.
	inputs() []string
	restore(ctx context.Context, partitions []int32) error
	// beginnings returns, by topic, the records of where the stage began.
	beginnings() (map[string]*catalog.Began, error)
	hadOffset(topic string, partition int32, began *catalog.Began) bool
	// started records that these partitions of each topic have offsets.
	started(ctx context.Context, lanes []int32, partitions map[string][]int32, began map[string]*catalog.Began) error
}

// none is the empty form of Own.
type none struct{ set *Set }

func (none) Exists() bool                                                      { return false }
func (none) Refresh(context.Context) error                                     { return nil }
func (none) StandsBy() bool                                                    { return false }
func (none) Limit() (*catalog.Limit, error)                                    { return nil, nil }
func (none) Settled(context.Context, []int32) error                            { return nil }
func (none) Erased(context.Context) (*erasure.Set, error)                      { return nil, nil }
func (none) Erasures() int                                                     { return 0 }
func (none) ReportErased(context.Context, string, int) error                   { return nil }
func (none) DropPosition(context.Context) error                                { return nil }
func (none) Upkeep([]int32, func(time.Duration)) []func(context.Context) error { return nil }
func (none) Stopped(context.Context, error)                                    {}
func (none) update(context.Context, error) error                               { return nil }
func (none) inputs() []string                                                  { return nil }
func (none) restore(context.Context, []int32) error                            { return nil }
func (none) beginnings() (map[string]*catalog.Began, error)                    { return nil, nil }
func (none) hadOffset(string, int32, *catalog.Began) bool                      { return false }

func (none) started(context.Context, []int32, map[string][]int32, map[string]*catalog.Began) error {
	return nil
}

// open gives the group its first offsets, which are its only record in Kafka. A file in the instance's directory has
// the start that it was given, so that it does not begin there again when Kafka has expired them.
func (n none) open(ctx context.Context, _ int32, _ int) error {
	s := n.set
	s.Rows = mirror.New(s.cluster, &kafka.Topic{}, s.config.Dir, 0)
	start := s.config.Start
	for _, name := range s.layout.startsAt() {
		topic := s.found[name]
		path := filepath.Join(s.config.Dir, "start-"+topic.HexID())
		committed, err := s.cluster.CommittedIn(ctx, s.layout.Group, topic)
		if err != nil {
			return err
		}
		earlier, _ := os.ReadFile(path) // a new directory has none
		if len(committed) == 0 && start != "" && string(earlier) == name+" "+string(start) {
			return fmt.Errorf("the offsets of group %s for %s are gone, most likely because it was stopped for longer than offsets.retention.minutes, "+
				"and --start %s would skip or repeat records. Give --start time:TIME, with the time that it stopped; or to begin anew, delete %s",
				s.layout.Group, name, start, path)
		}
		placed, err := start.Place(ctx, s.cluster, s.layout.Group, topic)
		if err != nil {
			return err
		}
		if placed {
			s.config.Log.Info("the group has committed nothing, so it begins at --start", "group", s.layout.Group, "start", cmp.Or(start, "oldest"))
		}
		if err := os.WriteFile(path, []byte(name+" "+string(start)), 0o600); err != nil {
			return fmt.Errorf("--state-dir: %w", err)
		}
	}
	return nil
}
