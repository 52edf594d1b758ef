package store

import (
	"errors"
	"os"
	"path/filepath"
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
	if !files.merging.Load() {
		t.Error("a directory with an open compaction does not say so")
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
	if len(mergers) != 0 || files.merging.Load() {
		t.Errorf("%d turns are still taken, and merging is %v", len(mergers), files.merging.Load())
	}
}

func TestATableFileHasAllItsBytesAfterASync(t *testing.T) {
	dir := t.TempDir()
	disk, err := storage.OpenFile(dir, false)
	if err != nil {
		t.Fatal(err)
	}
	defer disk.Close()
	name := storage.FileDesc{Type: storage.TypeTable, Num: 1}
	file, err := (&paced{Storage: disk}).Create(name)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	_, errWrite := file.Write([]byte("block"))
	errSync := file.Sync()
	stored, errRead := os.ReadFile(filepath.Join(dir, name.String()))
	if err := errors.Join(errWrite, errSync, errRead); err != nil || string(stored) != "block" {
		t.Errorf("the file has %q: %v", stored, err)
	}
}
