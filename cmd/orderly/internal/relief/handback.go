package relief

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
)

// Handback gives the source back to the consumer group that Orderly took over from.
type Handback struct {
	pipeline.Address
	Group   string        `required:"" help:"The group that goes on where the pipeline stops. It must have no members. The group of a goka application is given back to plain goka."`
	Repeat  bool          `help:"Hand back from the oldest event that still waits. The group sees the later ones again, and is told how many."`
	Cancel  bool          `help:"Let the pipeline go on after a handback that was killed."`
	Search  time.Duration `default:"1m" help:"How long to follow a live source for a point at which no event is held, and the longest --delay to wait out."`
	Timeout time.Duration `default:"5m" help:"Longest time for the whole handback."`
	Source  string        `placeholder:"TOPIC" help:"The source of an applier that ran with --no-topics. Stop that applier first."`
	ID      string        `default:"main" help:"That applier's id."`
}

// Run runs the command.
func (h *Handback) Run(ctx context.Context, streams *cli.IO) error {
	cluster, err := kafka.Dial(ctx, h.Config)
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := cluster.RequireStopped(ctx, h.Group); err != nil {
		return err
	}
	records, err := topology.Open(ctx, cluster, h.Pipeline())
	if err == nil && !records.HasStages() {
		err = fmt.Errorf("pipeline %q %w", records.Name, catalog.ErrNoPipeline) // a refused start has left the settings
	}
	if errors.Is(err, catalog.ErrNoPipeline) && h.Source != "" && !h.Cancel {
		return h.fromNoTopics(ctx, streams, cluster)
	} else if err != nil {
		return err
	}
	if stage, err := h.processor(records); err != nil {
		return err
	} else if stage != nil {
		return h.toGoka(ctx, streams, records, stage)
	}
	d, err := h.prepare(ctx, streams, records)
	if err != nil {
		return err
	}
	if h.Cancel {
		return h.cancel(ctx, streams, d)
	}
	offsets, outcome, err := h.stop(ctx, d)
	streams.Progress("")
	if err != nil {
		return d.resume(ctx, err)
	}
	// From here the pipeline stays out even after an error, since the group may have its offsets.
	err = h.give(ctx, cluster, d.source.Topic, offsets)
	if err == nil {
		err = records.RecordHandback(ctx, d.source, offsets)
	}
	if err != nil {
		return fmt.Errorf("the pipeline stands by, so run this again: %w", err)
	}
	for _, topic := range d.outputs {
		outcome += fmt.Sprintf("\nThat counts what is in topic %s as handled, so first let its consumers read it to the end.", cli.Text(topic))
	}
	h.report(streams, d.source.Topic, offsets, outcome)
	return nil
}

func (h *Handback) prepare(ctx context.Context, streams *cli.IO, records *topology.Catalog) (*drain, error) {
	source, err := records.RequireSource()
	if err != nil {
		return nil, err
	}
	reader := source.Group(records.Name)
	switch {
	case source.Several():
		return nil, fmt.Errorf("a handback takes a source of one topic, and this pipeline reads %s; stop the producers, run `orderly audit` until it is clean, "+
			"stop the stages, and move group %s to the end of each topic", source.Topic, h.Group)
	case len(source.Routes()) > 1:
		return nil, fmt.Errorf("some orders may be on topic %s, which group %s does not read", source.Routes()[1], h.Group)
	case records.Settings.Has(topology.HandedKey(reader)):
		return nil, errors.New("the source was handed back already, and doing it again would move the group back")
	}
	if err := h.checkGroup(ctx, records.Cluster, source); err != nil {
		return nil, err
	}
	standsBy := records.Settings.Has(catalog.StandbyKey(reader))
	if source.InPlace != "" && !h.Repeat && !h.Cancel && !standsBy && records.Cluster.RequireStopped(ctx, reader) == nil {
		return nil, errors.New("start the applier first: only while it runs can it make sure that it has delivered nothing beyond its offsets. " + orRepeat)
	}
	return newDrain(records, source, streams)
}

// cancel lets the stages go on, unless the group may have been given its offsets already.
func (h *Handback) cancel(ctx context.Context, streams *cli.IO, d *drain) error {
	cluster := d.records.Cluster
	topic, err := cluster.Describe(ctx, d.source.Topic)
	if err != nil {
		return err
	}
	theirs, err := cluster.CommittedIn(ctx, h.Group, topic)
	if err != nil {
		return err
	}
	for partition, offset := range theirs {
		if offset > d.source.Cutoffs[partition] {
			return fmt.Errorf("group %s is past the pipeline's start, so it may have been handed the source; finish that by running this without --cancel", h.Group)
		}
	}
	if err := d.release(ctx); err != nil {
		return err
	}
	fmt.Fprintln(streams.Out, "Nothing was handed back, and the pipeline goes on.")
	return nil
}

// checkGroup catches a mistyped group. A handback happens once, so the real group would keep its old offsets and
// repeat all that the pipeline has delivered.
func (h *Handback) checkGroup(ctx context.Context, cluster *kafka.Cluster, source *topology.Source) error {
	from, tookOver := strings.CutPrefix(source.Start, "group:")
	if !tookOver || from == h.Group {
		return nil
	}
	topic, err := cluster.Describe(ctx, source.Topic)
	if err != nil {
		return err
	}
	theirs, err := cluster.CommittedIn(ctx, h.Group, topic)
	if err == nil && len(theirs) == 0 {
		err = fmt.Errorf("the pipeline took over from group %q, and group %q has no offsets in topic %s; check --group", from, h.Group, source.Topic)
	}
	return err
}

