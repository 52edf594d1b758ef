// Package sharegroup reads how a share group is, for `orderly status`, `diagnose` and `audit`. It joins no group.
package sharegroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/lag"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/internal/stages/worktopics"
)

// Jobs is what a group's workers say of their work.
type Jobs struct {
	// ShareGroup is the workers' --group.
	ShareGroup string `json:"share_group"`
	// Locks counts the jobs that live workers hold now.
	Locks int64 `json:"locks"`
	// Totals are sums over the last 256 workers, live or not.
	receipts.Totals
	// Error is the last failure of a worker that has had no success since, or what stopped the last one.
	Error string `json:"error,omitempty"`
}

// Lines words the figures.
func (j Jobs) Lines() []string {
	var attempts []string
	for i, n := range j.Attempts {
		if i == len(j.Attempts)-1 && n > 0 {
			attempts = append(attempts, fmt.Sprintf("%d took %d or more", n, i+1))
		} else if n > 0 {
			attempts = append(attempts, fmt.Sprintf("%d took %d", n, i+1))
		}
	}
	lines := []string{
		fmt.Sprintf("locks %d; executions %d against %d acknowledged, %d released and %d rejected", j.Locks, j.Executions, j.Acknowledged, j.Released, j.Rejected),
		"attempts of finished jobs: " + cmp.Or(strings.Join(attempts, ", "), "none has finished"),
	}
	if j.Error != "" {
		lines = append(lines, "last error: "+j.Error)
	}
	return lines
}

// Snapshot is a group of Orderly's workers at one time.
type Snapshot struct {
	Jobs
	Sink string
	// Members is the broker's count, which has a killed worker until its session times out.
	Members int
	// Reported counts the workers that have a report, Live those that have a recent one and have not stopped,
	// and the next two count among the live.
	Reported, Live, Joining, Failing int
	// Erasures is the least number of them that a live worker knows of.
	Erasures int
	// Silence is the time since any worker reported.
	Silence time.Duration
	// Throttled is the largest share of its time for which a quota delays a live worker.
	Throttled float64
	// Topics are the source and the repair topic, once a worker has started on them.
	Topics []Topic
}

// Topic is the jobs of one topic that have no receipt.
type Topic struct {
	*kafka.Topic
	Ends       map[int32]int64
	Partitions map[int32]lag.Backlog
	// Deleted counts the offsets that Kafka has deleted, and that no worker has finished or reported.
	Deleted int64
}

// Backlog sums up the topics.
func (s *Snapshot) Backlog() (sum lag.Backlog) {
	for _, t := range s.Topics {
		sum.Add(lag.Sum(t.Partitions))
	}
	return sum
}

// Of returns the share group of a stage, and false for a stage that is no group of workers.
func Of(pipeline string, stage *catalog.Stage) (group string, ok bool) {
	group, ok = strings.CutPrefix(stage.Group, worktopics.Stage(pipeline, ""))
	return group, ok && stage.Topics[worktopics.Receipts(stage.Group)].Own
}

// Reader reads one group of Orderly's workers, again and again. Only Group is required.
type Reader struct {
	Group string
	// Before, if it has a topic, leaves out that topic's jobs from these offsets on.
	Before kafka.Offsets

	log      *receipts.Log
	logID    [16]byte
	meters   map[string]*lag.Meter
	silences lag.Silences
}

