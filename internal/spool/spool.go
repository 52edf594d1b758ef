// Package spool sorts more values than memory should hold.
package spool

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/syndtr/goleveldb/leveldb"
	"github.com/syndtr/goleveldb/leveldb/opt"
)

// spoolBytes is how much a spool holds in memory.
const spoolBytes = 4 << 20

// Spool sorts values by key, and keeps the order of equal keys. What outgrows memory goes to a temporary directory.
// The zero value is ready.
type Spool struct {
	// In is where the temporary directory is made. The default is the system's.
	In string

	count   uint64
	pending []spooled
	bytes   int
	dir     string
	db      *leveldb.DB
}

type spooled struct{ key, value []byte }

// Len counts the values.
func (s *Spool) Len() uint64 { return s.count }

// Add keeps key and value.
func (s *Spool) Add(key, value []byte) error {
	s.count++
	s.pending = append(s.pending, spooled{binary.BigEndian.AppendUint64(key, s.count), value})
	s.bytes += cap(key) + cap(value)
	if s.bytes < spoolBytes {
		return nil
	}
	return s.flush()
}

func (s *Spool) flush() (err error) {
	if s.db == nil {
		if s.dir, err = os.MkdirTemp(s.In, "orderly-sort-"); err == nil {
			s.db, err = leveldb.OpenFile(s.dir, &opt.Options{NoSync: true, WriteBuffer: 2 * spoolBytes})
		}
	}
	var batch leveldb.Batch
	for _, e := range s.pending {
		batch.Put(e.key, e.value)
	}
	s.pending, s.bytes = nil, 0
	if err == nil {
		err = s.db.Write(&batch, nil)
	}
	if err != nil {
		return fmt.Errorf("sort in %s; make room there, or select less: %w", cmp.Or(s.In, "the temporary directory, which TMPDIR sets"), err)
	}
	return nil
}

// Each visits the values in order. The visitor may keep them, but must not change them.
func (s *Spool) Each(visit func(value []byte) error) error {
	if s.db == nil {
		slices.SortFunc(s.pending, func(a, b spooled) int { return bytes.Compare(a.key, b.key) })
		for _, e := range s.pending {
			if err := visit(e.value); err != nil {
				return err
			}
		}
		return nil
	}
	if err := s.flush(); err != nil {
		return err
	}
	values := s.db.NewIterator(nil, &opt.ReadOptions{DontFillCache: true})
	defer values.Release()
	for values.Next() {
		if err := visit(bytes.Clone(values.Value())); err != nil {
			return err
		}
	}
	return values.Error()
}

// Close removes the temporary files.
func (s *Spool) Close() (err error) {
	if s.db != nil {
		err = s.db.Close()
	}
	return errors.Join(err, os.RemoveAll(s.dir))
}
