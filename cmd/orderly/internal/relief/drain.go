package relief

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
)

const (
	orRepeat = "With --repeat, the old group goes on from the oldest event that waits, and sees the later ones again"
	poll     = 100 * time.Millisecond
	// stillness is how long nothing may change before a handback stops hoping that it will.
	stillness = 5 * time.Second
	// rejoinTime is how long a stage may take to come back into its group, or with --repeat to leave it.
	rejoinTime = 30 * time.Second
)

// drain brings a pipeline's stages to a halt for a handback.
type drain struct {
	records *topology.Catalog
	source  *topology.Source
	streams *cli.IO
	// hops are the stages in the order of the stream, and external the groups among them with effects outside Kafka.
	hops     []kafka.Hop
	external []string
	// outputs are the topics that the pipeline delivers to.
	outputs []string
	// limit is what the source's reader has been allowed to read, if it has a limit.
	limit map[int32]int64
}

func newDrain(records *topology.Catalog, source *topology.Source, streams *cli.IO) (*drain, error) {
	name := records.Name
	appliers, err := records.Appliers()
	if err != nil {
		return nil, err
	} else if len(appliers) == 0 && source.Output == nil {
		return nil, errors.New("no applier has delivered what the pipeline has read")
	}
	d := &drain{records: records, source: source, streams: streams, hops: []kafka.Hop{{Topic: source.Topic, Group: source.Group(name)}}}
	if source.InPlace == "" {
		d.hops = append(d.hops, kafka.Hop{Topic: topology.ByOrderTopic(name), Group: topology.SequenceGroup(name)})
	}
	for _, applier := range appliers {
		group := topology.ApplyGroup(name, applier.ID)
		if source.InPlace == "" {
			d.hops = append(d.hops, kafka.Hop{Topic: source.Released(name), Group: group})
		}
		if applier.Sink != "" {
			d.external = append(d.external, group)
		} else {
			d.outputs = append(d.outputs, applier.Topic)
		}
	}
	if source.Output != nil {
		d.outputs = append(d.outputs, source.Output.Topic)
	}
	return d, nil
}

func (d *drain) reader() string { return d.hops[0].Group }

// resume lets every stage go on after a failure, and returns what to tell the operator.
func (d *drain) resume(ctx context.Context, cause error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := d.release(ctx); err != nil {
		return errors.Join(cause, fmt.Errorf("the pipeline still stands by, so run this again: %w", err))
	}
	return fmt.Errorf("nothing was handed back, and the pipeline goes on: %w", cause)
}

// release takes back all that the handback has asked of the stages.
func (d *drain) release(ctx context.Context) error {
	var marks []string
	for _, hop := range d.hops {
		marks = append(marks, catalog.StandbyKey(hop.Group))
	}
	return errors.Join(d.records.SetLimit(ctx, d.reader(), nil), d.records.Settings.Mark(ctx, false, marks...))
}

// standBy returns once a stage has left its group.
func (d *drain) standBy(ctx context.Context, group string) error {
	d.streams.Progress("waiting for " + group + " to stop reading")
	if err := d.records.StandBy(ctx, group); err != nil {
		return err
	}
	for d.records.Cluster.RequireStopped(ctx, group) != nil {
		if err := wait.Sleep(ctx, poll); err != nil {
			return err
		}
	}
	return d.records.Settings.Refresh(ctx)
}

// reachSafePoint stops the pipeline where all that it has read is delivered, and nothing beyond that.
func (d *drain) reachSafePoint(ctx context.Context, search time.Duration) error {
	searchEnd := time.Now().Add(search)
	for {
		if err := d.standBy(ctx, d.reader()); err != nil {
			return err
		}
		reached, err := finalOffsets(ctx, d.records.Cluster, d.source.Topic, d.reader())
		if err != nil {
			return err
		}
		waits, err := d.finish(ctx)
		if err != nil {
			return err
		}
		furthest, err := d.furthest(ctx, reached)
		if err != nil {
			return err
		}
		switch {
		case len(waits.parkers) > 0:
			return waits.refusal("an order is parked")
		case kafka.Unread(furthest, reached) > 0:
			err = d.runTo(ctx, highest(furthest, reached))
		case waits.count() == 0:
			return nil
		case waits.held == waits.count():
			err = d.closeGaps(ctx, waits, reached, searchEnd)
		default:
			err = d.letTimersRun(ctx, waits, reached, search)
		}
		if err != nil {
			return err
		}
	}
}

// finish lets the later stages read all their input, and returns what waits in the tables.
func (d *drain) finish(ctx context.Context) (*waiting, error) {
	d.streams.Progress("draining")
	waits := newWaiting(d.records, d.source)
	if d.source.InPlace != "" {
		return waits, waits.addTable(ctx, d.reader())
	}
	// A stage is checked once its input is read, so that nothing can move on behind the check.
	for _, hop := range d.hops[1:] {
		if err := d.records.Cluster.AwaitHops(ctx, hop); err != nil {
			return nil, err
		}
		if err := waits.addTable(ctx, hop.Group); err != nil {
			return nil, err
		}
	}
	return waits, nil
}

