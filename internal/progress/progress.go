// Package progress shows how far a long command is, on its standard error.
package progress

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// RedrawEvery is how often a terminal's line is replaced.
	RedrawEvery = 200 * time.Millisecond
	// LogEvery is how often any other stream gets a line.
	LogEvery = 5 * time.Second
	// brief is how long a read may take without being shown.
	brief = 500 * time.Millisecond

	erase = "\r\x1b[K"
	// A line that wrapped could not be erased, so it is cut at the terminal's edge.
	noWrap, wrap = "\x1b[?7l", "\x1b[?7h"
)

// Line is a command's progress: the step that it is at, and the reads that are under way. A nil Line shows nothing.
type Line struct {
	out      io.Writer
	terminal bool
	began    time.Time

	mu    sync.Mutex
	step  string
	reads []*Read
	// drawn says that the terminal shows the line, and open that the last output did not end its own line.
	drawn, open bool
}

// New returns a line on out. It is drawn in place on a terminal, and otherwise written anew each time.
func New(out io.Writer, terminal bool) *Line {
	return &Line{out: out, terminal: terminal, began: time.Now()}
}

// Start shows the line until stop is called. A command that ends before the first interval prints nothing.
func (l *Line) Start() (stop func()) {
	every := LogEvery
	if l.terminal {
		every = RedrawEvery
	}
	done := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				l.draw()
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		showing.Wait()
		l.Step("")
	}
}

// Step says what the command is doing, in text that is safe for a terminal. Empty text ends the step.
func (l *Line) Step(text string) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.step = text
	if text == "" {
		l.clear()
	}
}

func (l *Line) draw() {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := l.text()
	switch {
	case text == "" || l.open:
		l.clear()
	case l.terminal:
		fmt.Fprint(l.out, erase, noWrap, text, wrap)
		l.drawn = true
	default:
		fmt.Fprintf(l.out, "%s [%v]\n", text, time.Since(l.began).Round(time.Second))
	}
}

func (l *Line) text() string {
	text := l.step
	var done, total int64
	for _, r := range l.reads {
		if time.Since(r.began) < brief {
			continue
		}
		if text == "" {
			text = "reading " + r.topic
		}
		done += r.done.Load()
		total += r.total
	}
	if total == 0 {
		return text
	}
	return fmt.Sprintf("%s: %d%%", text, int(100*float64(done)/float64(total)))
}

func (l *Line) clear() {
	if l.drawn {
		fmt.Fprint(l.out, erase)
		l.drawn = false
	}
}

// Around returns a writer for a stream that goes where the line does. The line makes way for what is written.
func (l *Line) Around(stream io.Writer) io.Writer { return around{l, stream} }

type around struct {
	line   *Line
	stream io.Writer
}

func (a around) Write(p []byte) (int, error) {
	a.line.mu.Lock()
	defer a.line.mu.Unlock()
	a.line.clear()
	if len(p) > 0 {
		a.line.open = p[len(p)-1] != '\n'
	}
	return a.stream.Write(p)
}

// Answered says that the user has ended the open line, by answering a question on it.
func (l *Line) Answered() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open = false
}

type key struct{}

// With returns a context whose reads show on the line.
func With(ctx context.Context, l *Line) context.Context { return context.WithValue(ctx, key{}, l) }

// Without returns a context whose reads do not show, for a step that counts for itself.
func Without(ctx context.Context) context.Context { return With(ctx, nil) }

// Read is one pass over a topic. A nil Read counts nothing.
type Read struct {
	line  *Line
	topic string
	began time.Time
	total int64
	done  atomic.Int64
}

// BeginRead shows a read of so many offsets on the context's line. It returns nil if there is none.
func BeginRead(ctx context.Context, topic string, offsets int64) *Read {
	l, _ := ctx.Value(key{}).(*Line)
	if l == nil {
		return nil
	}
	r := &Read{line: l, topic: topic, began: time.Now(), total: offsets}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reads = append(l.reads, r)
	return r
}

// Add counts offsets as read.
func (r *Read) Add(offsets int64) {
	if r != nil {
		r.done.Add(offsets)
	}
}

// End takes the read off the line.
func (r *Read) End() {
	if r == nil {
		return
	}
	r.line.mu.Lock()
	defer r.line.mu.Unlock()
	r.line.reads = slices.DeleteFunc(r.line.reads, func(other *Read) bool { return other == r })
}