// stop brings the pipeline to a halt. It returns where the old group goes on, and what that means for it.
func (h *Handback) stop(ctx context.Context, d *drain) (offsets map[int32]int64, outcome string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, h.Timeout, fmt.Errorf("the pipeline did not drain in %v; its stages must be running and its sink accepting, and `orderly orders --stuck` shows what waits. %s", h.Timeout, orRepeat))
	defer cancel()
	waits := new(waiting)
	if h.Repeat {
		waits, err = d.halt(ctx)
	} else {
		err = d.reachSafePoint(ctx, h.Search)
	}
	if err != nil {
		return nil, "", err
	}
	cluster, topic := d.records.Cluster, d.source.Topic
	reached, err := finalOffsets(ctx, cluster, topic, d.reader())
	if err != nil {
		return nil, "", err
	}
	if offsets, err = h.place(ctx, cluster, topic, waits.rewind(reached), d.source.Cutoffs); err != nil {
		return nil, "", err
	}
	if !h.Repeat {
		return offsets, "It misses no event, and sees none again.", nil
	}
	repeats, err := waits.repeats(ctx, cluster, topic, offsets, reached)
	outcome = fmt.Sprintf("It will see %d events again, and %d that still waited.", repeats, waits.count())
	if unsettled := d.unsettled(); unsettled != "" {
		outcome += fmt.Sprintf(" Stage %s was not running, or had not finished, and may have delivered more than it committed; those events come again too.", unsettled)
	}
	return offsets, outcome, err
}

// fromNoTopics hands back from an applier that has no topics, and so nothing that waits.
func (h *Handback) fromNoTopics(ctx context.Context, streams *cli.IO, cluster *kafka.Cluster) error {
	offsets, err := finalOffsets(ctx, cluster, h.Source, topology.ApplyGroup(h.Pipeline(), h.ID))
	if err != nil {
		return err
	}
	if offsets, err = h.place(ctx, cluster, h.Source, offsets, nil); err != nil {
		return err
	}
	if err := h.give(ctx, cluster, h.Source, offsets); err != nil {
		return err
	}
	h.report(streams, h.Source, offsets, "If the applier was killed, or stopped at a refused record, the events beyond its last commit come again.")
	return nil
}

// finalOffsets returns the offsets of a group that has no members. A partition that it has never read is at its oldest record,
// since the old group might otherwise begin there at the newest.
func finalOffsets(ctx context.Context, cluster *kafka.Cluster, source, group string) (map[int32]int64, error) {
	topic, err := cluster.Describe(ctx, source)
	if err = errors.Join(err, cluster.RequireStopped(ctx, group)); err != nil {
		return nil, err
	}
	offsets, err := cluster.Committed(ctx, group, map[string][]int32{source: topic.All()}, true)
	if err != nil {
		return nil, err
	} else if len(offsets[source]) == 0 {
		return nil, fmt.Errorf("group %s has no offsets in topic %s", group, source)
	}
	starts, err := cluster.Starts(ctx, source)
	for partition, start := range starts[source] {
		if _, read := offsets[source][partition]; !read {
			offsets.Set(source, partition, start)
		}
	}
	return offsets[source], err
}

// place raises offsets to where the pipeline started and the old group stands, and refuses any that retention has passed.
func (h *Handback) place(ctx context.Context, cluster *kafka.Cluster, source string, offsets, cutoffs map[int32]int64) (map[int32]int64, error) {
	topic, err := cluster.Describe(ctx, source)
	if err != nil {
		return nil, err
	}
	theirs, errTheirs := cluster.CommittedIn(ctx, h.Group, topic)
	starts, err := cluster.Starts(ctx, source)
	if err = errors.Join(err, errTheirs); err != nil {
		return nil, err
	}
	offsets = highest(offsets, cutoffs, theirs)
	for partition, offset := range offsets {
		if offset < starts[source][partition] {
			return nil, fmt.Errorf("retention has deleted %s/%d/%d, where the group would go on; if that event waits, repair its order first, "+
				"which `orderly orders --stuck` lists", source, partition, offset)
		}
	}
	return offsets, nil
}

// highest returns each partition's highest offset.
func highest(all ...map[int32]int64) map[int32]int64 {
	result := map[int32]int64{}
	for _, offsets := range all {
		for partition, offset := range offsets {
			result[partition] = max(result[partition], offset)
		}
	}
	return result
}

func (h *Handback) give(ctx context.Context, cluster *kafka.Cluster, source string, offsets map[int32]int64) error {
	if err := cluster.Admin.CommitAllOffsets(ctx, h.Group, kafka.Offsets{source: offsets}.Admin()); err != nil {
		return fmt.Errorf("commit the offsets of group %s: %w", h.Group, err)
	}
	return nil
}

func (h *Handback) report(streams *cli.IO, source string, offsets map[int32]int64, outcome string) {
	fmt.Fprintf(streams.Out, "Group %s goes on in %d partitions of %s. %s\nStart its consumers, and stop the stages.\n",
		cli.Text(h.Group), len(offsets), cli.Text(source), outcome)
}
