// Package statedir lets several processes share a state directory, by giving each a locked folder of its own.
package statedir

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"github.com/gofrs/flock"
)

// Dir is a folder that this process has locked.
type Dir struct {
	Path string
	lock *flock.Flock
}

// Path names the folder of the nth instance of owner, counted from 0.
func Path(stateDir, owner string, n int) string {
	return filepath.Join(stateDir, owner, strconv.Itoa(n))
}

// Claim locks the first of owner's folders that is free, so a restarted process finds its files again.
func Claim(stateDir, owner string) (*Dir, error) {
	for n := 0; ; n++ {
		path := Path(stateDir, owner, n)
		if err := os.MkdirAll(path, 0o700); err != nil {
			return nil, err
		}
		lock := flock.New(filepath.Join(path, "lock"))
		locked, err := lock.TryLock()
		if err != nil {
			return nil, err
		}
		if locked {
			return &Dir{path, lock}, nil
		}
	}
}

// Release unlocks the folder. The lock also ends with the process.
func (d *Dir) Release() error { return d.lock.Close() }

// EachIdle locks, one after another, the folders beside dir that no process has, and calls use with each.
func EachIdle(dir string, use func(path string) error) error {
	siblings, err := os.ReadDir(filepath.Dir(dir))
	for _, sibling := range siblings {
		path := filepath.Join(filepath.Dir(dir), sibling.Name())
		if _, errName := strconv.Atoi(sibling.Name()); errName != nil || !sibling.IsDir() || path == dir {
			continue
		}
		lock := flock.New(filepath.Join(path, "lock"))
		locked, errLock := lock.TryLock()
		if locked {
			errLock = errors.Join(use(path), lock.Close())
		}
		err = errors.Join(err, errLock)
	}
	return err
}
