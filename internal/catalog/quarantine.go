package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// resetPrefix is apart from a stage's own settings, since these must outlast them.
const resetPrefix = "reset/"

// resetMark is where the quarantine ended when a stage was last reset.
type resetMark struct {
	TopicID string          `json:"topic_id"`
	Ends    map[int32]int64 `json:"ends"`
}

// ReadQuarantine visits the quarantine's entries and repair notes, each partition's in order.
// A note can be in another partition than its entry. What a stage wrote before it was reset is left out.
func (c *Catalog) ReadQuarantine(ctx context.Context, visit func(*formats.Quarantined) error) error {
	spans, err := c.Cluster.Spans(ctx, QuarantineTopic(c.Name))
	if err != nil {
		return err
	}
	return c.ReadQuarantineIn(ctx, spans, func(q *formats.Quarantined, _ *formats.Position) error { return visit(q) })
}

// ReadQuarantineIn is [Catalog.ReadQuarantine] for given offsets. It also says where each entry ends.
func (c *Catalog) ReadQuarantineIn(ctx context.Context, spans map[int32]kafka.Span, visit func(*formats.Quarantined, *formats.Position) error) error {
	resets, err := c.resets(ctx)
	if err != nil {
		return err
	}
	var reader formats.QuarantineReader
	return c.Cluster.Read(ctx, QuarantineTopic(c.Name), spans, func(r *formats.Record) error {
		entry, err := reader.Read(r)
		if entry == nil || err != nil || r.Offset < resets[entry.Stage][r.Partition] {
			return err
		}
		return visit(entry, &r.Position)
	})
}

// resets returns, for each stage that was reset, the offsets from which its entries count.
func (c *Catalog) resets(ctx context.Context) (map[string]map[int32]int64, error) {
	keys := c.Settings.Keys(resetPrefix)
	if len(keys) == 0 {
		return nil, nil
	}
	found, err := c.Cluster.Find(ctx, QuarantineTopic(c.Name))
	topic := found[QuarantineTopic(c.Name)]
	if topic == nil {
		return nil, err
	}
	resets := map[string]map[int32]int64{}
	for _, key := range keys {
		mark, err := kafka.Setting[resetMark](c.Settings, key)
		if err != nil {
			return nil, err
		} else if topic.HasID(mark.TopicID) {
			resets[strings.TrimPrefix(key, resetPrefix)] = mark.Ends
		}
	}
	return resets, nil
}

// Entries visits each entry once, with the repair that has closed it if there is one, and each note of a command.
func (c *Catalog) Entries(ctx context.Context, visit func(*formats.Quarantined, Repaired) error) error {
	spans, err := c.Cluster.Spans(ctx, QuarantineTopic(c.Name))
	if err != nil {
		return err
	}
	var ledger Ledger
	err = c.ReadQuarantineIn(ctx, spans, func(q *formats.Quarantined, _ *formats.Position) error {
		if closes(q) {
			ledger.Add(q)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.ReadQuarantineIn(ctx, spans, func(q *formats.Quarantined, _ *formats.Position) error {
		if closes(q) || !ledger.Add(q) {
			return nil
		}
		return visit(q, ledger.Repaired(q.ID))
	})
}

// OpenEntries returns the ids of the entries that match, and are neither replayed nor discarded.
func (c *Catalog) OpenEntries(ctx context.Context, match func(*formats.Quarantined) bool) (open []string, err error) {
	err = c.Entries(ctx, func(q *formats.Quarantined, repaired Repaired) error {
		if q.Repair == "" && repaired.Action == "" && match(q) {
			open = append(open, q.ID)
		}
		return nil
	})
	return open, err
}

// VoidQuarantine takes all that a stopped stage has written out of the quarantine. Its open entries also get
// a note each, for those who follow the topic itself.
func (c *Catalog) VoidQuarantine(ctx context.Context, group string) error {
	topic, err := c.Cluster.Describe(ctx, QuarantineTopic(c.Name))
	if errors.Is(err, kafka.ErrNoTopic) {
		return nil
	} else if err != nil {
		return err
	}
	open, err := c.OpenEntries(ctx, func(q *formats.Quarantined) bool { return q.Stage == group })
	if err != nil {
		return err
	}
	for ids := range slices.Chunk(open, 1000) {
		var notes []*kgo.Record
		for _, id := range ids {
			note := formats.Quarantined{ID: id, Stage: group, Repair: formats.Discard, Message: "the stage was reset"}
			note.Record.Topic = RepairTopic(group)
			notes = append(notes, &kgo.Record{Topic: topic.Name, Headers: note.Encode(topic.MaxBytes())[0].Headers})
		}
		if err := c.Cluster.Client.ProduceSync(ctx, notes...).FirstErr(); err != nil {
			return fmt.Errorf("write to %s: %w", topic.Name, err)
		}
	}
	ends, err := c.Cluster.Ends(ctx, topic.Name)
	if err != nil {
		return err
	}
	_, err = kafka.Update(ctx, c.Settings, resetPrefix+group, func(*resetMark) (*resetMark, error) {
		return &resetMark{topic.HexID(), ends[topic.Name]}, nil
	})
	return err
}
