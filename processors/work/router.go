package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/outage"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/internal/stages/worktopics"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
)

const pollRecords = 500

// directLife stands in for the life of a baseline, which the direct path's source has none of.
const directLife = "direct"

// RouterConfig is the settings of a migration's consumer. Those of the jobs and the destination are the workers'.
type RouterConfig struct {
	Config
	FromGroup string `required:"" placeholder:"GROUP" help:"The consumer group to take over, from its committed offsets."`
	WorkTopic string `placeholder:"TOPIC" help:"The topic for the copies, which is the workers' --source (default: NAME.work.GROUP-jobs)."`
}

// Router stands in for a consumer group during a migration. It copies some jobs to the work topic and runs the
// others itself, with the keys that the workers use. It commits an offset after the effect or the copy.
type Router struct {
	*runner
	work  *kafka.Topic
	state atomic.Pointer[Migration]
	// reached is, by partition, the offset before which jobs may have been run or copied.
	reached map[int32]int64
	// retrying is true while a job waits for another attempt.
	retrying atomic.Bool
}

// Validate reports settings that cannot work, by flag.
func (c RouterConfig) Validate() error {
	var err error
	switch {
	case c.FromGroup == "" || c.FromGroup == c.Group:
		err = errors.New("--from-group must name the consumer group, and --group a new share group")
	case c.WorkTopic == c.Source && c.Source != "":
		err = errors.New("--work-topic must not be the source")
	case c.Start != "":
		err = errors.New("a migration starts at the offsets of --from-group; drop --start")
	}
	return errors.Join(err, c.Config.Validate())
}

// Open records the migration at its first start, at zero percent.
func (c RouterConfig) Open(ctx context.Context) (*Router, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	r, err := c.open(ctx, Direct)
	if err != nil {
		return nil, err
	}
	router := &Router{runner: r, reached: map[int32]int64{}}
	router.direct = &subscription{group: c.FromGroup, topic: r.source, baseline: baseline{Baseline: receipts.Baseline{TopicID: fmt.Sprintf("%x", r.source.ID), Life: directLife}}}
	want := Migration{Source: c.Source, FromGroup: c.FromGroup, WorkTopic: cmp.Or(c.WorkTopic, c.Stage()+"-jobs"), Since: time.Now().UTC()}
	if err := router.record(ctx, want); err != nil {
		r.Close()
		return nil, err
	}
	return router, nil
}

func (r *Router) record(ctx context.Context, want Migration) (err error) {
	if r.migration == nil {
		// It refuses a group that is still running, or has never read the source.
		if _, err := catalog.Point("group:"+want.FromGroup).Resolve(ctx, r.cluster, r.source); err != nil {
			return err
		}
	} else if err := r.migration.isOf(want, r.Group); err != nil {
		return err
	}
	if _, err := r.pin(ctx, &want); err != nil {
		return err
	}
	r.migration, err = kafka.Update(ctx, r.records.Settings, r.migrationKey(), func(old *Migration) (*Migration, error) {
		m := cmp.Or(old, &want)
		if err := errors.Join(m.isOf(want, r.Group), r.checkRules(ctx, m, Direct)); err != nil {
			return nil, err
		}
		m.Rules = r.rules()
		return m, nil
	})
	if err != nil {
		return err
	}
	r.state.Store(r.migration)
	if _, err := catalog.Creation(r.Creation).Ensure(ctx, r.cluster, catalog.Need{Name: r.tallyTopic(), Partitions: 1, Config: map[string]string{"cleanup.policy": "delete"}}); err != nil {
		return err
	}
	need := worktopics.Sized(want.WorkTopic, r.source.Partitions, r.source)
	need.Own, need.Config["retention.ms"] = false, r.source.Config["retention.ms"]
	if r.work, err = catalog.Creation(r.Creation).Ensure(ctx, r.cluster, need); err != nil {
		return err
	}
	// From here on each copy is owed, even if no worker ever starts.
	if _, err = r.copySubscriptions(ctx); err != nil {
		return err
	}
	return r.checkDatabaseOnce(ctx)
}

func (m *Migration) isOf(want Migration, group string) error {
	if m.Source == want.Source && m.FromGroup == want.FromGroup && m.WorkTopic == want.WorkTopic {
		return nil
	}
	return fmt.Errorf("group %s is migrating with --source %s --from-group %s --work-topic %s; keep them, or use another --group",
		group, m.Source, m.FromGroup, m.WorkTopic)
}

// Status is the router's state for a health check.
func (r *Router) Status() pipeline.Status {
	return r.health.status(r.migration.FromGroup, r.retrying.Load())
}

