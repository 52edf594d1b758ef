package repair

import (
	"bytes"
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

// spool sorts values by key, and keeps the order of equal keys. What outgrows memory goes to a temporary directory.
// The zero value is ready.
type spool struct {
	count   uint64
	pending []spooled
	bytes   int
	dir     string
	db      *leveldb.DB
}

type spooled struct{ key, value []byte }

// add keeps key and value.
func (s *spool) add(key, value []byte) error {
	s.count++
	s.pending = append(s.pending, spooled{binary.BigEndian.AppendUint64(key, s.count), value})
	s.bytes += cap(key) + cap(value)
	if s.bytes < spoolBytes {
		return nil
	}
	return s.flush()
}

func (s *spool) flush() (err error) {
	if s.db == nil {
		if s.dir, err = os.MkdirTemp("", "orderly-quarantine-"); err == nil {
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
		return fmt.Errorf("sort the entries in the temporary directory; select fewer, or set TMPDIR: %w", err)
	}
	return nil
}

// each visits the values in order. The visitor may keep them, but must not change them.
func (s *spool) each(visit func(value []byte) error) error {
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

func (s *spool) close() (err error) {
	if s.db != nil {
		err = s.db.Close()
	}
	return errors.Join(err, os.RemoveAll(s.dir))
}
