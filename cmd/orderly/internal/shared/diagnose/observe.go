package diagnose

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
)

// polls is how often the offsets and the group are looked at in a window.
const polls = 40

// moment is the topic's and the group's offsets at one poll.
type moment struct {
	at              time.Time
	ends, committed map[int32]int64
}

// watch is the measurements of one window.
type watch struct {
	Config
	cluster     *kafka.Cluster
	group       kadm.ListedGroup
	moments     []moment
	memberships []membership
	reports     reports
	// ours is true for the group of one of Orderly's stages.
	ours bool
}

// Observe watches the topic and the group for the window, and then samples the topic.
func (c Config) Observe(ctx context.Context, cluster *kafka.Cluster) (Observations, error) {
	o := Observations{Topic: c.Source, Unseen: []string{"A broker's CPU, disk and network: only how fast it answers."}}
	if err := c.Validate(); err != nil {
		return o, err
	}
	w := &watch{Config: c.withDefaults(), cluster: cluster, reports: reports{}}
	found, err := cluster.Find(ctx, c.Source)
	topic := found[c.Source]
	if err != nil {
		return o, err
	} else if topic == nil {
		return o, fmt.Errorf("topic %q %w", c.Source, kafka.ErrNoTopic)
	}
	sharer, sharers, err := c.chooseShareGroup(ctx, cluster, topic)
	if err != nil {
		return o, err
	}
	if sharer != "" {
		o.Group, o.OtherGroups = sharer, sharers
		err := w.observeShare(ctx, &o, topic)
		return o, err
	}
	if w.group, o.OtherGroups, err = c.chooseGroup(ctx, cluster, topic); err != nil {
		return o, err
	}
	o.Group, o.OtherGroups = w.group.Group, append(o.OtherGroups, sharers...)
	leaders, err := leadersOf(ctx, cluster, topic)
	if err != nil {
		return o, err
	}
	stopProbes := probe(ctx, cluster, topic, leaders, w.interval())
	err = w.poll(ctx, topic)
	o.Brokers = stopProbes()
	if err != nil {
		return o, err
	}
	starts, err := cluster.Starts(ctx, c.Source)
	if err != nil {
		return o, err
	}
	o.Seconds = w.moments[len(w.moments)-1].at.Sub(w.moments[0].at).Seconds()
	for _, number := range topic.All() {
		p := progress(w.moments, number, starts[c.Source][number])
		if o.Group == "" {
			p = Partition{Number: number, In: p.In}
		}
		p.Leader = leaders[number]
		o.Partitions = append(o.Partitions, p)
	}
	w.noteGroup(&o)
	w.Progress("sampling the topic")
	if err := w.readRecords(ctx, &o, starts[c.Source]); err != nil {
		return o, err
	}
	return o, noteRetention(ctx, cluster, &o)
}

func (w *watch) interval() time.Duration { return max(w.Window/polls, 50*time.Millisecond) }

func (w *watch) poll(ctx context.Context, topic *kafka.Topic) error {
	for {
		ends, err := w.cluster.StableEnds(ctx, w.Source)
		if err != nil {
			return err
		}
		now := moment{at: time.Now(), ends: ends[w.Source]}
		if name := w.group.Group; name != "" {
			offsets, err := w.cluster.GroupOffsets(ctx, name)
			if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
				return fmt.Errorf("fetch the offsets of group %s: %w", name, err)
			}
			now.committed = positions(offsets, w.Source)
			w.ours = w.reports.collect(offsets, now.at) || w.ours
			m, err := describe(ctx, w.cluster, w.group, topic)
			if err != nil {
				return err
			}
			w.memberships = append(w.memberships, m)
		}
		w.moments = append(w.moments, now)
		left := w.Window - now.at.Sub(w.moments[0].at)
		if left <= 0 {
			return nil
		}
		w.Progress(fmt.Sprintf("watching, %v to go", left.Round(time.Second)))
		if err := wait.Sleep(ctx, min(w.interval(), left)); err != nil {
			return err
		}
	}
}

// progress turns a partition's offsets into rates. Without a committed offset the group stands at start.
func progress(moments []moment, number int32, start int64) Partition {
	position := func(m moment) int64 {
		if offset, ok := m.committed[number]; ok {
			return offset
		}
		return start
	}
	first, last := moments[0], moments[len(moments)-1]
	p := Partition{
		Number: number, In: float64(last.ends[number]-first.ends[number]) / last.at.Sub(first.at).Seconds(),
		Lag: max(last.ends[number]-max(position(last), start), 0), Deleted: max(start-position(last), 0),
	}
	var commits []moment
	var longest time.Duration
	for i, m := range moments[1:] {
		if before := moments[i]; position(m) > position(before) {
			if len(commits) > 0 {
				longest = max(longest, m.at.Sub(commits[len(commits)-1].at))
			}
			// The commit came between two polls, so only the earlier end was certainly there to be read.
			commits, p.LagAtCommit = append(commits, m), max(before.ends[number]-position(m), 0)
		}
	}
	// Periodic commits are a staircase, whose slope is right only from one step to another.
	p.Commits = len(commits)
	if p.Commits > 1 {
		if from, to := commits[0], commits[p.Commits-1]; max(from.at.Sub(first.at), last.at.Sub(to.at)) <= longest*5/4 {
			first, last = from, to
		}
	}
	p.Out = max(float64(position(last)-position(first)), 0) / last.at.Sub(first.at).Seconds()
	return p
}

func (w *watch) noteGroup(o *Observations) {
	if o.Group == "" {
		o.Unseen = append(o.Unseen, "Lag: no consumer group or share group reads the topic. Consumers that commit nothing to Kafka do not show.")
		return
	}
	o.Members = len(w.memberships[len(w.memberships)-1].members)
	o.Rebalances, o.Unstable = churn(w.memberships)
	for i := range o.Partitions {
		for _, m := range w.memberships {
			if p := &o.Partitions[i]; !m.rebalancing || m.owners[p.Number] != "" {
				p.Owner = m.owners[p.Number]
			}
		}
	}
	o.Instances = w.reports.instances()
	if len(o.Instances) == 0 {
		o.Unseen = append(o.Unseen, "Handler time, sink time and garbage collection: only Orderly's stages report them, as they commit.")
	}
	if w.group.GroupType != "consumer" {
		o.Unseen = append(o.Unseen, fmt.Sprintf("A rebalance that takes under %v and changes no member or owner.", w.interval()))
	}
}

func noteRetention(ctx context.Context, cluster *kafka.Cluster, o *Observations) error {
	topic, err := cluster.Describe(ctx, o.Topic)
	if kafka.Denied(err) {
		o.Unseen = append(o.Unseen, "Retention: this user may not describe the topic's configs.")
		return nil
	} else if err != nil || !strings.Contains(topic.Config["cleanup.policy"], "delete") {
		return err
	}
	limit := func(name string) float64 {
		value, _ := strconv.ParseFloat(topic.Config[name], 64) // no value is no limit, as is -1
		return max(value, 0)
	}
	o.RetentionSeconds, o.RetentionBytes = limit("retention.ms")/1000, limit("retention.bytes")
	return nil
}
