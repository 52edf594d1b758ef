package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"time"
)

const stopTimeout = 30 * time.Second

var runningLine = regexp.MustCompile(`msg=running group=(\S+)`)

// process is one running process of a contender, or a job in a JVM.
type process struct {
	pid  int
	stop context.CancelFunc
	done chan struct{}
	tail []string // the end of its log, to be read after done
}

// startProcess calls running with each group that the process reports, and
// failed if it ends before it is stopped.
func startProcess(args []string, running func(group string), failed func(error)) (*process, error) {
	ctx, stop := context.WithCancel(context.Background())
	p := &process{stop: stop, done: make(chan struct{})}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopTimeout
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		stop()
		return nil, err
	}
	p.pid = cmd.Process.Pid
	go func() {
		defer close(p.done)
		p.follow(logScanner(stderr), running)
		if err := cmd.Wait(); ctx.Err() == nil {
			failed(errors.Join(fmt.Errorf("%s ended early", filepath.Base(args[0])), err))
		}
	}()
	return p, nil
}

func logScanner(log io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(log)
	lines.Buffer(nil, 16<<20)
	return lines
}

// follow reads the log until it or the job ends.
func (p *process) follow(lines *bufio.Scanner, running func(group string)) {
	for lines.Scan() && lines.Text() != jobEnded {
		if match := runningLine.FindStringSubmatch(lines.Text()); match != nil {
			running(match[1])
		}
		p.tail = append(p.tail[max(0, len(p.tail)-40):], lines.Text())
	}
}
