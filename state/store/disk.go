package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/syndtr/goleveldb/leveldb"
	dberrors "github.com/syndtr/goleveldb/leveldb/errors"
	dbfilter "github.com/syndtr/goleveldb/leveldb/filter"
	"github.com/syndtr/goleveldb/leveldb/iterator"
	"github.com/syndtr/goleveldb/leveldb/opt"
	"github.com/syndtr/goleveldb/leveldb/storage"
	"github.com/syndtr/goleveldb/leveldb/util"
)

// ErrDamaged reports a directory whose files are corrupt. Closing the table removes it, and the next Open
// starts empty.
var ErrDamaged = errors.New("local state is damaged")

// ErrDisk reports any other failure of the disk, such as a full one.
var ErrDisk = errors.New("cannot use the state directory")

const diskFormat = 1

// Rows get a prefix, so that no key is reserved.
const markKey, rowPrefix = "m", "r"

func rowKey(stored []byte) []byte { return stored[len(rowPrefix):] }

// mark says what moment of which topic the disk holds. It is written in one transaction with the rows.
type mark struct {
	Format  int
	TopicID [16]byte
	Next    int64
	Current time.Time
}

type disk struct {
	Options
	db    atomic.Pointer[leveldb.DB] // nil until the first write, so that small tables cost no files
	files paced

	keys     filter
	complete atomic.Bool // keys has every key on disk
	closing  atomic.Bool
	filling  sync.WaitGroup
}

func openDisk(o Options) (*disk, mark, error) {
	d := &disk{Options: o}
	if m, ok := d.reopen(); ok {
		d.filling.Go(d.fillFilter)
		return d, m, nil
	}
	err := d.close(true)
	return &disk{Options: o}, mark{Format: diskFormat, TopicID: o.TopicID}, err
}

func (d *disk) reopen() (m mark, ok bool) {
	if _, err := os.Stat(d.Dir); err != nil || d.open() != nil {
		return m, false
	}
	data, err := d.db.Load().Get([]byte(markKey), nil)
	return m, err == nil && json.Unmarshal(data, &m) == nil && m.Format == diskFormat && m.TopicID == d.TopicID
}

func (d *disk) open() error {
	files, err := storage.OpenFile(d.Dir, false)
	if err != nil {
		return err
	}
	d.files.Storage = files
	db, err := leveldb.Open(&d.files, &opt.Options{
		Strict:                 opt.StrictAll,
		WriteBuffer:            max(d.CacheBytes/7, 64<<10),
		OpenFilesCacheCapacity: 128,
		Filter:                 dbfilter.NewBloomFilter(10),
		// An open file then keeps its index and filter, about two bytes per row. A block cache of this partition's
		// share would drop them, and every read would load them again.
		DisableBlockCache: true,
		// The pool never shrinks, and each partition has its own.
		DisableBufferPool: true,
		// Most bytes are fingerprints, which do not compress.
		Compression: opt.NoCompression,
		// Most rows are never read again, so merging less often is worth a slower read. A save makes about three
		// files, of which a read looks at one.
		DisableSeeksCompaction: true,
		CompactionL0Trigger:    48,
		WriteL0SlowdownTrigger: 72,
		WriteL0PauseTrigger:    96,
	})
	if err != nil {
		_ = files.Close() // the first error says more
		return err
	}
	d.keys = make(filter, max(d.CacheBytes/32, 1<<10))
	d.db.Store(db)
	return nil
}

func (d *disk) exists() bool { return d.db.Load() != nil }

func (d *disk) fillFilter() {
	it := d.iterate(nil, nil)
	defer it.Release()
	for it.Next() {
		if d.closing.Load() {
			return
		}
		d.keys.add(rowKey(it.Key()))
	}
	d.complete.Store(it.Error() == nil)
}

func (d *disk) mayHave(key []byte) bool {
	return d.exists() && (!d.complete.Load() || d.keys.mayHave(key))
}

func (d *disk) get(key []byte) ([]byte, error) {
	if !d.mayHave(key) {
		return nil, nil
	}
	value, err := d.db.Load().Get(append([]byte(rowPrefix), key...), nil)
	switch {
	case errors.Is(err, leveldb.ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, d.explain(err)
	case value == nil:
		return []byte{}, nil
	}
	return value, nil
}

func (d *disk) iterate(prefix, from []byte) iterator.Iterator {
	db := d.db.Load()
	if db == nil {
		return iterator.NewEmptyIterator(nil)
	}
	span := util.BytesPrefix(append([]byte(rowPrefix), prefix...))
	span.Start = append([]byte(rowPrefix), from...)
	return db.NewIterator(span, nil)
}

// write stores the rows atomically. A transaction writes table files directly, with no journal.
func (d *disk) write(rows []entry, m mark) error {
	d.files.urgent.Store(true)
	defer d.files.urgent.Store(false)
	if !d.exists() {
		if err := d.open(); err != nil {
			return d.explain(err)
		}
		d.complete.Store(true)
	}
	tx, err := d.db.Load().OpenTransaction()
	if err != nil {
		return d.explain(err)
	}
	defer tx.Discard()
	data, err := json.Marshal(m)
	if err == nil {
		err = tx.Put([]byte(markKey), data, nil)
	}
	key := []byte(rowPrefix)
	for i := 0; i < len(rows) && err == nil; i++ {
		key = append(key[:len(rowPrefix)], rows[i].key...)
		if rows[i].value != nil {
			d.keys.add(rowKey(key))
			err = tx.Put(key, rows[i].value, nil)
		} else if d.mayHave(rowKey(key)) {
			err = tx.Delete(key, nil)
		}
		if i%512 == 511 {
			runtime.Gosched() // for the reason that yielding gives
		}
	}
	if err == nil {
		err = tx.Commit()
	}
	return d.explain(err)
}

func (d *disk) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case dberrors.IsCorrupted(err) || errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("%w in %s: %w", ErrDamaged, d.Dir, err)
	default:
		return fmt.Errorf("%w %s: %w", ErrDisk, d.Dir, err)
	}
}

func (d *disk) close(destroy bool) (err error) {
	d.closing.Store(true)
	d.filling.Wait()
	if db := d.db.Swap(nil); db != nil {
		d.files.urgent.Store(true)
		err = errors.Join(db.Close(), d.files.Close())
	}
	if destroy {
		err = os.RemoveAll(d.Dir)
	}
	return d.explain(err)
}
