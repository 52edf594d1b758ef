// Package seek is `orderly seek`: it lets a stage go on after Kafka has lost its offsets or its unread records.
package seek

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
)

// Command gives a stage new offsets where Kafka has lost its own, or the records at them. It moves no other,
// except past the record that blocks an applier which has no quarantine.
type Command struct {
	pipeline.Address
	Group     string        `required:"" help:"The stage's group, as its error names it."`
	To        catalog.Point `required:"" xor:"where" placeholder:"POINT" help:"Where to go on: oldest, newest or time:TIME."`
	Past      string        `required:"" xor:"where" placeholder:"TOPIC/PARTITION/OFFSET" help:"Give up the record that blocks an applier with --no-topics."`
	NewOutput string        `required:"" xor:"where" placeholder:"TOPIC" help:"Go on writing this output topic, although it was deleted with what the stage had written."`
	Yes       bool          `help:"Do not ask."`
}

// Run runs the command.
func (s *Command) Run(ctx context.Context, streams *cli.IO) error {
	switch {
	case s.Past != "":
		return s.pass(ctx, streams)
	case s.To == "" && s.NewOutput == "":
		return cli.Usage(errors.New("--to, --past or --new-output needs a value"))
	}
	if err := catalog.CheckName("--name", s.Pipeline()); err != nil {
		return err
	}
	cluster, err := kafka.Dial(ctx, s.Config)
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := cluster.RequireStopped(ctx, s.Group); err != nil {
		return err
	}
	records, err := topology.Open(ctx, cluster, s.Pipeline())
	if errors.Is(err, catalog.ErrNoPipeline) && s.To != "" && isApplier(s.Pipeline(), s.Group) {
		return s.seekNoTopics(ctx, streams, cluster)
	} else if err != nil {
		return err
	}
	stage, err := records.Stage(s.Group)
	switch {
	case err != nil:
		return err
	case stage == nil:
		return fmt.Errorf("pipeline %q has no stage %s", records.Name, s.Group)
	case s.NewOutput != "":
		return s.acceptOutput(ctx, streams, records, stage)
	default:
		return s.seekStage(ctx, streams, records, stage)
	}
}

func (s *Command) seekStage(ctx context.Context, streams *cli.IO, records *topology.Catalog, stage *catalog.Stage) error {
	var inputs []input
	var intact []string
	for _, name := range slices.Sorted(maps.Keys(stage.Topics)) {
		if !stage.Topics[name].Read {
			continue
		}
		topic, err := records.Cluster.Describe(ctx, name)
		if err != nil {
			return err
		}
		began, err := records.Began(s.Group, name)
		if err != nil {
			return err
		}
		in := input{topic: topic, recreated: !topic.HasID(stage.Topics[name].ID)}
		in.hadOffset = func(p int32) bool { return records.HadOffset(s.Group, name, p, began) }
		if !in.recreated {
			intact = append(intact, name)
		}
		inputs = append(inputs, in)
	}
	// An exact offset is better than any that the operator can name.
	if _, err := records.RestorePosition(ctx, s.Group, intact); err != nil {
		return err
	}
	moves, err := s.plan(ctx, streams, records.Cluster, inputs)
	if err != nil || len(moves) == 0 {
		return err
	}
	if err := s.recordMoves(ctx, records, inputs, moves); err != nil {
		return err
	}
	if err := records.DropPosition(ctx, s.Group); err != nil {
		return err
	}
	if err := moves.Commit(ctx, records.Cluster, s.Group); err != nil {
		return err
	}
	for _, in := range inputs {
		if in.recreated {
			if err := records.AcceptInput(ctx, s.Group, in.topic, s.To, moves); err != nil {
				return err
			}
		}
	}
	return nil
}

// recordMoves tells queries which records the stage will never read.
func (s *Command) recordMoves(ctx context.Context, records *topology.Catalog, inputs []input, moves catalog.Position) error {
	targets := kafka.Offsets{}
	for _, move := range moves {
		targets.Set(move.Topic, move.Partition, move.At)
	}
	for _, in := range inputs {
		to := targets[in.topic.Name]
		if len(to) == 0 {
			continue
		}
		from, err := records.Cluster.CommittedIn(ctx, s.Group, in.topic)
		if err != nil {
			return err
		} else if in.recreated {
			from = nil
		}
		if err := records.RecordSeek(ctx, s.Group, in.topic.Name, from, to); err != nil {
			return err
		}
	}
	return nil
}

// acceptOutput forgets an output topic that is gone, so that the stage takes the next of that name for its own.
func (s *Command) acceptOutput(ctx context.Context, streams *cli.IO, records *topology.Catalog, stage *catalog.Stage) error {
	recorded, known := stage.Topics[s.NewOutput]
	if !known || recorded.Own || recorded.Read {
		return fmt.Errorf("stage %s has no output topic %s", s.Group, s.NewOutput)
	}
	found, err := records.Cluster.Find(ctx, s.NewOutput)
	if err != nil {
		return err
	}
	if topic := found[s.NewOutput]; topic != nil && topic.HasID(recorded.ID) {
		fmt.Fprintf(streams.Out, "Topic %s is the one that %s has written, so nothing was changed.\n", cli.Text(s.NewOutput), cli.Text(s.Group))
		return nil
	}
	if !s.Yes && !streams.Confirm("What the stage wrote to the deleted topic is not written again.", "yes") {
		return errors.New("nothing was changed; answer yes, or give --yes")
	}
	err = records.UpdateStage(ctx, s.Group, func(*catalog.Stage) (*catalog.Stage, error) {
		delete(stage.Topics, s.NewOutput)
		return stage, nil
	})
	if err == nil {
		fmt.Fprintf(streams.Out, "Stage %s goes on in the new topic %s.\n", cli.Text(s.Group), cli.Text(s.NewOutput))
	}
	return err
}