// Read returns the group as it is now.
func (r *Reader) Read(ctx context.Context, records *catalog.Catalog) (*Snapshot, error) {
	cluster, stage := records.Cluster, worktopics.Stage(records.Name, r.Group)
	s := &Snapshot{Jobs: Jobs{ShareGroup: r.Group}}
	boundary, errBoundary := kafka.Setting[struct{ Sink string }](records.Settings, worktopics.BoundaryKey(stage))
	if boundary != nil {
		s.Sink = boundary.Sink
	}
	var names []string
	for _, key := range records.Settings.Keys(receipts.BaselineKey(stage, "")) {
		names = append(names, strings.TrimPrefix(key, receipts.BaselineKey(stage, "")))
	}
	all := append([]string{worktopics.Receipts(stage)}, names...)
	found, errFind := cluster.Find(ctx, all...)
	members, errMembers := Members(ctx, cluster, r.Group)
	if err := cmp.Or(errBoundary, errFind, errMembers); err != nil {
		return nil, err
	}
	for _, name := range all {
		if found[name] == nil {
			return nil, fmt.Errorf("topic %s %w", name, kafka.ErrNoTopic)
		}
	}
	if topic := found[all[0]]; r.log == nil || r.logID != topic.ID {
		r.log, r.logID, r.meters = receipts.New(cluster, topic.Name), topic.ID, map[string]*lag.Meter{}
	}
	// The receipts come last, so that they have every job that was finished before the topics were looked at.
	starts, errStarts := cluster.Starts(ctx, all...)
	ends, errEnds := cluster.StableEnds(ctx, all...)
	if err := cmp.Or(errStarts, errEnds, r.log.Refresh(ctx)); err != nil {
		return nil, err
	}
	s.Members = members
	r.readVitals(s)
	for _, name := range names {
		baseline, err := kafka.Setting[receipts.Baseline](records.Settings, receipts.BaselineKey(stage, name))
		if err != nil {
			return nil, err
		}
		if baseline == nil || !found[name].HasID(baseline.TopicID) {
			baseline = new(receipts.Baseline) // a topic that was created again is due from its first offset
		}
		topic, err := r.measure(ctx, cluster, found[name], baseline, starts[name], ends[name])
		if err != nil {
			return nil, err
		}
		s.Topics = append(s.Topics, topic)
	}
	return s, nil
}

func (r *Reader) measure(ctx context.Context, cluster *kafka.Cluster, topic *kafka.Topic, baseline *receipts.Baseline, starts, ends map[int32]int64) (t Topic, err error) {
	t = Topic{Topic: topic, Ends: ends}
	unfinished := map[int32][]kafka.Span{}
	for p, end := range ends {
		if before, ok := r.Before[topic.Name]; ok {
			end = min(end, before[p])
		}
		settled := baseline.Settled(r.log, topic.Name, p)
		t.Deleted += settled.Missing(0, starts[p]).Count()
		for _, span := range settled.Missing(starts[p], end) {
			unfinished[p] = append(unfinished[p], kafka.Span(span))
		}
	}
	r.meters[topic.Name] = cmp.Or(r.meters[topic.Name], new(lag.Meter))
	t.Partitions, err = r.meters[topic.Name].Measure(ctx, cluster, topic, ends, unfinished)
	return t, err
}

func (r *Reader) readVitals(s *Snapshot) {
	reports, stamps := r.log.Vitals(), map[string]time.Time{}
	for _, v := range reports {
		stamps[v.Worker] = v.At
	}
	silences := r.silences.Of(stamps, time.Now())
	for _, v := range reports {
		s.Add(v.Totals)
		if v.Stopped || silences[v.Worker] >= lag.SilentAfter {
			continue
		}
		if s.Live == 0 || v.Erasures < s.Erasures {
			s.Erasures = v.Erasures
		}
		s.Live, s.Locks = s.Live+1, s.Locks+v.Locks
		if v.Joining {
			s.Joining++
		}
		if v.Failing {
			s.Failing, s.Error = s.Failing+1, v.Error
		}
		s.Error = cmp.Or(s.Error, v.Error)
		s.Throttled = max(s.Throttled, lag.Share(v.Throttled, v.Window))
	}
	s.Reported = len(reports)
	if len(reports) > 0 {
		s.Silence = silences[reports[0].Worker]
	}
	if len(reports) > 0 && s.Live == 0 {
		s.Error = reports[0].Error
	}
}

// Members counts a share group's members, whoever's they are.
func Members(ctx context.Context, cluster *kafka.Cluster, group string) (int, error) {
	described, err := cluster.Admin.DescribeShareGroups(ctx, group)
	err = cmp.Or(err, described.Error())
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return 0, fmt.Errorf("describe share group %s: %w", group, err)
	}
	return len(described[group].Members), nil
}
