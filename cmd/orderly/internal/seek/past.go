package seek

import (
	"context"
	"errors"
	"fmt"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// pass moves a group that has no topics over the one record that it stands at.
func (s *Command) pass(ctx context.Context, streams *cli.IO) error {
	at, err := formats.ParseOrigin([]byte(s.Past + "@0"))
	if err != nil {
		return cli.Usage(fmt.Errorf("--past %q is not TOPIC/PARTITION/OFFSET", s.Past))
	}
	cluster, err := kafka.Dial(ctx, s.Config)
	if err != nil {
		return err
	}
	defer cluster.Close()
	found, err := cluster.Find(ctx, catalog.RepairTopic(s.Group))
	if err = errors.Join(err, cluster.RequireStopped(ctx, s.Group)); err != nil {
		return err
	} else if len(found) > 0 {
		return fmt.Errorf("stage %s has a quarantine, so no record blocks it; see `orderly quarantine list`", s.Group)
	}
	offsets, err := cluster.Committed(ctx, s.Group, map[string][]int32{at.Topic: {at.Partition}}, true)
	if err != nil {
		return err
	}
	next, ok := offsets[at.Topic][at.Partition]
	if !ok {
		return fmt.Errorf("group %s has no offset in that partition; check --group and --past", s.Group)
	}
	// Only transaction markers and aborted records may lie in between.
	errOther := fmt.Errorf("group %s stands at offset %d, and not at that record", s.Group, next)
	ends, err := cluster.StableEnds(ctx, at.Topic)
	if err != nil {
		return err
	} else if next > at.Offset || at.Offset >= ends[at.Topic][at.Partition] {
		return errOther
	}
	between := map[int32]kafka.Span{at.Partition: {From: next, To: at.Offset}}
	if err := cluster.Read(ctx, at.Topic, between, func(*codecs.Record) error { return errOther }); err != nil {
		return err
	}
	if !s.Yes && !streams.Confirm("The record is never delivered, and nothing keeps a copy of it.", "yes") {
		return errors.New("nothing was moved; answer yes, or give --yes")
	}
	position, err := catalog.PositionOf(ctx, cluster, s.Group)
	if err != nil {
		return err
	}
	moved, _ := position.In(at.Topic, at.Partition) // with its metadata, which the applier depends on
	moved.At = at.Offset + 1
	if err := (catalog.Position{moved}).Commit(ctx, cluster, s.Group); err != nil {
		return err
	}
	fmt.Fprintf(streams.Out, "Group %s goes on after %v.\n", cli.Text(s.Group), at)
	return nil
}
