package pipeline

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/statedir"
)

// identity is an instance's locked directory, and the id kept in it. The id is its transactional id and its
// static member id, so a restart fences the dead process and takes its partitions without a timeout.
type identity struct {
	dir, id string
	lock    *statedir.Dir
}

// claimIdentity takes the first directory that no running instance has, so instances can share a --state-dir.
func claimIdentity(stateDir, group string) (*identity, error) {
	dir, err := statedir.Claim(stateDir, group)
	if err != nil {
		return nil, fmt.Errorf("--state-dir: %w", err)
	}
	i := &identity{dir: dir.Path, lock: dir}
	if err := i.load(group); err != nil {
		i.release()
		return nil, fmt.Errorf("--state-dir: %w", err)
	}
	return i, nil
}

func (i *identity) load(group string) error {
	path := filepath.Join(i.dir, "instance")
	stored, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	fresh := group + "." + formats.NewID()
	if i.id = strings.TrimSpace(string(stored)); len(i.id) == len(fresh) && strings.HasPrefix(i.id, group) {
		return nil
	}
	i.id = fresh
	return os.WriteFile(path, []byte(fresh+"\n"), 0o600)
}

func (i *identity) release() { _ = i.lock.Release() } // the lock ends with the process anyway
