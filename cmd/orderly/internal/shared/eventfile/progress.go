package eventfile

import (
	"context"
	"io"

	"github.com/dustin/go-humanize"
)

// meter reports how much of a file has been read, and stops with its context.
type meter struct {
	ctx      context.Context
	in       io.Reader
	progress func(string)
	// size is zero for a pipe.
	size, read int64
}

func (m *meter) Read(p []byte) (int, error) {
	const step = 4 << 20
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.in.Read(p[:min(len(p), step)])
	before := m.read
	m.read += int64(n)
	if m.read/step > before/step {
		text := "reading: " + humanize.IBytes(uint64(m.read))
		if m.size > 0 {
			text += " of " + humanize.IBytes(uint64(m.size))
		}
		m.progress(text)
	}
	return n, err
}
