package seek

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
)

// input is a topic that the group of a seek reads.
type input struct {
	topic     *kafka.Topic
	recreated bool
	hadOffset func(partition int32) bool
}

// move is a partition whose offset cannot be used.
type move struct {
	to      catalog.Offset
	problem string
	// unread is true if all that the partition still has is unread. It begins at oldest.
	unread bool
	oldest int64
}

// plan lists the offsets to move, and returns them once the operator has agreed.
func (s *Command) plan(ctx context.Context, streams *cli.IO, cluster *kafka.Cluster, inputs []input) (catalog.Position, error) {
	position, err := catalog.PositionOf(ctx, cluster, s.Group)
	if err != nil {
		return nil, err
	}
	var moves []move
	for _, in := range inputs {
		found, err := s.movesIn(ctx, cluster, in, position)
		if err != nil {
			return nil, err
		}
		moves = append(moves, found...)
	}
	if len(moves) == 0 {
		fmt.Fprintf(streams.Out, "Every offset of %s is valid, so none was moved.\n", cli.Text(s.Group))
		return nil, nil
	}
	// A point that was chosen for partitions whose place is unknown must not skip records that are known to be unread.
	mixed := slices.ContainsFunc(moves, func(m move) bool { return !m.unread })
	var offsets catalog.Position
	rows := [][]string{{"PARTITION", "PROBLEM", "GOES ON AT"}}
	for _, m := range moves {
		if m.unread && mixed {
			m.to.At = m.oldest
		}
		offsets = append(offsets, m.to)
		rows = append(rows, []string{fmt.Sprintf("%s/%d", m.to.Topic, m.to.Partition), m.problem, fmt.Sprint(m.to.At)})
	}
	if err := streams.Table(rows); err != nil {
		return nil, err
	}
	if !s.Yes && !streams.Confirm("Unread records before these offsets are skipped, and records from them on are processed even if they were before.", "yes") {
		return nil, errors.New("nothing was moved; answer yes, or give --yes")
	}
	return offsets, nil
}

func (s *Command) movesIn(ctx context.Context, cluster *kafka.Cluster, in input, position catalog.Position) (moves []move, err error) {
	to := s.To
	if in.topic.Name == catalog.RepairTopic(s.Group) {
		to = "oldest" // a repair is safe to repeat
	}
	spans, errSpans := cluster.Spans(ctx, in.topic.Name)
	targets, errTargets := to.Resolve(ctx, cluster, in.topic)
	if err := errors.Join(errSpans, errTargets); err != nil {
		return nil, err
	}
	for _, p := range in.topic.All() {
		committed, has := position.In(in.topic.Name, p)
		m := move{to: committed, oldest: spans[p].From} // with its metadata, which a sink's applier depends on
		m.to.At = targets[p]
		switch next := committed.At; {
		case in.recreated:
			m.problem = "the topic was created again"
		case !has && in.hadOffset(p):
			m.problem = "the offset has expired"
		case has && next < spans[p].From:
			m.problem, m.unread = fmt.Sprintf("offsets %d to %d are lost", next, spans[p].From-1), true
		case has && next > spans[p].To:
			m.problem = fmt.Sprintf("read up to %d, but it ends at %d", next, spans[p].To)
		default:
			continue
		}
		moves = append(moves, m)
	}
	return moves, nil
}

func isApplier(name, group string) bool {
	return strings.HasPrefix(group, topology.ApplyGroup(name, ""))
}

// seekNoTopics seeks an applier with --no-topics, whose offsets alone say what it reads.
func (s *Command) seekNoTopics(ctx context.Context, streams *cli.IO, cluster *kafka.Cluster) error {
	position, err := catalog.PositionOf(ctx, cluster, s.Group)
	if err != nil {
		return err
	} else if len(position) == 0 {
		return fmt.Errorf("pipeline %q %w", s.Pipeline(), catalog.ErrNoPipeline)
	}
	var inputs []input
	for _, offset := range slices.CompactFunc(slices.Clone(position), func(a, b catalog.Offset) bool { return a.Topic == b.Topic }) {
		topic, err := cluster.Describe(ctx, offset.Topic)
		if err != nil {
			return err
		}
		inputs = append(inputs, input{topic: topic, hadOffset: func(int32) bool { return false }})
	}
	moves, err := s.plan(ctx, streams, cluster, inputs)
	if err != nil {
		return err
	}
	return moves.Commit(ctx, cluster, s.Group)
}
