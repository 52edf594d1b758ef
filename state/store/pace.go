package store

import (
	"bufio"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/syndtr/goleveldb/leveldb/storage"
)

// mergers bounds the compactions that run at once in the process. A table's partitions fill at one rate, so they all
// compact together, and every goroutine that a request wakes would then queue behind all of them.
var mergers = make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1))

// paced is a directory whose compactions take turns, a file at a time.
type paced struct {
	storage.Storage
	// urgent is true while a save or a close may be waiting for the files, which then take no turn.
	urgent atomic.Bool
	// merging is true while a compaction has a turn or waits for one.
	merging atomic.Bool
}

func (p *paced) Create(fd storage.FileDesc) (storage.Writer, error) {
	file, err := p.Storage.Create(fd)
	if err != nil || fd.Type != storage.TypeTable {
		return file, err
	}
	endTurn := func() {}
	if !p.urgent.Load() {
		p.merging.Store(true)
		mergers <- struct{}{}
		endTurn = sync.OnceFunc(func() {
			<-mergers
			p.merging.Store(false)
		})
	}
	return &tableFile{bufio.NewWriterSize(yielding{file}, writeBuffer), file, endTurn}, nil
}

// writeBuffer saves system calls, since goleveldb writes each block of 4 KiB by itself.
const writeBuffer = 64 << 10

// yielding lets other goroutines run after each write. A lane that wakes from a read of the disk would otherwise wait
// for a whole time slice of every partition that is being saved.
type yielding struct{ storage.Writer }

func (y yielding) Write(data []byte) (int, error) {
	defer runtime.Gosched()
	return y.Writer.Write(data)
}

// tableFile ends its turn when only the disk is left to wait for.
type tableFile struct {
	*bufio.Writer
	file    storage.Writer
	endTurn func()
}

func (f *tableFile) Sync() error {
	err := f.Flush()
	f.endTurn()
	return errors.Join(err, f.file.Sync())
}

func (f *tableFile) Close() error {
	err := f.Flush()
	f.endTurn()
	return errors.Join(err, f.file.Close())
}
