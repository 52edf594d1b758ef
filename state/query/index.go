package query

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/state/store"
)

// waitKind says where an event waits.
type waitKind byte

const (
	inQuarantine waitKind = iota
	inQueue               // a queue of a stage's table that is not the order's own
	unfinished            // a stage's input, at or past its committed offset
)

// waitEntry is one event that has not got past a stage.
type waitEntry struct {
	kind  waitKind
	stage string
	// partition and offset are the event's in the stage's input. since is in Unix milliseconds.
	partition     int32
	offset, since int64

	// queueKind and queue name the queue of an inQueue wait.
	queueKind formats.QueueKind
	queue     string

	// The rest is for an entry of the quarantine. release identifies its event if that had been released.
	id, reason, message, version, release string
}

func (w *waitEntry) texts() [7]*string {
	return [...]*string{&w.stage, &w.queue, &w.id, &w.reason, &w.message, &w.version, &w.release}
}

func (w *waitEntry) encode() []byte {
	row := kbin.AppendVarint([]byte{byte(w.kind), byte(w.queueKind)}, w.partition)
	row = kbin.AppendVarlong(kbin.AppendVarlong(row, w.offset), w.since)
	for _, text := range w.texts() {
		row = kbin.AppendVarintString(row, *text)
	}
	return row
}

func decodeWait(row []byte) waitEntry {
	in := kbin.Reader{Src: row}
	w := waitEntry{kind: waitKind(in.Int8()), queueKind: formats.QueueKind(in.Int8()), partition: in.Varint(), offset: in.Varlong(), since: in.Varlong()}
	for _, text := range w.texts() {
		*text = in.VarintString()
	}
	return w
}

// The first byte of an index row's key says what the row is.
const (
	byOrderRow = 'o' // order key and name: the wait
	byNameRow  = 'n' // name: the order key
	countRow   = 'c' // order key: how many waits it has, which spares most lookups a scan
	discardRow = 'd' // stage and release: an operator gave that event up
)

const (
	indexCacheBytes = 16 << 20
	// settleEvery is the number of rows after which the store gets the chance to move them to disk.
	settleEvery = 1024
)

// waitIndex finds by order the waits that Kafka does not keep by order. It is on disk, since there can be
// millions, and lasts for one run. Each wait has a name, by which its writer removes it.
type waitIndex struct {
	rows        *store.Table
	hasDiscards atomic.Bool

	mu      sync.Mutex // held by writers
	written int        // since the store could last save
	round   int        // rows written since the last rest
}

func openWaitIndex(dir string) (*waitIndex, error) {
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	rows, err := store.Open(store.Options{Dir: dir, CacheBytes: indexCacheBytes})
	return &waitIndex{rows: rows}, err
}

func (x *waitIndex) close() error { return x.rows.Destroy() }

func rowKey(kind byte, rest []byte) []byte { return append([]byte{kind}, rest...) }

// stageNames is what the names of a stage's waits of one kind start with.
func stageNames(kind waitKind, group string) []byte {
	return append(append([]byte{byte(kind)}, group...), 0)
}

// waitKey sorts by order key, which it escapes as that escapes an order id.
func waitKey(order, name []byte) []byte {
	return codecs.AppendOrderKey([]byte{byOrderRow}, order, name)
}

// put adds a wait, or replaces the one of that name.
func (x *waitIndex) put(name, order []byte, w waitEntry) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	was, err := x.rows.Get(rowKey(byNameRow, name))
	if err != nil {
		return err
	}
	x.write(waitKey(order, name), w.encode())
	if bytes.Equal(was, order) {
		return x.settle(settleEvery)
	}
	if was != nil {
		x.write(waitKey(was, name), nil)
		err = x.count(was, -1)
	}
	x.write(rowKey(byNameRow, name), order)
	return cmp.Or(err, x.count(order, 1), x.settle(settleEvery))
}

// drop removes a wait, if there is one of that name.
func (x *waitIndex) drop(name []byte) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	order, err := x.rows.Get(rowKey(byNameRow, name))
	if order == nil {
		return err
	}
	x.write(waitKey(order, name), nil)
	x.write(rowKey(byNameRow, name), nil)
	return cmp.Or(x.count(order, -1), x.settle(settleEvery))
}

