package relief

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/store"
)

// Handback gives the source back to the consumer group that Orderly took over from.
type Handback struct {
	pipeline.Address
	Group   string        `required:"" help:"The group that goes on where the pipeline stops. It must have no members."`
	Timeout time.Duration `default:"5m" help:"How long to wait for the pipeline to drain."`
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
	records, err := catalog.Open(ctx, cluster, h.Pipeline())
	if errors.Is(err, catalog.ErrNoPipeline) && h.Source != "" {
		return h.give(ctx, streams, cluster, h.Source, catalog.ApplyGroup(h.Pipeline(), h.ID), nil)
	} else if err != nil {
		return err
	}
	source, err := records.RequireSource()
	if err != nil {
		return err
	}
	reader := source.Group(records.Name)
	standby := catalog.StandbyKey(reader)
	switch {
	case len(source.Routes()) > 1:
		return fmt.Errorf("some orders may be on topic %s, which group %s does not read", source.Routes()[1], h.Group)
	case records.Settings.Has(handedKey(reader)):
		return errors.New("the source was handed back already, and doing it again would move the group back")
	}
	if err := h.checkGroup(ctx, cluster, source); err != nil {
		return err
	}
	if source.InPlace != "" && !records.Settings.Has(standby) && cluster.RequireStopped(ctx, reader) == nil {
		return errors.New("start the applier first: only while it runs can it make sure that it has delivered nothing beyond its offsets")
	}
	if err := records.Settings.Mark(ctx, true, standby); err != nil {
		return err
	}
	err = h.drain(ctx, streams, records, source)
	if streams.Progress(""); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		if stuck := records.Settings.Mark(ctx, false, standby); stuck != nil {
			return errors.Join(err, fmt.Errorf("the pipeline still stands by, so run this again: %w", stuck))
		}
		return fmt.Errorf("nothing was handed back, and the pipeline goes on: %w", err)
	}
	// From here the pipeline stays out even after an error, since the group may have its offsets.
	if err := h.give(ctx, streams, cluster, source.Topic, reader, source.Cutoffs); err != nil {
		return fmt.Errorf("the pipeline stands by, so run this again: %w", err)
	}
	return records.Settings.Mark(ctx, true, handedKey(reader))
}

// checkGroup catches a mistyped group. A handback happens once, so the real group would keep its old offsets and
// repeat all that the pipeline has delivered.
func (h *Handback) checkGroup(ctx context.Context, cluster *kafka.Cluster, source *catalog.Source) error {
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

func handedKey(group string) string { return catalog.StageKey(group, "handed-back") }

// drain waits until all that was read from the source is delivered, and fails if anything waits.
func (h *Handback) drain(ctx context.Context, streams *cli.IO, records *catalog.Catalog, source *catalog.Source) error {
	ctx, cancel := context.WithTimeoutCause(ctx, h.Timeout, fmt.Errorf("the pipeline did not drain in %v; are all its stages running", h.Timeout))
	defer cancel()
	cluster, name := records.Cluster, records.Name
	streams.Progress("waiting for the pipeline to stop reading")
	for cluster.RequireStopped(ctx, source.Group(name)) != nil {
		if err := kafka.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
	groups := []string{source.OrderGroup(name)}
	if source.InPlace == "" {
		appliers, err := records.Appliers()
		if err != nil || len(appliers) == 0 {
			return errors.Join(err, errors.New("no applier has delivered what the pipeline has read"))
		}
		hops := []kafka.Hop{{Topic: catalog.ByOrderTopic(name), Group: groups[0]}}
		for _, applier := range appliers {
			groups = append(groups, catalog.ApplyGroup(name, applier.ID))
			hops = append(hops, kafka.Hop{Topic: catalog.SequencedTopic(name), Group: groups[len(groups)-1]})
		}
		streams.Progress("draining")
		// A stage is checked once its input is read, so that nothing can move on behind the check.
		for i, hop := range hops {
			if err := cluster.AwaitHops(ctx, hop); err != nil {
				return err
			}
			if err := requireNothingWaits(ctx, cluster, source, groups[i]); err != nil {
				return err
			}
		}
		return nil
	}
	return requireNothingWaits(ctx, cluster, source, groups[0])
}

func requireNothingWaits(ctx context.Context, cluster *kafka.Cluster, source *catalog.Source, group string) error {
	waiting := 0
	countEntry := func(_ uint64, entry codecs.Entry) bool {
		var e codecs.Event
		// The old consumer has had the events from before the start.
		if seed := source.Seed(&entry.Position) != "" || entry.Topic != source.Topic && e.Read(&entry.Record) && e.Seed != ""; !seed {
			waiting++
		}
		return true
	}
	countParker := func(_ []byte, head codecs.Queue) error {
		if head.ParkedBy != "" {
			waiting++
		}
		return nil
	}
	err := mirror.Whole(ctx, cluster, catalog.TableTopic(group), func(tables []*store.Table) (err error) {
		for _, t := range tables {
			for line := range codecs.Lines {
				err = errors.Join(err, mirror.Entries(t, line, nil, countEntry))
			}
			err = errors.Join(err, mirror.Queues(t, codecs.Blocked, countParker))
		}
		return err
	})
	if err == nil && waiting > 0 {
		err = fmt.Errorf("%d events wait in stage %s, and the old group would never see them; `orderly orders --stuck` lists their orders", waiting, group)
	}
	return err
}

// give commits the pipeline's offsets for the old group, but none below where the pipeline started or that
// group stands.
func (h *Handback) give(ctx context.Context, streams *cli.IO, cluster *kafka.Cluster, source, from string, cutoffs map[int32]int64) error {
	topic, err := cluster.Describe(ctx, source)
	if err = errors.Join(err, cluster.RequireStopped(ctx, from)); err != nil {
		return err
	}
	offsets, err := cluster.Committed(ctx, from, map[string][]int32{source: topic.All()}, true)
	if err != nil {
		return err
	} else if len(offsets) == 0 {
		return fmt.Errorf("group %s has no offsets in topic %s", from, source)
	}
	theirs, err := cluster.CommittedIn(ctx, h.Group, topic)
	if err != nil {
		return err
	}
	for _, floors := range []map[int32]int64{cutoffs, theirs} {
		for p, floor := range floors {
			offsets.Set(source, p, max(offsets[source][p], floor))
		}
	}
	if err := cluster.Admin.CommitAllOffsets(ctx, h.Group, offsets.Admin()); err != nil {
		return fmt.Errorf("commit the offsets of group %s: %w", h.Group, err)
	}
	fmt.Fprintf(streams.Out, "Group %s goes on in %d partitions of %s where Orderly stopped. Start its consumers, and stop the stages.\n",
		cli.Text(h.Group), len(offsets[source]), source)
	return nil
}
