package query

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/state/store"
)

// The first byte of an index row's key says what the row is.
const (
	orderRow   = 'o' // order key: its waits
	spilledRow = 's' // order key and name: a wait that the order's row had no room for
	byNameRow  = 'n' // name: the order key
	byAgeRow   = 'a' // clock, time, order key and name: where the wait is
	discardRow = 'd' // stage and release: an operator gave that event up
)

// settleEvery is the number of rows after which the store gets the chance to move them to disk.
const settleEvery = 1024

// waitIndex finds by order and by age the waits that Kafka does not keep by order. It is on disk, since there can be
// millions, and lasts for one run. Each wait has a name, by which its writer removes it.
type waitIndex struct {
	rows        *store.Table
	hasDiscards atomic.Bool
	// erased is what the index must not have.
	erased atomic.Pointer[erasure.Set]
	// others counts the waits that are not in the quarantine.
	others atomic.Int64

	mu      sync.Mutex // held by writers
	written int        // since the store could last save
	round   int        // rows written since a rest last had the store save
}

func openWaitIndex(dir string, cacheBytes int) (*waitIndex, error) {
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	rows, err := store.Open(store.Options{Dir: dir, CacheBytes: cacheBytes})
	return &waitIndex{rows: rows}, err
}

func (x *waitIndex) close() error { return x.rows.Destroy() }

func rowKey(kind byte, rest []byte) []byte { return append([]byte{kind}, rest...) }

// stageNames is what the names of a stage's waits of one kind start with.
func stageNames(kind waitKind, group string) []byte {
	return append(append([]byte{byte(kind)}, group...), 0)
}

// spilledKey escapes the order key as that escapes an order id.
func spilledKey(order, name []byte) []byte {
	return orderkey.Append([]byte{spilledRow}, order, name)
}

// ageKeys is what the keys of the waits that began at one time start with.
func ageKeys(c clock, since int64) []byte {
	return binary.BigEndian.AppendUint64([]byte{byAgeRow, byte(c)}, uint64(since))
}

func ageKey(name, order []byte, w waitEntry) []byte {
	return orderkey.Append(ageKeys(w.clock(), max(w.since, 1)), order, name)
}

// put adds a wait, or replaces the one of that name.
func (x *waitIndex) put(name, order []byte, w waitEntry) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.erased.Load().Key(order) {
		return nil
	}
	encoded := w.encode()
	was, old, err := x.find(name)
	if err != nil || bytes.Equal(was, order) && bytes.Equal(old, encoded) {
		return err
	}
	if old != nil {
		if err := x.remove(name, was, decodeWait(old)); err != nil {
			return err
		}
	}
	waits, err := x.ofOrder(order)
	if err != nil {
		return err
	}
	if len(waits.inline) < maxInline {
		waits.inline = append(waits.inline, namedWait{name: name, wait: encoded})
	} else {
		waits.spilled++
		x.write(spilledKey(order, name), encoded)
	}
	if w.kind != inQuarantine {
		x.others.Add(1)
	}
	where := waitEntry{stage: w.stage, partition: w.partition, queue: w.queue}
	x.write(rowKey(orderRow, order), waits.encode())
	x.write(rowKey(byNameRow, name), order)
	x.write(ageKey(name, order, w), where.encode())
	return x.settle(settleEvery)
}

// drop removes a wait, if there is one of that name.
func (x *waitIndex) drop(name []byte) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	order, wait, err := x.find(name)
	if wait == nil {
		return err
	}
	return cmp.Or(x.remove(name, order, decodeWait(wait)), x.settle(settleEvery))
}

func (x *waitIndex) remove(name, order []byte, w waitEntry) error {
	waits, err := x.ofOrder(order)
	if err != nil {
		return err
	}
	if i := waits.find(name); i >= 0 {
		waits.inline = slices.Delete(waits.inline, i, i+1)
	} else {
		waits.spilled--
		x.write(spilledKey(order, name), nil)
	}
	if w.kind != inQuarantine {
		x.others.Add(-1)
	}
	x.write(rowKey(orderRow, order), waits.encode())
	x.write(rowKey(byNameRow, name), nil)
	x.write(ageKey(name, order, w), nil)
	return nil
}

func (x *waitIndex) ofOrder(order []byte) (orderWaits, error) {
	row, err := x.rows.Get(rowKey(orderRow, order))
	return decodeOrderWaits(row), err
}

// find returns the encoded wait that has a name, or nil, and its order.
func (x *waitIndex) find(name []byte) (order, wait []byte, err error) {
	order, err = x.rows.Get(rowKey(byNameRow, name))
	if order == nil {
		return nil, nil, err
	}
	waits, err := x.ofOrder(order)
	if err != nil {
		return nil, nil, err
	}
	if i := waits.find(name); i >= 0 {
		return order, waits.inline[i].wait, nil
	}
	wait, err = x.rows.Get(spilledKey(order, name))
	return order, wait, err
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
	if err := x.settle(0); err != nil || !large {
		return err
	}
	x.round = 0
	// Each scan walks the rows that are not on disk yet. A scan of all rows has the store save them now.
	return x.rows.Scan(nil, nil, func(_, _ []byte) bool { return false })
}

// named returns the wait that has a name.
func (x *waitIndex) named(name []byte) (w waitEntry, found bool, err error) {
	_, wait, err := x.find(name)
	return decodeWait(wait), wait != nil, err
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

// orders visits in order, until visit returns false, the order keys that have a wait, start with prefix and are not
// below from. The bytes are valid only during the call.
func (x *waitIndex) orders(prefix, from []byte, visit func(order []byte, waits orderWaits) bool) error {
	return x.rows.Scan(rowKey(orderRow, prefix), rowKey(orderRow, from), func(key, row []byte) bool {
		return visit(key[1:], decodeOrderWaits(row))
	})
}

// byAge visits the waits of one clock by time and order key, from a place on and until visit returns false.
// A wait has only its stage, partition, queue and time.
func (x *waitIndex) byAge(c clock, from place, visit func(order []byte, w waitEntry) bool) error {
	head := ageKeys(c, from.since)
	return x.rows.Scan(head[:2], orderkey.AppendPrefix(head, from.key), func(key, row []byte) bool {
		order, _, _ := orderkey.Split(key[len(head):])
		w := decodeWait(row)
		w.since = int64(binary.BigEndian.Uint64(key[2:]))
		return visit(order, w)
	})
}

// each visits the waits that an order's row stands for.
func (x *waitIndex) each(order []byte, waits orderWaits, visit func(waitEntry) error) (failed error) {
	for _, w := range waits.inline {
		if err := visit(decodeWait(w.wait)); err != nil {
			return err
		}
	}
	if waits.spilled == 0 {
		return nil
	}
	err := x.rows.Scan(spilledKey(order, nil), nil, func(_, row []byte) bool {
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
