package pipeline

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/internal/lane"
	"github.com/orderly/orderly/pipeline/internal/lifecycle"
)

const (
	// vitalsWindow is how many reports the times in one of them go back.
	vitalsWindow = 5
	// describeAfter spares the table a scan for waits that end by themselves, as in ordinary reordering.
	describeAfter = 5 * time.Second
	// restartsApart is the calm after which an error begins a new run.
	restartsApart = time.Minute
)

// reporter tells the group how an instance is in one generation. It only reads the stage's gauges.
type reporter struct {
	stage      *Stage
	generation kafka.Generation
	table      *kafka.Topic
	// owned are the table's partitions that the instance has.
	owned  []int32
	joined time.Time

	totals []totals
	moved  map[int32]movement
	keys   map[catalog.WaitClass][]byte
}

// totals are the instance's counts at one time.
type totals struct {
	at              time.Time
	throttled, sink time.Duration
	sinkCalls       int64
}

// movement is when a lane was last seen to be idle or to move, and where it stood.
type movement struct {
	at       time.Time
	position int64
	oldest   time.Time
}

// reportVitals reports until stop is called, and at once when running is.
func (st *Stage) reportVitals(ctx context.Context, g kafka.Generation) (running, stop func()) {
	r := &reporter{stage: st, generation: g, table: st.topics.Rows.Topic, joined: time.Now(), moved: map[int32]movement{}}
	r.owned = slices.DeleteFunc(slices.Sorted(slices.Values(g.Lanes)), func(p int32) bool { return p >= r.table.Partitions })
	if len(r.owned) == 0 {
		return func() {}, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	due, ended := make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(ended)
		r.run(ctx, due)
	}()
	return func() { due <- struct{}{} }, func() {
		cancel()
		<-ended
	}
}

func (r *reporter) run(ctx context.Context, due <-chan struct{}) {
	st := r.stage
	var warnings wait.Throttle
	// The first report also clears those of the partitions' last owners, which can name an order.
	notes := map[int32]string{}
	for _, p := range r.owned {
		notes[p] = ""
	}
	// A session that fails at once must still tell its error.
	for again := st.restarts.Load() != nil; ctx.Err() == nil; again = true {
		if again {
			notes[r.owned[0]] = r.read(time.Now()).Encode()
			err := st.cluster.CommitNotes(ctx, r.generation, r.table, notes)
			if err == nil {
				clear(notes)
			} else if kafka.Denied(err) && warnings.Allow(time.Hour) {
				st.log.Warn("cannot report to `orderly status`", "group", st.shape.group, "error", err)
			}
		}
		select {
		case <-ctx.Done():
		case <-due:
		case <-time.After(catalog.VitalsEvery):
		}
	}
}

func (r *reporter) read(now time.Time) catalog.Vitals {
	st := r.stage
	r.totals = append(r.totals[max(len(r.totals)-vitalsWindow, 0):], totals{now, st.monitor.Throttled(), st.counters.Delivering(), st.counters.Deliveries()})
	first, last := r.totals[0], r.totals[len(r.totals)-1]
	v := catalog.Vitals{
		Instance: r.generation.Instance, Generation: r.generation.ID, At: now, Partitions: int32(len(r.owned)), Joined: r.joined,
		Window: now.Sub(first.at), Throttled: last.throttled - first.throttled, Sink: last.sink - first.sink, SinkCalls: last.sinkCalls - first.sinkCalls,
	}
	if restarts := st.restarts.Load(); restarts != nil && now.Sub(restarts.At) < restartsApart {
		v.Restarts = restarts
	}
	state, text := st.state.Current()
	s := st.current.Load()
	if state != lifecycle.Running || s == nil {
		v.Starting = text
		return v
	}
	for _, l := range s.lanes.Lanes() {
		status := l.Status()
		for kind, n := range status.Entries {
			v.Entries[kind] += n
		}
		if stuck := r.stuck(l.Partition(), status, now); stuck != nil && (v.Stuck == nil || stuck.Since.Before(v.Stuck.Since)) {
			v.Stuck = stuck
		}
	}
	v.Waits = r.waits(s.lanes.Lanes(), now)
	return v
}

// stuck returns nil unless a lane has work, and is where it was at the last report.
func (r *reporter) stuck(partition int32, status lane.Status, now time.Time) *catalog.Stuck {
	is, stuck := movement{at: now, position: status.Position}, &catalog.Stuck{Partition: partition}
	if o := status.Oldest; o != nil {
		is.oldest, stuck.Unfinished, stuck.Key = o.Since, true, []byte(o.Key)
	}
	if status.Lag == 0 && status.Oldest == nil {
		delete(r.moved, partition)
		return nil
	}
	was, seen := r.moved[partition]
	if !seen || was.position != is.position || !was.oldest.Equal(is.oldest) {
		r.moved[partition] = is
		return nil
	}
	stuck.Since = was.at
	return stuck
}

// waits sums the lanes' waits by class: the parked first, and then the longest.
func (r *reporter) waits(lanes []*lane.Lane, now time.Time) []catalog.Wait {
	sums, oldest := map[catalog.WaitClass]catalog.Wait{}, map[catalog.WaitClass]*lane.Lane{}
	for _, l := range lanes {
		for class, w := range l.Waits() {
			sum := sums[class]
			if sum.Keys == 0 || w.Since.Before(sum.Since) {
				sum.Since, oldest[class] = w.Since, l
			}
			sum.WaitClass, sum.Keys = class, sum.Keys+w.Keys
			sums[class] = sum
		}
	}
	rank := map[bool]int{true: 0, false: 1}
	waits := slices.SortedFunc(maps.Values(sums), func(a, b catalog.Wait) int {
		return cmp.Or(rank[a.Parked]-rank[b.Parked], a.Since.Compare(b.Since), cmp.Compare(a.Reason, b.Reason))
	})
	const described = 6
	keys := map[catalog.WaitClass][]byte{}
	for i := range waits[:min(len(waits), described)] {
		if w := &waits[i]; w.Parked || now.Sub(w.Since) >= describeAfter {
			w.Key = r.keys[w.WaitClass]
			oldest[w.WaitClass].Describe(w)
			keys[w.WaitClass] = w.Key
		}
	}
	r.keys = keys
	return waits
}

// noteRestart keeps the error of a session for the reports of the next.
func (st *Stage) noteRestart(err error) {
	now := time.Now()
	restarts := &catalog.Failure{Since: now, At: now, Error: err.Error()}
	if was := st.restarts.Load(); was != nil && now.Sub(was.At) < restartsApart {
		restarts.Since = was.Since
	}
	st.restarts.Store(restarts)
}
