package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/test/servers"
)

// tour is a pipeline whose features are being timed.
type tour struct {
	*stopwatch
	*trial
	cluster *kafka.Cluster
}

func (t *tour) address() pipeline.Address {
	return pipeline.Address{Config: conn.Config{Brokers: []string{t.Brokers}}, Name: t.name}
}

// at returns a command line for the tour's pipeline.
func (t *tour) at(args ...string) []string {
	return append(args, "--brokers", t.Brokers, "--name", t.name)
}

func (s *stopwatch) withTour(ctx context.Context, r *rig, w workload, fill filling, use func(context.Context, *tour) error) error {
	return r.withTrial(ctx, orderly(3), w, fill, func(ctx context.Context, trial *trial) (err error) {
		t := &tour{stopwatch: s, trial: trial}
		if t.cluster, err = kafka.Dial(ctx, t.address().Config); err != nil {
			return err
		}
		defer t.cluster.Close()
		return use(ctx, t)
	})
}

// launch starts one more process, and waits for its groups to run.
func (t *tour) launch(ctx context.Context, command string, groups []string, args ...string) (time.Time, error) {
	t.contender.groups = groups
	t.contender.commands = func(ctx context.Context, _ *trial) ([][]string, error) {
		binary, err := t.goCommand(ctx, "cmd/"+command)
		if t.Profile != "" {
			args = append(args, "--cpu-profile", filepath.Join(t.Profile, t.name+groups[0]+".prof"))
		}
		return [][]string{append([]string{binary}, args...)}, err
	}
	return t.start(ctx, groups...)
}

// drained records the time from a launch until each hop in turn has committed all of its input.
func (t *tour) drained(ctx context.Context, label string, launched time.Time, hops ...kafka.Hop) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, hop := range hops {
		ends, err := t.cluster.Ends(ctx, hop.Topic)
		// AwaitHops backs off, which would blur the time.
		for committed := map[int32]int64{}; err == nil && kafka.Unread(ends[hop.Topic], committed) > 0; {
			time.Sleep(20 * time.Millisecond)
			committed, err = t.cluster.CommittedIn(ctx, hop.Group, &kafka.Topic{Name: hop.Topic, Partitions: t.workload.partitions})
		}
		if err != nil {
			return fmt.Errorf("%s: %w", label, err)
		}
	}
	took := time.Since(launched)
	u, err := readUsage([]int{t.processes[len(t.processes)-1].pid})
	t.note(label, viaBinary, took, u.peakMiB)
	return err
}

// rekey sequences the whole source, and stops.
func (t *tour) rekey(ctx context.Context) error {
	launched, err := t.launch(ctx, "rekey", []string{".rekey", ".sequence"}, "--source", t.source, "--start", "oldest")
	if err != nil {
		return err
	}
	return errors.Join(t.drained(ctx, "rekey and sequence", launched,
		kafka.Hop{Topic: t.source, Group: topology.RekeyGroup(t.name)},
		kafka.Hop{Topic: topology.ByOrderTopic(t.name), Group: topology.SequenceGroup(t.name)},
	), t.stop())
}

// apply times a new applier over all that is sequenced, and leaves it running.
func (t *tour) apply(ctx context.Context, label, id string, args ...string) error {
	launched, err := t.launch(ctx, "apply", []string{".apply." + id}, append(args, "--id", id)...)
	if err != nil {
		return err
	}
	return t.drained(ctx, label, launched, kafka.Hop{Topic: topology.SequencedTopic(t.name), Group: topology.ApplyGroup(t.name, id)})
}

// deliver times an applier and then its audit.
func (t *tour) deliver(ctx context.Context, id, flag, target string) error {
	if err := errors.Join(t.apply(ctx, "apply to "+id, id, flag, target), t.stop()); err != nil {
		return err
	}
	audit := t.at("audit", "--applier", id)
	if flag == "--sink" {
		audit = append(audit, flag, target)
	}
	return t.expect(ctx, "audit of "+id, "Clean:", 1, audit...)
}

// backlog takes a backlog through the stages to a topic, and then asks about it.
func (s *stopwatch) backlog(ctx context.Context, r *rig, w workload) error {
	return s.withTour(ctx, r, w, backlog, func(ctx context.Context, t *tour) error {
		if err := t.rekey(ctx); err != nil {
			return err
		}
		return errors.Join(
			t.deliver(ctx, "Kafka", "--to-topic", t.name+".copy"),
			t.expect(ctx, "diagnose, a window of 1 s", "Verdict:", 1,
				t.at("diagnose", "--source", t.source, "--group", topology.RekeyGroup(t.name), "--window", "1s")...),
			t.queries(ctx), t.quota(ctx),
		)
	})
}

func (s *stopwatch) databases(ctx context.Context, r *rig, w workload) (err error) {
	postgres, err := servers.StartPostgres(ctx, "")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, postgres.Close()) }()
	return s.withTour(ctx, r, w, backlog, func(ctx context.Context, t *tour) error {
		if err := t.rekey(ctx); err != nil {
			return err
		}
		return errors.Join(
			t.deliver(ctx, "Postgres", "--sink", postgres.URL()),
			t.deliver(ctx, "SQLite", "--sink", "sqlite:"+filepath.Join(t.dir, t.name+".db")),
		)
	})
}