// furthest returns how far an in-place applier may have delivered beyond its offsets. An instance that was killed
// leaves no word of that, so it may have been anywhere in what the source has.
func (d *drain) furthest(ctx context.Context, reached map[int32]int64) (map[int32]int64, error) {
	if !slices.Contains(d.external, d.reader()) {
		return nil, nil
	}
	ends, err := d.records.Cluster.StableEnds(ctx, d.source.Topic)
	if err != nil {
		return nil, err
	}
	unsure := ends[d.source.Topic]
	maps.DeleteFunc(unsure, func(partition int32, end int64) bool {
		limit, limited := d.limit[partition]
		return reached[partition] >= end || limited && reached[partition] == limit || d.records.Settings.Has(catalog.SettledKey(d.reader(), partition))
	})
	return d.records.RaiseFurthest(ctx, d.reader(), unsure)
}

// allow lets the source's reader run up to the given offsets.
func (d *drain) allow(ctx context.Context, offsets map[int32]int64) error {
	deadline, _ := ctx.Deadline()
	d.limit = maps.Clone(offsets)
	// The margin is for clocks that differ.
	limit := &catalog.Limit{Topic: d.source.Topic, Offsets: offsets, Until: deadline.Add(time.Minute)}
	if err := d.records.SetLimit(ctx, d.reader(), limit); err != nil {
		return err
	}
	return d.records.Settings.Mark(ctx, false, catalog.StandbyKey(d.reader()))
}

// runTo returns once the source's reader is in its group, and has committed exactly the given offsets.
func (d *drain) runTo(ctx context.Context, offsets map[int32]int64) error {
	d.streams.Progress("running to a safe point")
	if err := d.allow(ctx, offsets); err != nil {
		return err
	}
	for seen := time.Now(); time.Since(seen) < rejoinTime; {
		if err := wait.Sleep(ctx, poll); err != nil {
			return err
		}
		if !errors.Is(d.records.Cluster.RequireStopped(ctx, d.reader()), kafka.ErrMembers) {
			continue
		}
		seen = time.Now()
		committed, err := d.records.SourceOffsets(ctx, d.source, d.source.Topic)
		if err != nil || kafka.Unread(offsets, committed) == 0 {
			return err
		}
	}
	return fmt.Errorf("stage %s is not running, and has yet to reach a safe point; start it. %s", d.reader(), orRepeat)
}

// letTimersRun waits for deferred and failing events, for as long as their number falls. In place they wait in the
// stage that has just stood by.
func (d *drain) letTimersRun(ctx context.Context, waits *waiting, reached map[int32]int64, search time.Duration) error {
	delay, err := d.longestDelay(search)
	if err == nil && d.source.InPlace != "" {
		err = d.runTo(ctx, reached)
	}
	if err != nil {
		return err
	}
	for progressed := time.Now(); waits.count() > waits.held && len(waits.parkers) == 0; {
		if time.Since(progressed) > delay+2*stillness {
			return waits.refusal("they are deferred or failing")
		}
		if err := wait.Sleep(ctx, time.Second); err != nil {
			return err
		}
		before := waits.count()
		if waits, err = d.finish(ctx); err != nil {
			return err
		}
		if waits.count() < before {
			progressed = time.Now()
		}
	}
	return nil
}

// longestDelay returns the longest that an applier's limits let an event wait, leaving out those above most.
func (d *drain) longestDelay(most time.Duration) (longest time.Duration, err error) {
	appliers, err := d.records.Appliers()
	if err != nil {
		return 0, err
	}
	for _, applier := range appliers {
		limits, err := d.records.Admission(applier.ID)
		if err != nil {
			return 0, err
		}
		for _, delay := range slices.AppendSeq(slices.Collect(maps.Values(limits.Delays)), maps.Values(limits.Coalesce)) {
			if delay <= most {
				longest = max(longest, delay)
			}
		}
	}
	return longest, nil
}

// halt stops every stage, so that nothing is delivered after the count, and returns all that has not been delivered.
func (d *drain) halt(ctx context.Context) (*waiting, error) {
	cluster, waits := d.records.Cluster, newWaiting(d.records, d.source)
	for i, hop := range d.hops {
		if i > 0 && cluster.RequireStopped(ctx, hop.Group) != nil {
			// What the stage does not get to in this time is handed back.
			patience, cancel := context.WithTimeout(ctx, 2*stillness)
			_ = cluster.AwaitHops(patience, hop)
			cancel()
		}
		busy := fmt.Errorf("stage %s is still in the middle of a delivery, as when its sink fails; stop it, and run this again", hop.Group)
		patience, cancel := context.WithTimeoutCause(ctx, rejoinTime, busy)
		err := d.standBy(patience, hop.Group)
		cancel()
		if err == nil && i > 0 {
			err = waits.addBacklog(ctx, hop)
		}
		if err == nil && (i > 0 || d.source.InPlace != "") {
			err = waits.addTable(ctx, hop.Group)
		}
		if err != nil {
			return nil, err
		}
	}
	return waits, waits.addParkers(ctx)
}

// unsettled returns a stage that may have delivered beyond its offsets, or nothing.
func (d *drain) unsettled() string {
	for _, hop := range d.hops {
		stage, _ := d.records.Stage(hop.Group) // one that cannot be read counts as unsettled
		if !slices.Contains(d.external, hop.Group) {
			continue
		} else if stage == nil {
			return hop.Group
		}
		for partition := range stage.Topics[hop.Topic].Partitions {
			if !d.records.Settings.Has(catalog.SettledKey(hop.Group, partition)) {
				return hop.Group
			}
		}
	}
	return ""
}
