package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/lag"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/sharegroup"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
)

// stageFacts is what one look has found of a stage.
type stageFacts struct {
	at time.Time
	// err is set if the group could not be read, and nothing else is then.
	err         error
	members     int
	rebalancing bool
	instances   []instance
	inputs      []input
}

type instance struct {
	catalog.Vitals
	silence time.Duration
}

// input is a part's backlog in one topic.
type input struct {
	topic string
	// err is set if the backlog could not be measured.
	err error
	lag.Backlog
	// deleted counts offsets that are gone unread, and vanished those that were read and that Kafka has lost since.
	deleted, vanished int64
	// failure is the oldest that is committed with the offsets, if any is.
	failure *catalog.Failure
	// open is a transaction that has stayed open since the last look. With mayBeOpen, the next look may find one.
	open      *openTransaction
	mayBeOpen bool
	retention retention
}

type openTransaction struct {
	partition int32
	since     time.Time
}

// retention is zero for no limit, and is only read for a backlog that has waited.
type retention struct {
	time  time.Duration
	bytes int64
	err   error
}

// stageReader reads one stage, again and again.
type stageReader struct {
	inputs   map[string]*inputReader
	silences lag.Silences
}

type inputReader struct {
	meter lag.Meter
	// blocked has each partition's stable end while a transaction is open there, and when that was first seen.
	blocked map[int32]blockage
}

type blockage struct {
	offset int64
	seen   time.Time
	// fresh is true if it began between two looks, which bounds its age whatever its timestamp says.
	fresh bool
}

func (r *stageReader) read(ctx context.Context, records *topology.Catalog, s subject) (facts stageFacts) {
	described, err := records.Cluster.Admin.DescribeGroups(ctx, s.Group)
	group := described[s.Group]
	err = cmp.Or(err, group.Err)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return stageFacts{err: fmt.Errorf("describe group %s: %w", s.Group, err)}
	}
	vitals, err := catalog.ReadVitals(ctx, records.Cluster, s.Stage)
	if err != nil {
		return stageFacts{err: err}
	}
	facts = stageFacts{at: time.Now(), members: len(group.Members), rebalancing: group.State != "Stable"}
	stamps := map[string]time.Time{}
	for _, v := range vitals {
		stamps[v.Instance] = v.At
	}
	silences := r.silences.Of(stamps, facts.at)
	for _, v := range vitals {
		facts.instances = append(facts.instances, instance{v, silences[v.Instance]})
	}
	readers := map[string]*inputReader{}
	for _, topic := range s.inputs {
		readers[topic] = cmp.Or(r.inputs[topic], new(inputReader))
		in := input{topic: topic}
		in.err = readers[topic].read(ctx, records.Catalog, s.Group, &in)
		facts.inputs = append(facts.inputs, in)
	}
	r.inputs = readers
	return facts
}

func (r *inputReader) read(ctx context.Context, records *catalog.Catalog, group string, in *input) error {
	cluster := records.Cluster
	found, err := cluster.Find(ctx, in.topic)
	topic := found[in.topic]
	if topic == nil {
		return cmp.Or(err, fmt.Errorf("topic %s %w", in.topic, kafka.ErrNoTopic))
	}
	// In this order, a start above the offset or an end below it is no accident of timing.
	starts, errStarts := cluster.Starts(ctx, in.topic)
	progress, errProgress := records.Progress(ctx, group, in.topic)
	stable, errStable := cluster.StableEnds(ctx, in.topic)
	ends, errEnds := cluster.Ends(ctx, in.topic)
	if err := cmp.Or(errStarts, errProgress, errStable, errEnds); err != nil {
		return err
	}
	for _, f := range progress.Failures {
		if in.failure == nil || f.Since.Before(in.failure.Since) {
			in.failure = &f
		}
	}
	unfinished := map[int32][]kafka.Span{}
	for p, end := range stable[in.topic] {
		start := starts[in.topic][p]
		if next, committed := progress.Committed[p]; committed {
			in.deleted, in.vanished = in.deleted+max(start-next, 0), in.vanished+max(next-ends[in.topic][p], 0)
			start = max(start, next)
		}
		if start < end {
			unfinished[p] = []kafka.Span{{From: start, To: end}}
		}
	}
	partitions, err := r.meter.Measure(ctx, cluster, topic, stable[in.topic], unfinished)
	if err != nil {
		return err
	}
	in.Backlog = lag.Sum(partitions)
	in.retention = readRetention(ctx, cluster, in)
	return r.findOpen(ctx, cluster, topic, stable[in.topic], ends[in.topic], in)
}

// findOpen looks for a producer's transaction that keeps all later records of its partition from being read.
func (r *inputReader) findOpen(ctx context.Context, cluster *kafka.Cluster, topic *kafka.Topic, stable, ends map[int32]int64, in *input) error {
	was, now := r.blocked, time.Now()
	r.blocked = map[int32]blockage{}
	for p, offset := range stable {
		b, known := was[p]
		if offset >= ends[p] {
			continue
		} else if !known || b.offset != offset {
			r.blocked[p], in.mayBeOpen = blockage{offset, now, was != nil}, was == nil
			continue
		}
		r.blocked[p] = b
		since := b.seen
		if !b.fresh {
			stamp, err := cluster.OpenSince(ctx, topic, p, offset)
			if err != nil {
				return err
			}
			if stamp.UnixMilli() > 0 && stamp.Before(since) {
				since = stamp
			}
		}
		if in.open == nil || since.Before(in.open.since) {
			in.open = &openTransaction{p, since}
		}
	}
	return nil
}

func readRetention(ctx context.Context, cluster *kafka.Cluster, in *input) (r retention) {
	if in.Waited < confirmAfter {
		return r
	}
	topic, err := cluster.Describe(ctx, in.topic)
	if err != nil || !strings.Contains(topic.Config["cleanup.policy"], "delete") {
		return retention{err: err}
	}
	limit := func(name string) int64 {
		n, _ := strconv.ParseInt(topic.Config[name], 10, 64) // no value is no limit, as is -1
		return max(n, 0)
	}
	const century = 100 * 365 * 24 * time.Hour
	return retention{time: time.Duration(min(limit("retention.ms"), century.Milliseconds())) * time.Millisecond, bytes: limit("retention.bytes")}
}

// workerFacts is what one look has found of a group of workers.
type workerFacts struct {
	*sharegroup.Snapshot
	at     time.Time
	err    error
	inputs []input
}

func readWorkers(ctx context.Context, records *topology.Catalog, reader *sharegroup.Reader) workerFacts {
	snapshot, err := reader.Read(ctx, records.Catalog)
	if err != nil {
		return workerFacts{err: err}
	}
	facts := workerFacts{Snapshot: snapshot, at: time.Now()}
	for _, t := range snapshot.Topics {
		in := input{topic: t.Name, Backlog: lag.Sum(t.Partitions), deleted: t.Deleted}
		in.retention = readRetention(ctx, records.Cluster, &in)
		facts.inputs = append(facts.inputs, in)
	}
	return facts
}
