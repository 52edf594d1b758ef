package pipeline

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// identity is an instance's locked directory, and the id kept in it. The id is its transactional id and its
// static member id, so a restart fences the dead process and takes its partitions without a timeout.
type identity struct {
	dir, id string
	lock    *flock.Flock
}

// claimIdentity takes the first directory that no running instance has, so instances can share a --state-dir.
func claimIdentity(stateDir, group string) (*identity, error) {
	for slot := 0; ; slot++ {
		i := &identity{dir: catalog.InstanceDir(stateDir, group, slot)}
		i.lock = flock.New(filepath.Join(i.dir, "lock"))
		locked, err := false, os.MkdirAll(i.dir, 0o700)
		if err == nil {
			locked, err = i.lock.TryLock()
		}
		if locked {
			if err = i.load(group); err == nil {
				return i, nil
			}
			i.release()
		}
		if err != nil {
			return nil, fmt.Errorf("--state-dir: %w", err)
		}
	}
}

func (i *identity) load(group string) error {
	path := filepath.Join(i.dir, "instance")
	stored, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	fresh := group + "." + lane.NewID()
	if i.id = strings.TrimSpace(string(stored)); len(i.id) == len(fresh) && strings.HasPrefix(i.id, group) {
		return nil
	}
	i.id = fresh
	return os.WriteFile(path, []byte(fresh+"\n"), 0o600)
}

func (i *identity) release() { _ = i.lock.Close() } // the lock ends with the process anyway
