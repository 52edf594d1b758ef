package admin

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
)

// Seek gives a stage new offsets where Kafka has lost its own, or the records at them. It moves no other,
// except past the record that blocks an applier which has no quarantine.
type Seek struct {
	pipeline.Address
	Group string        `required:"" help:"The stage's group, as its error names it."`
	To    catalog.Point `required:"" xor:"where" placeholder:"POINT" help:"Where to go on: oldest, newest or time:TIME."`
	Past  string        `required:"" xor:"where" placeholder:"TOPIC/PARTITION/OFFSET" help:"Give up the record that blocks an applier with --no-topics."`
	Yes   bool          `help:"Do not ask."`
}

// Run runs the command.
func (s *Seek) Run(ctx context.Context, streams *cli.IO) error {
	if s.Past != "" {
		return s.pass(ctx, streams)
	}
	records, err := catalog.Dial(ctx, s.Config, s.Pipeline())
	if err != nil {
		return err
	}
	cluster := records.Cluster
	defer cluster.Close()
	stage, err := records.Stage(s.Group)
	if err == nil && stage == nil {
		err = fmt.Errorf("pipeline %q has no stage %s", records.Name, s.Group)
	}
	if err = errors.Join(err, cluster.RequireStopped(ctx, s.Group)); err != nil {
		return err
	}
	moves, rows := kafka.Offsets{}, [][]string{{"PARTITION", "PROBLEM", "GOES ON AT"}}
	recreated := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(stage.Topics)) {
		recorded := stage.Topics[name]
		if !recorded.Read {
			continue
		}
		topic, err := cluster.Describe(ctx, name)
		if err != nil {
			return err
		}
		id := hex.EncodeToString(topic.ID[:])
		recreated[name], recorded.ID = recorded.ID != id, id
		stage.Topics[name] = recorded
		to := s.To
		if name == catalog.RepairTopic(s.Group) {
			to = "oldest" // a repair is safe to repeat
		}
		committed, errCommitted := cluster.CommittedIn(ctx, s.Group, topic)
		spans, errSpans := cluster.Spans(ctx, name)
		targets, errTargets := to.Resolve(ctx, cluster, topic)
		if err := errors.Join(errCommitted, errSpans, errTargets); err != nil {
			return err
		}
		for _, p := range topic.All() {
			var problem string
			switch next, ok := committed[p]; {
			case recreated[name]:
				problem = "the topic was created again"
			case !ok && records.Settings.Has(catalog.StartedKey(s.Group, name, p)):
				problem = "the offset has expired"
			case ok && next < spans[p].From:
				problem = fmt.Sprintf("offsets %d to %d are lost", next, spans[p].From-1)
			case ok && next > spans[p].To:
				problem = fmt.Sprintf("read up to %d, but it ends at %d", next, spans[p].To)
			default:
				continue
			}
			moves.Set(name, p, targets[p])
			rows = append(rows, []string{fmt.Sprintf("%s/%d", name, p), problem, fmt.Sprint(targets[p])})
		}
	}
	if len(moves) == 0 {
		fmt.Fprintf(streams.Out, "Every offset of %s is valid, so none was moved.\n", s.Group)
		return nil
	}
	if err := streams.Table(rows); err != nil {
		return err
	}
	if !s.Yes && !streams.Confirm("Unread records before these offsets are skipped, and records from them on are processed even if they were before.", "yes") {
		return errors.New("nothing was moved; answer yes, or give --yes")
	}
	if err := cluster.Admin.CommitAllOffsets(ctx, s.Group, moves.Admin()); err != nil {
		return err
	}
	if source, err := records.Source(); err != nil {
		return err
	} else if source != nil && recreated[source.Original()] {
		// The start's offsets mean nothing in a new topic.
		if err := records.ChangeSource(ctx, func(s *catalog.Source) { s.Cutoffs = nil }); err != nil {
			return err
		}
	}
	return records.UpdateStage(ctx, s.Group, func(*catalog.Stage) (*catalog.Stage, error) { return stage, nil })
}
