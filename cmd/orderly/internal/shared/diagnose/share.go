package diagnose

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/lag"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/sharegroup"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
)

// Share is what was measured of a share group. Its backlog counts committed records, with those of the workers' repair topic.
type Share struct {
	Backlog       int64   `json:"backlog"`
	Estimated     bool    `json:"estimated,omitempty"`
	OldestSeconds float64 `json:"oldest_seconds"`
	// Slope is what the backlog gains per second.
	Slope float64 `json:"backlog_slope"`
	// Jobs is nil unless the members are Orderly's workers. Live counts those that report, and Failing those of them
	// that fail every job.
	Jobs    *sharegroup.Jobs `json:"jobs,omitempty"`
	Live    int              `json:"live_workers,omitempty"`
	Failing int              `json:"failing_workers,omitempty"`
}

// chooseShareGroup returns the share group to watch, if one is named or no consumer group reads the topic, and the other share groups.
func (c Config) chooseShareGroup(ctx context.Context, cluster *kafka.Cluster, topic *kafka.Topic) (chosen string, others []string, err error) {
	sharers, err := sharegroup.Readers(ctx, cluster, topic.Name)
	switch {
	case err != nil || len(sharers) == 0:
		return "", nil, err
	case slices.Contains(sharers, c.Group):
		return c.Group, nil, nil
	case c.Group != "":
		return "", nil, nil
	}
	consumers, _, err := c.chooseGroup(ctx, cluster, topic)
	if err != nil || consumers.Group != "" {
		return "", sharers, err
	}
	return sharers[0], sharers[1:], nil
}

// observeShare looks at a share group at both ends of the window.
func (w *watch) observeShare(ctx context.Context, o *Observations, topic *kafka.Topic) error {
	o.Unseen = []string{"A broker's load, and the keys: any member can take any job, so none are sampled."}
	records, err := sharegroup.Pipeline(ctx, w.cluster, o.Group, topic.Name)
	if err != nil {
		return err
	}
	reader, meter := &sharegroup.Reader{Group: o.Group}, new(lag.Meter)
	read := func() (*sharegroup.Snapshot, error) {
		if records == nil {
			return sharegroup.ReadBroker(ctx, w.cluster, o.Group, topic, meter)
		}
		return reader.Read(ctx, records)
	}
	began := time.Now()
	first, err := read()
	if err != nil {
		return err
	}
	for left := w.Window; left > 0; left = w.Window - time.Since(began) {
		w.Progress(fmt.Sprintf("watching, %v to go", left.Round(time.Second)))
		if err := wait.Sleep(ctx, min(left, time.Second)); err != nil {
			return err
		}
	}
	o.Seconds = time.Since(began).Seconds()
	last, err := read()
	if err != nil {
		return err
	}
	backlog := last.Backlog()
	o.Members, o.Share = last.Members, &Share{
		Backlog: backlog.Events, Estimated: backlog.Estimated, OldestSeconds: backlog.Waited.Seconds(),
		Slope: float64(backlog.Events-first.Backlog().Events) / o.Seconds, Live: last.Live, Failing: last.Failing,
	}
	if last.Reported > 0 {
		o.Share.Jobs = &last.Jobs
	} else {
		o.Unseen = append(o.Unseen, "Locks, attempts, executions and errors: Kafka does not tell them, and only Orderly's workers report them.")
	}
	o.Partitions = sharePartitions(first, last, topic, o.Seconds)
	return noteRetention(ctx, w.cluster, o)
}

func sharePartitions(first, last *sharegroup.Snapshot, topic *kafka.Topic, seconds float64) (partitions []Partition) {
	find := func(s *sharegroup.Snapshot) sharegroup.Topic {
		return s.Topics[slices.IndexFunc(s.Topics, func(t sharegroup.Topic) bool { return t.Name == topic.Name })]
	}
	was, is := find(first), find(last)
	for _, number := range slices.Sorted(maps.Keys(was.Ends)) {
		backlog := is.Partitions[number]
		p := Partition{
			Number: number, Leader: topic.Leaders[min(number, topic.Partitions-1)], In: float64(is.Ends[number]-was.Ends[number]) / seconds,
			Lag: backlog.Events, LagSeconds: backlog.Waited.Seconds(), Slope: float64(backlog.Events-was.Partitions[number].Events) / seconds,
		}
		p.Out = max(p.In-p.Slope, 0)
		partitions = append(partitions, p)
	}
	return partitions
}

// judgeShare has no rule about keys or owners, since any member can take any job.
func judgeShare(o Observations) *Diagnosis {
	s := o.Share
	o.Partitions = slices.Clone(o.Partitions)
	f := &facts{Observations: o, forecast: Forecast{Lag: s.Backlog, Slope: s.Slope, Growth: max(600*s.Slope, -float64(s.Backlog))}}
	for i := range o.Partitions {
		p := &o.Partitions[i]
		p.Behind = p.Lag > 0 && p.LagSeconds > commitSeconds
		f.in, f.out = f.in+p.In, f.out+p.Out
		if p.Behind {
			f.behind = append(f.behind, *p)
		}
	}
	f.forecast = f.worstCase(f.forecast)
	f.forecast.Unmeasured, f.forecast.DrainSeconds = false, finite(timeTo(float64(s.Backlog), -s.Slope))
	d := &Diagnosis{Forecast: f.forecast, Observations: o, Evidence: []string{fmt.Sprintf(
		"The topic gets %s, and the share group takes %s. Its backlog is %s jobs, the oldest from %s ago.", Rate(f.in), Rate(f.out), Count(float64(s.Backlog)), Span(s.OldestSeconds))}}
	d.HotPartition = slices.MaxFunc(o.Partitions, func(a, b Partition) int { return int(a.Lag - b.Lag) }).Number
	var advice string
	switch drain := f.forecast.DrainSeconds; {
	case s.Failing > 0:
		d.Verdict, advice = FailingJobs, "Mend the sink or the handler. More workers would not help."
		d.Evidence = append(d.Evidence, fmt.Sprintf("%d of %d workers fail every job: %s", s.Failing, s.Live, s.Jobs.Error))
	case s.Backlog > 0 && (o.Members == 0 || s.Jobs != nil && s.Live == 0):
		d.Verdict, advice = SlowConsumer, "Start its workers."
		d.Evidence = append(d.Evidence, "The group has no running member.")
	case s.OldestSeconds <= commitSeconds || drain != nil && *drain <= soonSeconds:
		d.Verdict = Healthy
	case f.out == 0:
		d.Verdict, advice = SlowConsumer, "Look for a sink that is down, or for jobs that take longer than the --window."
		d.Evidence = append(d.Evidence, fmt.Sprintf("The group has members and finished nothing in %s.", Span(o.Seconds)))
	case s.Jobs != nil && s.Backlog <= s.Jobs.Locks:
		d.Verdict = Healthy
		d.Evidence = append(d.Evidence, "Every unfinished job is with a worker.")
	default:
		d.Verdict, advice = UnderCapacity, "If the sink has room, add workers; they need no more partitions. "+
			"A partition has at most share.partition.max.record.locks jobs in flight."
	}
	d.Advice = f.outlook()
	if advice != "" {
		d.Advice = slices.Insert(d.Advice, 0, advice)
	}
	d.Advice = append([]string{}, d.Advice...)
	return d
}
