package topics

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/wait"
)

// Foreign is the copy of a table that the stage only reads.
type Foreign struct {
	Rows *mirror.Mirror
	// Whole is true for a lookup, which needs every partition.
	Whole bool

	set *Set
	// placements are those that a lookup tries. misfits has a bit for each that a row has contradicted.
	placements []Placement
	misfits    atomic.Uint32

	catchingUp sync.Mutex
	held       []int32
	// covered are the input offsets below which the copy is known to be no older than the record.
	covered atomic.Pointer[kafka.Offsets]
}

func (s *Set) newForeign(rows *mirror.Mirror, whole bool) *Foreign {
	others := slices.DeleteFunc(slices.Clone(usual), func(p Placement) bool { return p.Name == s.Placement.Name })
	return &Foreign{Rows: rows, Whole: whole, set: s, placements: append([]Placement{s.Placement}, others...)}
}

// restored notes the partitions that a session holds, and how the table's last rows are placed.
func (f *Foreign) restored(ctx context.Context, held []int32) error {
	f.catchingUp.Lock()
	defer f.catchingUp.Unlock()
	f.held = held
	f.covered.Store(nil)
	if !f.Whole {
		return nil
	}
	last, err := f.set.sample(ctx, f.Rows.Topic)
	for key, partition := range last.keys {
		f.see([]byte(key), partition)
	}
	return err
}

func (f *Foreign) see(key []byte, partition int32) {
	for i, p := range f.placements {
		if f.misfits.Load()&(1<<i) == 0 && isRow(key) && p.Rule.Partition(key, f.Rows.Topic.Partitions) != partition {
			f.misfits.Or(1 << i)
		}
	}
}

// Follow keeps the copy current until ctx ends.
func (f *Foreign) Follow(ctx context.Context) error {
	return f.Rows.Tap(ctx, func(partition int32, records []*kgo.Record, load func() error) error {
		for i := 0; f.Whole && i < len(records); i++ {
			f.see(records[i].Key, partition)
		}
		return load()
	})
}

// Find returns a row of a whole table, or nil. It looks where the table's own rows say that the key belongs. If they fit
// no placement, as when rows go by another key than their records, it looks everywhere.
func (f *Foreign) Find(key []byte) (row []byte, err error) {
	misfits := f.misfits.Load()
	unplaced := misfits == 1<<len(f.placements)-1
	for i, p := range f.placements {
		if row == nil && err == nil && (unplaced || misfits&(1<<i) == 0) {
			row, err = f.Rows.Table(p.Rule.Partition(key, f.Rows.Topic.Partitions)).Get(key)
		}
	}
	for p := int32(0); unplaced && p < f.Rows.Topic.Partitions && row == nil && err == nil; p++ {
		row, err = f.Rows.Table(p).Get(key)
	}
	return row, err
}

// Await returns once the copy has every row that was committed before an input's record, or together with it.
// One wait serves all the records that the inputs have at that time.
func (f *Foreign) Await(ctx context.Context, record *formats.Position) error {
	if f.covers(record) {
		return nil
	}
	f.catchingUp.Lock()
	defer f.catchingUp.Unlock()
	if f.covers(record) {
		return nil
	}
	cluster := f.set.cluster
	readable, err := cluster.StableEnds(ctx, f.set.layout.Declared()...)
	if err != nil {
		return err
	}
	spans, err := cluster.Spans(ctx, f.Rows.Topic.Name)
	if err != nil {
		return err
	}
	behind := func(p int32) bool {
		next, _ := f.Rows.Table(p).Position()
		return max(next, spans[p].From) < spans[p].To
	}
	poll := wait.Backoff{First: 500 * time.Microsecond, Max: 10 * time.Millisecond}
	if err := poll.Until(ctx, func() (bool, error) { return !slices.ContainsFunc(f.held, behind), nil }); err != nil {
		return fmt.Errorf("wait for table %s: %w", f.Rows.Topic.Name, err)
	}
	f.covered.Store(&readable)
	return nil
}

func (f *Foreign) covers(record *formats.Position) bool {
	if f.set.layout.Input(record.Topic) < 0 {
		return true // a timer or a visit has no place in an input
	}
	covered := f.covered.Load()
	return covered != nil && record.Offset < (*covered)[record.Topic][record.Partition]
}

// checkJoins refuses a join that could find no row, since the table's stage keeps them under other keys.
func (k *kept) checkJoins() error {
	stages, err := k.catalog.Stages()
	for _, stage := range stages {
		if stage.OwnKeys && slices.Contains(k.set.layout.BareJoins, stage.Table) {
			return fmt.Errorf("stage %s does not keep its rows under their records' keys, so a goka.Join of %s would find none. "+
				"Join the order table with codecs.StateCodec, or read it through sequence.Orders or sequence.Rows", stage.Group, stage.Table)
		}
	}
	return err
}