func (x *waitIndex) count(order []byte, change int64) error {
	key := rowKey(countRow, order)
	row, err := x.rows.Get(key)
	n, _ := binary.Varint(row)
	row = nil
	if n+change > 0 {
		row = binary.AppendVarint(nil, n+change)
	}
	x.write(key, row)
	return err
}

func (x *waitIndex) write(key, value []byte) {
	x.rows.Load(key, value)
	x.written++
	x.round++
}

// settle lets the store save, once that many rows have been written.
func (x *waitIndex) settle(rows int) error {
	if x.written < rows {
		return nil
	}
	x.written = 0
	return x.rows.Loaded(0, time.Now())
}

// rest ends a round of changes.
func (x *waitIndex) rest() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	large := x.round > settleEvery
	x.round = 0
	if err := x.settle(0); err != nil || !large {
		return err
	}
	// Each lookup walks the rows that are not on disk yet. A scan of all rows has the store save them now.
	return x.rows.Scan(nil, nil, func(_, _ []byte) bool { return false })
}

// named returns the wait that has a name.
func (x *waitIndex) named(name []byte) (w waitEntry, found bool, err error) {
	order, err := x.rows.Get(rowKey(byNameRow, name))
	if order == nil {
		return w, false, err
	}
	row, err := x.rows.Get(waitKey(order, name))
	return decodeWait(row), row != nil, err
}

// names visits in order the names that start with prefix, from one on, and below another unless that is nil.
func (x *waitIndex) names(prefix, from, below []byte, visit func(name []byte) error) (failed error) {
	err := x.rows.Scan(rowKey(byNameRow, prefix), rowKey(byNameRow, from), func(key, _ []byte) bool {
		name := key[1:]
		if below != nil && bytes.Compare(name, below) >= 0 {
			return false
		}
		failed = visit(name)
		return failed == nil
	})
	return cmp.Or(failed, err)
}

// scan visits, by order key and until visit returns false, the waits of the order keys that start with prefix and
// are not below from.
func (x *waitIndex) scan(prefix, from []byte, visit func(order []byte, w waitEntry) bool) error {
	escape := func(key []byte) []byte { return codecs.AppendOrderPrefix([]byte{byOrderRow}, key) }
	return x.rows.Scan(escape(prefix), escape(from), func(key, row []byte) bool {
		order, _, _ := codecs.SplitOrderKey(key[1:])
		return visit(order, decodeWait(row))
	})
}

// orders visits the order keys that start with prefix and have a wait.
func (x *waitIndex) orders(prefix []byte, visit func(order []byte)) error {
	return x.rows.Scan(rowKey(countRow, prefix), nil, func(key, _ []byte) bool {
		visit(bytes.Clone(key[1:]))
		return true
	})
}

// waitsOf visits the waits of one order.
func (x *waitIndex) waitsOf(order []byte, visit func(waitEntry) error) (failed error) {
	count, err := x.rows.Get(rowKey(countRow, order))
	if count == nil {
		return err
	}
	err = x.rows.Scan(waitKey(order, nil), nil, func(_, row []byte) bool {
		failed = visit(decodeWait(row))
		return failed == nil
	})
	return cmp.Or(failed, err)
}

func discardKey(stage, release string) []byte {
	return rowKey(discardRow, []byte(stage+"\x00"+release))
}

// discard notes that an operator has told a stage to give a released event up.
func (x *waitIndex) discard(stage, release string) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.write(discardKey(stage, release), []byte{1})
	x.hasDiscards.Store(true)
	return x.settle(settleEvery)
}

func (x *waitIndex) discarded(stage, release string) (bool, error) {
	row, err := x.rows.Get(discardKey(stage, release))
	return row != nil, err
}

func (x *waitIndex) forgetDiscards() (failed error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	err := x.rows.Scan([]byte{discardRow}, nil, func(key, _ []byte) bool {
		x.write(key, nil)
		failed = x.settle(settleEvery)
		return failed == nil
	})
	return cmp.Or(failed, err)
}
