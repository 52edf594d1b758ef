package main

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
)

// files times `orderly run`.
func (s *stopwatch) files(ctx context.Context, r *rig, w workload) (err error) {
	dir, err := os.MkdirTemp(r.dir, "files")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	var text bytes.Buffer
	if _, err := w.WriteLines(&text); err != nil {
		return err
	}
	lines, array := filepath.Join(dir, "events.jsonl"), filepath.Join(dir, "events.json")
	elements := bytes.ReplaceAll(bytes.TrimSpace(text.Bytes()), []byte("\n"), []byte(",\n  "))
	err = errors.Join(os.WriteFile(lines, text.Bytes(), 0o600), os.WriteFile(array, append(append([]byte("["), elements...), ']'), 0o600))
	if err != nil {
		return err
	}
	return errors.Join(
		s.expect(ctx, "run, JSON Lines", "\n", w.Events, "run", lines),
		s.expect(ctx, "run, one array", "\n", w.Events, "run", array),
		s.expect(ctx, "run, to SQLite", "\n", w.Events, "run", lines, "--sink", "sqlite:"+filepath.Join(dir, "orders.db")),
	)
}
