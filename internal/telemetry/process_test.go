package telemetry_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/telemetry"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/testenv"
)

// TestMain keeps the tests away from a collector that the developer has set up.
func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name) // the name is valid
		}
	}
	m.Run()
}

// process is stages served as a command serves them.
type process struct {
	t    *testing.T
	url  string
	stop func()

	mu  sync.Mutex
	log bytes.Buffer
}

func (p *process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Write(text)
}

// logged waits for the log to match.
func (p *process) logged(pattern string) (match []string) {
	p.t.Helper()
	testenv.Eventually(p.t, "a log line with "+pattern, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		match = regexp.MustCompile(pattern).FindStringSubmatch(p.log.String())
		return match != nil
	})
	return match
}

func serve(t *testing.T, flags telemetry.Config, config *pipeline.Config, open func(context.Context) (*pipeline.Group, error)) *process {
	ctx, cancel := context.WithCancel(context.Background())
	p, done := &process{t: t}, make(chan error, 1)
	p.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(p.stop)
	flags.Listen = "0"
	go func() { done <- cli.Service{Telemetry: flags}.Serve(ctx, &cli.IO{Err: p}, config, open) }()
	p.url = "http://" + p.logged(`address=(127\.0\.0\.1:\d+)`)[1]
	return p
}

// get returns the status line and the body.
func (p *process) get(path string, changes ...func(*http.Request)) string {
	p.t.Helper()
	request, err := http.NewRequestWithContext(p.t.Context(), http.MethodGet, p.url+path, nil)
	if err != nil {
		p.t.Fatal(err)
	}
	for _, change := range changes {
		change(request)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		p.t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		p.t.Fatal(err)
	}
	return response.Status + "\n" + string(body)
}

// shows waits for a page to match, and returns it.
func (p *process) shows(path, pattern string) (page string) {
	p.t.Helper()
	testenv.Eventually(p.t, path+" with "+pattern, func() bool {
		page = p.get(path)
		return regexp.MustCompile(pattern).MatchString(page)
	})
	return page
}
