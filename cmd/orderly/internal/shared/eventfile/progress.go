package eventfile

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-isatty"
	"golang.org/x/time/rate"

	"github.com/orderly/orderly/internal/cli"
)

// logEvery is how often progress gets a line of its own where there is no terminal.
const logEvery = 5 * time.Second

// Progress returns a function that shows how far a long job is. Empty text ends that.
func Progress(streams *cli.IO) func(string) {
	if file, ok := streams.Err.(*os.File); ok && isatty.IsTerminal(file.Fd()) {
		return streams.Progress
	}
	return logProgress(streams.Err, logEvery)
}

func logProgress(out io.Writer, every time.Duration) func(string) {
	limiter := rate.NewLimiter(rate.Every(every), 1)
	limiter.Allow() // a short job prints nothing
	return func(text string) {
		if text != "" && limiter.Allow() {
			fmt.Fprintln(out, cli.Text(text))
		}
	}
}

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
