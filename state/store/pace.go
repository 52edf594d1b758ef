package store

import (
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
}

func (p *paced) Create(fd storage.FileDesc) (storage.Writer, error) {
	file, err := p.Storage.Create(fd)
	if err != nil || fd.Type != storage.TypeTable || p.urgent.Load() {
		return file, err
	}
	mergers <- struct{}{}
	return &pacedFile{file, sync.OnceFunc(func() { <-mergers })}, nil
}

// pacedFile ends its turn when only the disk is left to wait for.
type pacedFile struct {
	storage.Writer
	endTurn func()
}

func (f *pacedFile) Sync() error {
	f.endTurn()
	return f.Writer.Sync()
}

func (f *pacedFile) Close() error {
	f.endTurn()
	return f.Writer.Close()
}
