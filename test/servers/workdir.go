package servers

import (
	"os"
	"path/filepath"
)

// workdir holds a server's data and log.
type workdir struct {
	path      string
	temporary bool
}

// newWorkdir creates path, or a temporary directory if path is empty.
func newWorkdir(path, server string) (workdir, error) {
	if path == "" {
		path, err := os.MkdirTemp("", "orderly-"+server+"-")
		return workdir{path: path, temporary: true}, err
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return workdir{}, err
	}
	return workdir{path: path}, os.MkdirAll(path, 0o750)
}

func (w workdir) file(name string) string { return filepath.Join(w.path, name) }

// release removes the directory unless it is the caller's.
func (w workdir) release() error {
	if !w.temporary {
		return nil
	}
	return os.RemoveAll(w.path)
}
