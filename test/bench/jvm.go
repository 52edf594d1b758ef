package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// jobEnded is the line that a Java peer logs when it has stopped a job.
const jobEnded = "msg=job-ended"

// jvm is a Java peer that stays between trials, so that it is warmed once. It runs one job at a time.
type jvm struct {
	cmd    *exec.Cmd
	input  io.Writer
	log    *bufio.Scanner
	dead   bool
	warmed map[string]bool // by case

	compilers []string // the stat files of its compiler threads
}

// jvmFor returns the JVM of a peer with its options, and starts it the first time.
func (r *rig) jvmFor(ctx context.Context, c contender) (*jvm, error) {
	options := slices.DeleteFunc(slices.Clone(c.tuning), isSetting)
	key := fmt.Sprint(c.java, options)
	if j := r.jvms[key]; j != nil && !j.dead {
		return j, nil
	}
	args, err := r.javaCommand(ctx, c.java, options)
	if err != nil {
		return nil, err
	}
	j := &jvm{cmd: exec.Command(args[0], args[1:]...), warmed: map[string]bool{}}
	input, inputErr := j.cmd.StdinPipe()
	stderr, stderrErr := j.cmd.StderrPipe()
	err = errors.Join(inputErr, stderrErr, j.cmd.Start())
	if err != nil {
		return nil, err
	}
	j.input, j.log = input, logScanner(stderr)
	r.jvms[key] = j
	return j, nil
}

func isSetting(word string) bool { return !strings.HasPrefix(word, "-") }

// startJob is startProcess for a job.
func (j *jvm) startJob(words []string, running func(group string), failed func(error)) (*process, error) {
	settings := slices.DeleteFunc(slices.Clone(words), func(word string) bool { return !isSetting(word) })
	_, err := fmt.Fprintln(j.input, strings.Join(settings, "\t"))
	if err != nil {
		return nil, err
	}
	p := &process{pid: j.cmd.Process.Pid, done: make(chan struct{})}
	p.stop = func() {
		_, _ = fmt.Fprintln(j.input) // a dead JVM has been reported
		select {
		case <-p.done:
		case <-time.After(stopTimeout):
			_ = j.cmd.Process.Kill()
		}
	}
	go func() {
		defer close(p.done)
		p.follow(j.log, running)
		if j.log.Text() != jobEnded {
			j.dead = true
			failed(errors.Join(errors.New("the JVM ended early"), j.cmd.Wait()))
		}
	}()
	return p, nil
}

// compiling returns the CPU time that the JVM's compilers have taken.
func (j *jvm) compiling() (total time.Duration) {
	pid := j.cmd.Process.Pid
	if j.compilers == nil {
		names, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/comm", pid))
		for _, file := range names {
			name, _ := os.ReadFile(file) // a thread may have just ended
			if bytes.Contains(name, []byte("CompilerThre")) {
				j.compilers = append(j.compilers, filepath.Join("task", filepath.Base(filepath.Dir(file)), "stat"))
			}
		}
	}
	for _, file := range j.compilers {
		cpu, _ := readCPU(pid, file) // the end of the JVM is reported elsewhere
		total += cpu
	}
	return total
}

func (r *rig) stopJVMs() {
	for _, j := range r.jvms {
		_ = j.cmd.Process.Kill() // it may be dead, and holds nothing to keep
		_ = j.cmd.Wait()
	}
}
