package topology

import (
	"context"
	"errors"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
)

// boundary is the offsets of a source topic from which on its records are not the pipeline's.
type boundary struct {
	Offsets map[int32]int64 `json:"offsets"`
}

const retiredKey = "retired-at"

// HandedKey names the mark that a group's source was handed back.
func HandedKey(group string) string { return catalog.StageKey(group, "handed-back") }

func handedAtKey(group string) string { return catalog.StageKey(group, "handed-at") }

// SourceOffsets returns how far the pipeline has read one of its source's topics.
func (c *Catalog) SourceOffsets(ctx context.Context, source *Source, topic string) (map[int32]int64, error) {
	found, err := c.Cluster.Describe(ctx, topic)
	if err != nil {
		return nil, err
	}
	return c.Cluster.CommittedIn(ctx, source.Group(c.Name), found)
}

// RecordRetirement keeps how far the old topic was read, since Kafka expires the offsets of a topic that a group has left.
func (c *Catalog) RecordRetirement(ctx context.Context, offsets map[int32]int64) error {
	return c.recordBoundary(ctx, retiredKey, offsets)
}

// RetiredAt returns how far the retired topic was read, or nil if that is not known.
func (c *Catalog) RetiredAt(ctx context.Context, source *Source) (map[int32]int64, error) {
	offsets, err := c.boundary(ctx, retiredKey, source, source.Retired)
	if errors.Is(err, kafka.ErrNoTopic) {
		return nil, nil
	}
	return offsets, err
}

// RecordHandback records where the old group goes on.
func (c *Catalog) RecordHandback(ctx context.Context, source *Source, offsets map[int32]int64) error {
	group := source.Group(c.Name)
	if err := c.recordBoundary(ctx, handedAtKey(group), offsets); err != nil {
		return err
	}
	return c.Settings.Mark(ctx, true, HandedKey(group))
}

// HandedBack returns where the old group went on, or nil if the source was not handed back.
func (c *Catalog) HandedBack(ctx context.Context, source *Source) (map[int32]int64, error) {
	group := source.Group(c.Name)
	if !c.Settings.Has(HandedKey(group)) {
		return nil, nil
	}
	return c.boundary(ctx, handedAtKey(group), source, source.Topic)
}

func (c *Catalog) recordBoundary(ctx context.Context, key string, offsets map[int32]int64) error {
	if offsets == nil {
		offsets = map[int32]int64{} // nothing was read, which is not the same as unknown
	}
	_, err := kafka.Update(ctx, c.Settings, key, func(*boundary) (*boundary, error) { return &boundary{offsets}, nil })
	return err
}

// boundary falls back on the group's offsets, for a pipeline that recorded none.
func (c *Catalog) boundary(ctx context.Context, key string, source *Source, topic string) (map[int32]int64, error) {
	recorded, err := kafka.Setting[boundary](c.Settings, key)
	if err != nil {
		return nil, err
	} else if recorded != nil {
		return recorded.Offsets, nil
	}
	return c.SourceOffsets(ctx, source, topic)
}

func furthestKey(group string) string { return catalog.StageKey(group, "furthest") }

// RaiseFurthest records offsets up to which an instance that died may have delivered, and returns the highest so far.
func (c *Catalog) RaiseFurthest(ctx context.Context, group string, offsets map[int32]int64) (map[int32]int64, error) {
	raised, err := kafka.Update(ctx, c.Settings, furthestKey(group), func(b *boundary) (*boundary, error) {
		for partition, offset := range offsets {
			if b == nil {
				b = &boundary{map[int32]int64{}}
			}
			b.Offsets[partition] = max(b.Offsets[partition], offset)
		}
		return b, nil
	})
	if raised == nil {
		return nil, err
	}
	return raised.Offsets, nil
}
