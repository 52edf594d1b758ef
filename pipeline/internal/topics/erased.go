package topics

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/statedir"
	"github.com/orderly/orderly/state/store"
)

func (k *kept) Erased(ctx context.Context) (*erasure.Set, error) {
	if err := k.catalog.Settings.Refresh(ctx); err != nil {
		return nil, err
	}
	erased, err := erasure.Load(k.catalog.Settings)
	return erased.WithAggregates(k.set.layout.ByTenant), err
}

func (k *kept) Erasures() int { return erasure.Count(k.catalog.Settings) }

func (k *kept) ReportErased(ctx context.Context, instance string, count int) error {
	report := &catalog.Scrubbed{Erasures: count, Retain: k.set.config.Retain}
	_, err := kafka.Update(ctx, k.catalog.Settings, catalog.ScrubbedKey(k.set.layout.Group, instance), func(*catalog.Scrubbed) (*catalog.Scrubbed, error) {
		return report, nil
	})
	return err
}

// erasable returns the copies of the tables of the pipeline's stages, which are those that erasures reach.
func (s *Set) erasable() []*mirror.Mirror {
	copies := []*mirror.Mirror{s.Rows}
	k, ok := s.Own.(*kept)
	if !ok {
		return copies
	}
	stages, _ := k.catalog.Stages() // the stage that cannot read its own record says so
	for name, table := range s.Foreign {
		if slices.ContainsFunc(stages, func(stage *catalog.Stage) bool { return stage.Table == name }) {
			copies = append(copies, table.Rows)
		}
	}
	return copies
}

// RemoveStale deletes the files that have not had count erasures and that nothing would rewrite: those of partitions
// that have moved away, and of instances that shared the state directory and have stopped.
func (s *Set) RemoveStale(count int) error {
	err := statedir.EachIdle(s.config.Dir, func(dir string) error { return mirror.RemoveStaleIn(dir, count) })
	for _, table := range s.erasable() {
		err = errors.Join(err, table.RemoveStale(count))
	}
	if err != nil {
		return fmt.Errorf("%w %s: %w", store.ErrDisk, s.config.Dir, err)
	}
	return nil
}

// Scrubbed reports whether all the copies that the instance follows have had count erasures.
func (s *Set) Scrubbed(count int) bool {
	return !slices.ContainsFunc(s.erasable(), func(table *mirror.Mirror) bool { return !table.Scrubbed(count) })
}
