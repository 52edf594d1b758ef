package query

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"hash"
	"iter"
	"time"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/storage"

	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/internal/wait"
)

// View returns the table as a goka view that is running, until ctx ends. The view reads the DB's copy, so
// it has committed rows only, and is as current as Refresh or Follow keep that.
func (t *Table) View(ctx context.Context, codec goka.Codec) (*goka.View, error) {
	_, table, err := t.open()
	if err != nil {
		return nil, err
	}
	view, err := goka.NewView(nil, goka.Table(table.Topic.Name), codec,
		goka.WithViewConsumerSaramaBuilder(gokabridge.SilentConsumer),
		goka.WithViewTopicManagerBuilder(gokabridge.EmptyTopics(table.Topic.All()...)),
		goka.WithViewHasher(func() hash.Hash32 { return &placer{table: table.replica} }),
		goka.WithViewStorageBuilder(func(_ string, p int32) (storage.Storage, error) { return viewStorage{t, p}, nil }),
	)
	if err != nil {
		return nil, err
	}
	// goka drops the view's partitions as it stops, so it must not stop while they are asked about.
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer func() { context.AfterFunc(ctx, stop) }()
	go func() { _ = view.Run(running) }() // none of its parts can fail
	// The view counts as running as soon as one partition does.
	for !view.Recovered() || view.CurrentState() != goka.ViewStateRunning {
		if err := wait.Sleep(ctx, time.Millisecond); err != nil {
			return nil, err
		}
	}
	return view, nil
}

// placer is a hash whose sum is the key's partition. goka takes a hash's absolute value, where murmur2's
// placement masks it to 31 bits.
type placer struct {
	hash.Hash32
	table *replica
	key   []byte
}

func (h *placer) Write(data []byte) (int, error) {
	h.key = append(h.key, data...)
	return len(data), nil
}

func (h *placer) Sum32() uint32 { return uint32(h.table.home(h.key)) }

var errReadOnly = errors.New("a view of committed rows cannot be changed")

// viewStorage is one partition as goka's storage.
type viewStorage struct {
	table     *Table
	partition int32
}

func (viewStorage) Open() error                         { return nil }
func (viewStorage) Close() error                        { return nil }
func (viewStorage) MarkRecovered() error                { return nil }
func (viewStorage) GetOffset(none int64) (int64, error) { return none, nil }
func (viewStorage) SetOffset(int64) error               { return errReadOnly }
func (viewStorage) Set(string, []byte) error            { return errReadOnly }
func (viewStorage) Delete(string) error                 { return errReadOnly }
func (s viewStorage) Get(key string) ([]byte, error)    { return s.table.Get(key) }

func (s viewStorage) Has(key string) (bool, error) {
	row, err := s.Get(key)
	return row != nil, err
}

func (s viewStorage) Iterator() (storage.Iterator, error) { return s.IteratorWithRange(nil, nil) }

// IteratorWithRange takes start as a prefix if there is no limit, as goka's own storage does.
func (s viewStorage) IteratorWithRange(start, limit []byte) (storage.Iterator, error) {
	_, table, err := s.table.open()
	if err != nil {
		return nil, err
	}
	i := &viewIterator{index: index{table: table}, partition: s.partition, start: start, limit: limit}
	i.restart(start)
	return i, nil
}

type viewIterator struct {
	index        index
	partition    int32
	start, limit []byte

	next       func() (key, value []byte, ok bool)
	stop       func()
	key, value []byte
	err        error
}

func (i *viewIterator) restart(from []byte) {
	var prefix []byte
	if len(i.limit) == 0 {
		prefix = i.start
	}
	i.next, i.stop = iter.Pull2(func(yield func(key, value []byte) bool) {
		i.err = cmp.Or(i.err, i.index.scan(i.partition, prefix, from, func(key, value []byte) bool {
			return (len(i.limit) == 0 || bytes.Compare(key, i.limit) < 0) && yield(key, value)
		}))
	})
}

func (i *viewIterator) Next() (ok bool) {
	i.key, i.value, ok = i.next()
	return ok
}

func (i *viewIterator) Seek(key []byte) bool {
	i.stop()
	i.restart([]byte(max(string(key), string(i.start))))
	return i.Next()
}

func (i *viewIterator) Key() []byte            { return i.key }
func (i *viewIterator) Value() ([]byte, error) { return i.value, nil }
func (i *viewIterator) Err() error             { return i.err }
func (i *viewIterator) Release()               { i.stop() }
