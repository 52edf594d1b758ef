package kafka

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
)

const settingsFormat = 1

// Settings is a small key-value store on a topic with one partition, which is never compacted.
//
// Each record proposes the next revision of its key, and the first proposal counts. So processes that start
// at once agree, with no lock.
type Settings struct {
	cluster *Cluster
	topic   string

	mu     sync.Mutex
	next   int64
	values map[string]setting
}

type setting struct {
	Format   int             `json:"format"`
	Revision int             `json:"revision"`
	Value    json.RawMessage `json:"value,omitempty"`

	created, changed time.Time
}

// Settings reads the store on a topic. It returns [ErrNoTopic] if there is none.
func (c *Cluster) Settings(ctx context.Context, topic string) (*Settings, error) {
	if _, err := c.Describe(ctx, topic); err != nil {
		return nil, err
	}
	s := &Settings{cluster: c, topic: topic, values: map[string]setting{}}
	return s, s.Refresh(ctx)
}

// Refresh reads what other processes have written. Unlike a [Tail], it fails if a record has been deleted.
func (s *Settings) Refresh(ctx context.Context) error {
	ends, err := s.cluster.Ends(ctx, s.topic)
	if err != nil {
		return err
	}
	s.mu.Lock()
	unread := Span{s.next, ends[s.topic][0]}
	s.mu.Unlock()
	return s.cluster.Read(ctx, s.topic, map[int32]Span{0: unread}, func(r *formats.Record) error {
		var proposed setting
		if json.Unmarshal(r.Value, &proposed) != nil || proposed.Format != settingsFormat {
			return fmt.Errorf("setting at %v: %w", r.Position, formats.ErrFormat)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if was := s.values[string(r.Key)]; proposed.Revision == was.Revision+1 {
			proposed.created, proposed.changed = was.created, r.Timestamp
			if was.Value == nil {
				proposed.created = r.Timestamp
			}
			s.values[string(r.Key)] = proposed
		}
		s.next = max(s.next, r.Offset+1)
		return nil
	})
}

func (s *Settings) get(key string) setting {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.values[key]
}

// Has reports whether a key has a value.
func (s *Settings) Has(key string) bool { return s.get(key).Value != nil }

// Written returns since when a key has had a value, and when that last changed. Both are zero if it has none.
func (s *Settings) Written(key string) (created, changed time.Time) {
	stored := s.get(key)
	if stored.Value == nil {
		return created, changed
	}
	return stored.created, stored.changed
}

// Keys returns the keys with a value that start with prefix, sorted.
func (s *Settings) Keys(prefix string) (keys []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, v := range s.values {
		if v.Value != nil && strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Setting returns a key's value as last read, or nil.
func Setting[T any](s *Settings, key string) (*T, error) { return decodeSetting[T](key, s.get(key)) }

func decodeSetting[T any](key string, stored setting) (value *T, err error) {
	if stored.Value != nil && json.Unmarshal(stored.Value, &value) != nil {
		return nil, fmt.Errorf("setting %s: %w", key, formats.ErrFormat)
	}
	return value, nil
}

// Update replaces a key's value with what change makes of it; nil is no value. If another process wrote
// first, change is called again with that value. It returns the value that is then stored.
func Update[T any](ctx context.Context, s *Settings, key string, change func(old *T) (*T, error)) (*T, error) {
	if err := s.Refresh(ctx); err != nil {
		return nil, err
	}
	var proposed json.RawMessage
	for attempt := 0; ; attempt++ {
		stored := s.get(key)
		value, err := decodeSetting[T](key, stored)
		if err != nil || attempt > 0 && bytes.Equal(stored.Value, proposed) {
			return value, err
		}
		if value, err = change(value); err != nil {
			return nil, err
		}
		proposed = nil
		if value != nil {
			if proposed, err = json.Marshal(value); err != nil {
				return nil, err
			}
		}
		if bytes.Equal(stored.Value, proposed) {
			return value, nil
		}
		if err := s.propose(ctx, proposed, map[string]int{key: stored.Revision}); err != nil {
			return nil, err
		}
	}
}

// Mark gives each key a value, or with present false takes it away.
func (s *Settings) Mark(ctx context.Context, present bool, keys ...string) error {
	revisions := map[string]int{}
	for _, key := range keys {
		if stored := s.get(key); present != (stored.Value != nil) {
			revisions[key] = stored.Revision
		}
	}
	if len(revisions) == 0 {
		return nil
	}
	if present {
		return s.propose(ctx, json.RawMessage("true"), revisions)
	}
	return s.propose(ctx, nil, revisions)
}

// propose offers one value to follow the given revision of each key.
func (s *Settings) propose(ctx context.Context, value json.RawMessage, revisions map[string]int) error {
	var records []*kgo.Record
	for key, revision := range revisions {
		data, err := json.Marshal(setting{Format: settingsFormat, Revision: revision + 1, Value: value})
		if err != nil {
			return err
		}
		records = append(records, &kgo.Record{Topic: s.topic, Key: []byte(key), Value: data})
	}
	if err := s.cluster.Client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return fmt.Errorf("write to %s: %w", s.topic, err)
	}
	return s.Refresh(ctx)
}
