package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// patience is how long a contender may show no progress.
const patience = 2 * time.Minute

// trial is one contender with topics and state of its own.
type trial struct {
	*rig
	contender contender
	workload  workload
	name      string
	source    string
	output    string

	fail      context.CancelCauseFunc
	processes []*process
	jvm       *jvm // of a Java peer
	reader    *kgo.Client
}

// filling says who fills a trial's source.
type filling int

const (
	backlog filling = iota // the rig, beforehand, for every trial of the workload
	live                   // the trial itself
)

// withTrial prepares a trial, calls use and cleans up. The context that use gets
// ends if a process dies.
func (r *rig) withTrial(ctx context.Context, c contender, w workload, fill filling, use func(context.Context, *trial) error) (err error) {
	t := &trial{rig: r, contender: c, workload: w, name: r.newName()}
	t.output = t.name + c.output
	log.Printf("%s is %s", t.name, c)
	ctx, t.fail = context.WithCancelCause(ctx)
	defer func() {
		processes := t.processes
		if err = errors.Join(cmp.Or(context.Cause(ctx), err), t.stop()); err != nil {
			for _, p := range processes {
				log.Printf("the log of process %d ends:\n%s", p.pid, strings.Join(p.tail, "\n"))
			}
		}
		if t.reader != nil {
			t.reader.Close()
		}
		err = errors.Join(err, r.deleteTopics(ctx, t.name))
		t.fail(nil)
	}()

	if fill == backlog {
		t.source, err = r.loaded(ctx, w)
	} else {
		t.source = t.name + ".source"
		err = r.createTopic(ctx, t.source, w.partitions)
	}
	for _, suffix := range c.needs {
		err = errors.Join(err, r.createTopic(ctx, t.name+suffix, w.partitions))
	}
	if err != nil {
		return err
	}
	return use(ctx, t)
}

// start launches the contender on empty state directories and waits for groups
// to run. It returns the time of the launch, which follows any build.
func (t *trial) start(ctx context.Context, groups ...string) (time.Time, error) {
	running := map[string]chan struct{}{}
	for _, group := range t.contender.groups {
		running[t.name+group] = make(chan struct{}, 1)
	}
	report := func(group string) {
		select {
		case running[group] <- struct{}{}:
		default:
		}
	}
	launch := t.launchCommands
	if t.contender.java != "" {
		launch = t.launchJob
	}
	launched, err := launch(ctx, report)
	if err != nil {
		return launched, err
	}
	for _, group := range groups {
		select {
		case <-running[t.name+group]:
		case <-ctx.Done():
			return launched, ctx.Err()
		case <-time.After(patience):
			return launched, fmt.Errorf("group %s is not running after %v", t.name+group, patience)
		}
	}
	return launched, nil
}

func (t *trial) launchCommands(ctx context.Context, running func(group string)) (time.Time, error) {
	commands, err := t.contender.commands(ctx, t)
	launched := time.Now()
	if err != nil {
		return launched, err
	}
	for i, command := range commands {
		stateDir := filepath.Join(t.dir, t.name, strconv.Itoa(i))
		shared := []string{"--brokers", cmp.Or(t.via, t.Brokers), "--name", t.name, "--state-dir", stateDir}
		p, err := startProcess(slices.Concat(command, shared, t.contender.tuning), running, t.fail)
		if err != nil {
			return launched, err
		}
		t.processes = append(t.processes, p)
	}
	return launched, nil
}

func (t *trial) launchJob(ctx context.Context, running func(group string)) (time.Time, error) {
	j, err := t.jvmFor(ctx, t.contender)
	launched := time.Now()
	if err != nil {
		return launched, err
	}
	shared := []string{
		"brokers=" + cmp.Or(t.via, t.Brokers), "name=" + t.name, "source=" + t.source, "state-dir=" + filepath.Join(t.dir, t.name),
	}
	p, err := j.startJob(slices.Concat(t.contender.tuning, shared), running, t.fail)
	if err == nil {
		t.jvm, t.processes = j, append(t.processes, p)
	}
	return launched, err
}

// stop ends the processes and deletes their state directories.
func (t *trial) stop() error {
	for _, p := range t.processes {
		p.stop()
	}
	for _, p := range t.processes {
		<-p.done
	}
	t.processes = nil
	return os.RemoveAll(filepath.Join(t.dir, t.name))
}
