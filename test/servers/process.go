// Package servers runs real Kafka and Postgres servers on loopback, for tests and benchmarks. They have no
// authentication unless configured, and end when the process that started them does.
package servers

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const (
	startTimeout = 3 * time.Minute
	stopTimeout  = time.Minute
)

// tether execs the server beside a watcher that reads a pipe from us. If we die, even by SIGKILL, the pipe
// closes with nothing to read and the watcher signals the server. Unlike Pdeathsig this works on macOS.
const tether = `(read -r _ <&3 || kill -s "$0" $$) & exec "$@" 3<&-`

// command describes a server process.
type command struct {
	args         []string
	log          string
	user         *syscall.Credential
	orphanSignal string
}

type process struct {
	*os.Process
	log    string
	exited chan struct{}
}

func (c command) start() (*process, error) {
	log, err := os.OpenFile(c.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	watched, held, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer watched.Close()

	cmd := exec.Command("/bin/sh", append([]string{"-c", tether, c.orphanSignal}, c.args...)...)
	cmd.Dir = "/"
	cmd.Stdout, cmd.Stderr = log, log
	cmd.ExtraFiles = []*os.File{watched}
	// Its own group keeps a terminal's Ctrl-C from reaching the server before its clients.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: c.user}
	if err := cmd.Start(); err != nil {
		held.Close()
		return nil, err
	}
	p := &process{Process: cmd.Process, log: c.log, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // A server that was signalled has no useful status.
		fmt.Fprintln(held)
		held.Close()
		close(p.exited)
	}()
	return p, nil
}

func (p *process) running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// stop signals the process, if it is running, and waits for its end.
func (p *process) stop(signal syscall.Signal) error {
	if !p.running() {
		return nil
	}
	if err := p.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	select {
	case <-p.exited:
		return nil
	case <-time.After(stopTimeout):
		return errors.Join(fmt.Errorf("process %d did not stop in %s and was killed", p.Pid, stopTimeout), p.stop(syscall.SIGKILL))
	}
}

// await polls probe until it succeeds. A failure carries the end of the server's log.
func (p *process) await(ctx context.Context, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := probe(attempt)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return fmt.Errorf("the server exited; its log ends:\n%s", p.logTail())
		case <-ctx.Done():
			return fmt.Errorf("%w: %w; the server's log ends:\n%s", ctx.Err(), err, p.logTail())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (p *process) logTail() string {
	content, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return tail(content)
}

func tail(output []byte) string {
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	return strings.Join(lines[max(0, len(lines)-40):], "\n")
}

// run runs a short-lived tool to its end.
func run(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd.Args[0], err, tail(output))
	}
	return nil
}

// freeAddrs returns n distinct loopback addresses. Their ports are below the range that systems give to
// outgoing connections, so none is taken that way while a server starts or is down.
func freeAddrs(n int) ([]string, error) {
	var addrs []string
	for len(addrs) < n {
		listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", 12000+rand.IntN(20000)))
		if errors.Is(err, syscall.EADDRINUSE) {
			continue
		}
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addrs = append(addrs, listener.Addr().String())
	}
	return addrs, nil
}
