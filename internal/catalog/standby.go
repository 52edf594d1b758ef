package catalog

import (
	"context"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/kafka"
)

// Limit keeps a stage from reading a topic at or beyond given offsets. It lapses, in case its handback is killed.
type Limit struct {
	Topic   string          `json:"topic"`
	Offsets map[int32]int64 `json:"offsets"`
	Until   time.Time       `json:"until"`
}

func limitKey(group string) string { return StageKey(group, "limit") }

// Limit returns the limit that is in force for a stage, or nil.
func (c *Catalog) Limit(group string) (*Limit, error) {
	limit, err := kafka.Setting[Limit](c.Settings, limitKey(group))
	if limit == nil || time.Now().After(limit.Until) {
		return nil, err
	}
	return limit, nil
}

// SetLimit gives a stage a limit, or with nil lifts it.
func (c *Catalog) SetLimit(ctx context.Context, group string, limit *Limit) error {
	_, err := kafka.Update(ctx, c.Settings, limitKey(group), func(*Limit) (*Limit, error) { return limit, nil })
	return err
}

// SettledKey names the mark that a stage stood by with nothing of a partition delivered beyond its committed offset.
func SettledKey(group string, partition int32) string {
	return StageKey(group, fmt.Sprintf("settled/%d", partition))
}

// StandBy tells stages to leave their groups. Their marks of an earlier standby say nothing of this one.
func (c *Catalog) StandBy(ctx context.Context, groups ...string) error {
	if err := c.Settings.Refresh(ctx); err != nil {
		return err
	}
	for _, group := range groups {
		if c.Settings.Has(StandbyKey(group)) {
			continue
		}
		if err := c.Settings.Mark(ctx, false, c.Settings.Keys(StageKey(group, "settled/"))...); err != nil {
			return err
		}
		if err := c.Settings.Mark(ctx, true, StandbyKey(group)); err != nil {
			return err
		}
	}
	return nil
}
