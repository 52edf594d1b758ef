// Package erasure remembers which tenants and orders a pipeline has erased. It keeps salted hashes of their ids, in the
// pipeline's settings, and never forgets one.
package erasure

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
)

// Prefix starts the keys of all the settings of this package.
const Prefix = "erasure/"

const saltKey, markPrefix = Prefix + "salt", Prefix + "mark/"

// mark stands for a tenant or an order: a quick hash of hintBytes, and then the start of a SHA-256.
type mark [hintBytes + 16]byte

const hintBytes, hintBits = 3, 20

// Set is the erasures at one moment. It never changes. A nil Set is empty.
type Set struct {
	salt  string
	seed  uint64
	marks map[mark]bool
	// hints has a bit for each mark, which spares nearly every other record the SHA-256.
	hints []uint64
	// byTenant are the aggregates whose keys are tenants.
	byTenant []string
}

// Load returns the erasures in the settings as last read, or nil if there are none.
func Load(settings *kafka.Settings) (*Set, error) {
	keys := settings.Keys(markPrefix)
	if len(keys) == 0 {
		return nil, nil
	}
	salt, err := kafka.Setting[string](settings, saltKey)
	if err != nil || salt == nil {
		return nil, fmt.Errorf("setting %s: %w", saltKey, formats.ErrFormat)
	}
	s := newSet(*salt)
	for _, key := range keys {
		stored, err := hex.DecodeString(strings.TrimPrefix(key, markPrefix))
		if err != nil || len(stored) != len(mark{}) {
			return nil, fmt.Errorf("setting %s: %w", key, formats.ErrFormat)
		}
		s.add(mark(stored))
	}
	return s, nil
}

// Count returns the [Set.Len] that Load would give.
func Count(settings *kafka.Settings) int { return len(settings.Keys(markPrefix)) }

// Of returns a set of one order, or with an empty order of one tenant. It is not recorded.
func Of(tenant, order string) *Set {
	s := newSet("")
	s.add(s.markOf([]byte(tenant), []byte(order)))
	return s
}

// Add records the erasure of an order, or with an empty order of a tenant. Doing so again changes nothing.
func Add(ctx context.Context, settings *kafka.Settings, tenant, order string) error {
	salt, err := kafka.Update(ctx, settings, saltKey, func(salt *string) (*string, error) {
		if salt == nil {
			salt = new(rand.Text())
		}
		return salt, nil
	})
	if err != nil {
		return err
	}
	m := newSet(*salt).markOf([]byte(tenant), []byte(order))
	return settings.Mark(ctx, true, markPrefix+hex.EncodeToString(m[:]))
}

// Repeat has every stage go through its table again, by recording the erasure of a tenant that nobody has.
func Repeat(ctx context.Context, settings *kafka.Settings) error {
	return Add(ctx, settings, rand.Text(), "")
}

func newSet(salt string) *Set {
	return &Set{salt: salt, seed: xxh3.HashString(salt), marks: map[mark]bool{}, hints: make([]uint64, 1<<hintBits/64)}
}

func (s *Set) add(m mark) {
	hint := binary.LittleEndian.Uint32(m[:]) % (1 << hintBits)
	s.hints[hint/64] |= 1 << (hint % 64)
	s.marks[m] = true
}

func (s *Set) hintOf(tenant, order []byte) uint32 {
	hash := xxh3.HashSeed(tenant, s.seed)
	if len(order) > 0 {
		hash = xxh3.HashSeed(order, hash)
	}
	return uint32(hash % (1 << hintBits))
}

func (s *Set) markOf(tenant, order []byte) (m mark) {
	binary.LittleEndian.PutUint32(m[:], s.hintOf(tenant, order))
	sum := sha256.Sum256(orderkey.Append([]byte(s.salt), order, tenant))
	copy(m[hintBytes:], sum[:])
	return m
}

func (s *Set) marked(tenant, order []byte) bool {
	hint := s.hintOf(tenant, order)
	return s.hints[hint/64]&(1<<(hint%64)) != 0 && s.marks[s.markOf(tenant, order)]
}

// Len counts the erasures. None is ever taken back, so the count tells a later set of a pipeline from an earlier one.
func (s *Set) Len() int {
	if s == nil {
		return 0
	}
	return len(s.marks)
}

// Has reports whether an order is erased, by itself or with its tenant. With no order it asks only about the tenant.
func (s *Set) Has(tenant, order []byte) bool {
	return s != nil && (s.marked(tenant, nil) || len(order) > 0 && s.marked(tenant, order))
}

// WithAggregates returns a set that also has a tenant's windows in some aggregates, whose keys are tenants.
func (s *Set) WithAggregates(topics []string) *Set {
	if s == nil {
		return nil
	}
	wider := *s
	wider.byTenant = slices.Concat(s.byTenant, topics)
	return &wider
}

// Key is [Set.Has] for the ordering key of an order or of a window. No other is erased.
func (s *Set) Key(key []byte) bool {
	if s == nil {
		return false
	}
	if w, ok := formats.WindowOf(key); ok {
		return slices.Contains(s.byTenant, w.Aggregate) && s.Has([]byte(w.Key), nil)
	}
	order, tenant, ok := orderkey.Split(key)
	return ok && s.Has(tenant, order)
}

// Record is [Set.Has] for a record that has Orderly's headers, and the order id as its key.
func (s *Set) Record(r *formats.Record) bool {
	if s == nil {
		return false
	}
	headers, first := formats.FindOwn(r.Headers)
	if first < 0 {
		return false
	}
	tenant, _ := formats.CutTenant(&headers[first])
	return s.Has(tenant, r.Key)
}

// Source is [Set.Has] for a record of the source, given the ids that could be read from it. If the tenant could not,
// the record's key stands in for it, since a source is keyed by tenant.
func (s *Set) Source(r *formats.Record, tenant, order []byte) bool {
	if tenant == nil && len(r.Key) > 0 && !bytes.Equal(r.Key, order) && s.Has(r.Key, order) {
		return true
	}
	return s.Has(tenant, order)
}
