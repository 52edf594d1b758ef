package faults

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// instance is a stage's process, which can be started again on the same state directory.
type instance struct {
	t    testing.TB
	args []string
	// dir is empty for a command that keeps no state.
	dir string

	cmd    *exec.Cmd
	exited chan struct{}

	mu  sync.Mutex
	log bytes.Buffer
	// started is where the present process's log begins.
	started int
}

func newInstance(t testing.TB, args ...string) *instance {
	i := &instance{t: t, args: args, dir: t.TempDir()}
	t.Cleanup(func() {
		i.kill()
		if t.Failed() || strings.Contains(i.log.String(), "DATA RACE") {
			t.Errorf("%v logged:\n%s", i.args, i.log.Bytes()[max(i.log.Len()-6000, 0):])
		}
	})
	return i
}

// newCounter describes a counter whose death the group notices quickly. Later flags win.
func newCounter(p *stagetest.Pipeline, flags ...string) *instance {
	return newInstance(p.T, slices.Concat([]string{os.Args[0], "counter", "--name", p.Config.Name,
		"--source", p.Source, "--output", p.Output, "--session-timeout", "2s"}, flags)...)
}

func (i *instance) Write(data []byte) (int, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.log.Write(data)
}

func (i *instance) start(brokers []string) *instance {
	i.t.Helper()
	i.mu.Lock()
	i.started = i.log.Len()
	i.mu.Unlock()
	args := slices.Concat(i.args[1:], []string{"--brokers", strings.Join(brokers, ",")})
	if i.dir != "" {
		args = append(args, "--state-dir", i.dir)
	}
	cmd, exited := exec.Command(i.args[0], args...), make(chan struct{})
	cmd.Stderr, cmd.SysProcAttr = i, diesWithTheTest()
	if err := cmd.Start(); err != nil {
		i.t.Fatal(err)
	}
	go func() {
		defer close(exited)
		_ = cmd.Wait() // ProcessState has the result
	}()
	i.cmd, i.exited = cmd, exited
	return i
}

func (i *instance) alive() bool {
	select {
	case <-i.exited:
		return false
	default:
		return i.cmd != nil
	}
}

func (i *instance) signal(s syscall.Signal) {
	if i.alive() {
		_ = i.cmd.Process.Signal(s) // it may just have ended
	}
}

func (i *instance) kill() {
	i.signal(syscall.SIGKILL)
	if i.cmd != nil {
		<-i.exited
	}
}

func (i *instance) awaitExit(status int) {
	i.t.Helper()
	testenv.Eventually(i.t, "the process ends", func() bool { return !i.alive() })
	if got := i.cmd.ProcessState.ExitCode(); got != status {
		i.t.Fatalf("%v ended with %v, want status %d", i.args, i.cmd.ProcessState, status)
	}
}

func (i *instance) stop() {
	i.t.Helper()
	i.signal(syscall.SIGTERM)
	i.awaitExit(0)
}

// wipe removes the tables, and with identity set also the instance's id.
func (i *instance) wipe(identity bool) {
	pattern := "*/*/*-table"
	if identity {
		pattern = "*"
	}
	paths, _ := filepath.Glob(filepath.Join(i.dir, pattern)) // the pattern is valid
	for _, path := range paths {
		if err := os.RemoveAll(path); err != nil {
			i.t.Fatal(err)
		}
	}
}

// logged counts a phrase in the present process's log.
func (i *instance) logged(phrase string) int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return bytes.Count(i.log.Bytes()[i.started:], []byte(phrase))
}

func (i *instance) await(phrase string) *instance {
	i.t.Helper()
	testenv.Eventually(i.t, "the log says "+phrase, func() bool {
		alive := i.alive()
		if i.logged(phrase) == 0 && !alive {
			i.t.Fatalf("%v ended with %v before it logged %q", i.args, i.cmd.ProcessState, phrase)
		}
		return i.logged(phrase) > 0
	})
	return i
}

const running = "msg=running"
