package store

import (
	"testing"

	"github.com/syndtr/goleveldb/leveldb/storage"
)

// It is not parallel, since it takes every turn of the process.
func TestACompactionTakesATurnUnlessASaveWaitsForIt(t *testing.T) {
	files := &paced{Storage: storage.NewMemStorage()}
	var number int64
	create := func() storage.Writer {
		number++
		file, err := files.Create(storage.FileDesc{Type: storage.TypeTable, Num: number})
		if err != nil {
			t.Fatal(err)
		}
		return file
	}
	var open []storage.Writer
	for range cap(mergers) {
		open = append(open, create())
	}
	if len(mergers) != cap(mergers) {
		t.Errorf("%d of %d turns are taken", len(mergers), cap(mergers))
	}
	files.urgent.Store(true)
	open = append(open, create()) // or it would block
	if err := open[0].Sync(); err != nil || len(mergers) != cap(mergers)-1 {
		t.Errorf("%d turns are taken after a sync: %v", len(mergers), err)
	}
	for _, file := range open {
		if err := file.Close(); err != nil {
			t.Error(err)
		}
	}
	if len(mergers) != 0 {
		t.Errorf("%d turns are still taken", len(mergers))
	}
}