// Run routes until ctx ends, and then finishes its last poll within the drain timeout. It returns nil only if the
// group's offsets are past every job that it has begun.
func (r *Router) Run(ctx context.Context) error {
	defer r.Close()
	consumer, err := r.cluster.NewClient(
		kgo.ConsumerGroup(r.migration.FromGroup), kgo.ConsumeTopics(r.Source), kgo.DisableAutoCommit(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.SessionTimeout(10*time.Second), kgo.FetchMaxWait(time.Second),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
	)
	if err != nil {
		return err
	}
	defer consumer.Close()
	tasks, running := errgroup.WithContext(ctx)
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(running, func() { time.AfterFunc(r.DrainTimeout, stopWork) })()
	var publishing sync.WaitGroup
	publishing.Go(func() { r.publish(work, Direct, r.Status) })
	publishing.Go(func() { r.followErasures(work) })
	tasks.Go(func() error { return r.follow(running) })
	tasks.Go(func() error { return r.watchCopies(running) })
	tasks.Go(func() error { return r.watchDatabase(running) })
	tasks.Go(func() error { return r.watchSource(running) })
	tasks.Go(func() error { return r.consume(running, work, consumer) })
	r.Logger.Info("running", "group", r.migration.FromGroup, "work_topic", r.work.Name, "percent", r.migration.Percent)
	err = tasks.Wait()
	stopWork()
	publishing.Wait()
	if ctx.Err() != nil && !fault.IsFatal(err) {
		return r.confirmStop(context.WithoutCancel(ctx))
	}
	return err
}

// confirmStop asks the broker, since a commit can be cut short, be refused, or be undone by another router's late one.
func (r *Router) confirmStop(ctx context.Context) error {
	if len(r.reached) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, lastWrites)
	defer cancel()
	defer r.checkDatabaseOnce(ctx) //nolint:errcheck // The next start reports it.
	const remedy = "the old consumers know no keys and could repeat jobs, so before they resume, run this again until it has caught up"
	group, partitions := r.migration.FromGroup, slices.Sorted(maps.Keys(r.reached))
	committed, err := r.cluster.Committed(ctx, group, map[string][]int32{r.Source: partitions}, false)
	if err != nil {
		return fmt.Errorf("confirm the offsets of group %s: %w; %s", group, err, remedy)
	}
	for _, p := range partitions {
		if committed[r.Source][p] < r.reached[p] {
			return fmt.Errorf("jobs of %s/%d before offset %d were begun, and not committed for group %s; %s", r.Source, p, r.reached[p], group, remedy)
		}
	}
	return nil
}

// consume reads on past the jobs that wait for another attempt, since the later ones show whose fault that is.
func (r *Router) consume(running, work context.Context, consumer *kgo.Client) error {
	var q retries
	polled, committed := map[int32]int64{}, map[int32]int64{}
	for running.Err() == nil {
		records, err := r.poll(running, consumer, &q)
		if err != nil {
			return err
		}
		for _, record := range records {
			polled[record.Partition] = record.Offset + 1
			r.reached[record.Partition] = max(r.reached[record.Partition], record.Offset+1)
		}
		direct, err := r.route(work, records)
		if err != nil {
			return err
		}
		if err := r.round(work, &q, direct); err != nil {
			return err
		}
		r.retrying.Store(len(q.jobs) > 0)
		r.commit(work, consumer, q.finished(polled), committed)
	}
	if err := r.exhaust(work, &q); err != nil {
		return err
	}
	r.commit(work, consumer, polled, committed)
	return nil
}

// poll returns in time for the next round of q, if need be with no records.
func (r *Router) poll(running context.Context, consumer *kgo.Client, q *retries) ([]*kgo.Record, error) {
	ctx, most := running, pollRecords
	if q.stalled || q.full() {
		most = 1
		if wait.Sleep(running, outage.ProbeEvery) != nil || q.full() {
			return nil, nil
		}
	}
	if len(q.jobs) > 0 || r.health.awaitsRetrials() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(running, outage.ProbeEvery)
		defer cancel()
	}
	fetches := consumer.PollRecords(ctx, most)
	if running.Err() != nil {
		return nil, nil
	}
	for _, e := range fetches.Errors() {
		if ctx.Err() != nil && errors.Is(e.Err, ctx.Err()) {
			continue
		}
		if _, passing := errors.AsType[*kgo.ErrGroupSession](e.Err); !passing || kafka.Denied(e.Err) {
			return nil, fmt.Errorf("read %s/%d as group %s: %w", r.Source, e.Partition, r.migration.FromGroup, e.Err)
		}
		r.warn("rejoining the consumer group", "error", e.Err)
	}
	return fetches.Records(), nil
}

// commit moves the group to the offsets that differ from those in committed, and notes them there.
func (r *Router) commit(ctx context.Context, consumer *kgo.Client, offsets, committed map[int32]int64) {
	var last []*kgo.Record
	for p, next := range offsets {
		if next != committed[p] {
			last = append(last, &kgo.Record{Topic: r.Source, Partition: p, Offset: next - 1, LeaderEpoch: -1})
			committed[p] = next
		}
	}
	if len(last) == 0 {
		return
	}
	// A committed job's write is counted in Kafka first.
	err := r.retryWrite(ctx, func() error { return r.receipts.Flush(ctx) })
	if err == nil {
		err = consumer.CommitRecords(ctx, last...)
	}
	if err != nil {
		r.warn("a commit failed, so some jobs may come again", "error", err)
	}
}

// route copies the workers' jobs, and returns the others. It gives a job the same place among a hundred every time,
// so a higher percentage only adds jobs.
func (r *Router) route(ctx context.Context, records []*kgo.Record) (direct []*job, err error) {
	percent := uint64(r.state.Load().Percent)
	var copies []*kgo.Record
	for _, record := range records {
		j := jobFrom(r.direct, record)
		j.Deliveries = 1
		refusal := r.identify(ctx, j)
		if refusal != nil && refusal.Transient {
			return nil, ctx.Err()
		}
		if refusal == nil && xxh3.HashString(j.IdempotencyKey)%100 < percent {
			headers := append(slices.Clip(j.Headers), codecs.Header{Key: headerOrigin, Value: j.AppendOrigin([]byte(r.work.Name + " "))})
			if formats.Size(j.Key, j.Value, headers) <= r.work.MaxBytes() {
				partition := kafka.Murmur2.Partition([]byte(j.IdempotencyKey), r.work.Partitions)
				copies = append(copies, &kgo.Record{Topic: r.work.Name, Partition: partition, Key: j.Key, Value: j.Value, Headers: headers})
				continue
			}
		}
		direct = append(direct, j)
	}
	return direct, r.produce(ctx, copies)
}
