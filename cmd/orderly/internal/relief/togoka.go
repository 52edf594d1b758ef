package relief

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/tablecopy"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/store"
)

// toGoka gives a stopped processor's group and table back to plain goka.
type toGoka struct {
	records *topology.Catalog
	stage   *catalog.Stage
	repeat  bool

	// reached are the group's offsets, and resume those that goka is to go on from.
	reached, resume kafka.Offsets
	// waiting counts the records that the offsets are past, and that have not been processed.
	waiting int64
	// changing is true once the stage can no longer simply go on.
	changing bool
}

// processor returns the user's processor whose group is handed back, or nil.
func (h *Handback) processor(records *topology.Catalog) (*catalog.Stage, error) {
	stages, err := records.Processors()
	if i := slices.IndexFunc(stages, func(s *catalog.Stage) bool { return s.Group == h.Group }); i >= 0 {
		return stages[i], err
	}
	return nil, err
}

func (h *Handback) toGoka(ctx context.Context, streams *cli.IO, records *topology.Catalog, stage *catalog.Stage) error {
	if h.Cancel {
		return errors.New("a handback to goka cannot be cancelled; run it again without --cancel, and then start the application under either")
	}
	if stage.OwnKeys {
		return fmt.Errorf("stage %s keeps its rows under other keys than its records', which plain goka cannot run", stage.Group)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, h.Timeout, fmt.Errorf("the handback did not end in %v; give a longer --timeout", h.Timeout))
	defer cancel()
	standby := catalog.StandbyKey(stage.Group)
	g := &toGoka{records: records, stage: stage, repeat: h.Repeat, changing: records.Settings.Has(standby)}
	// From here an instance that is started stays out of the group.
	if err := records.StandBy(ctx, stage.Group); err != nil {
		return err
	}
	repeats, err := g.run(ctx)
	if err != nil && g.changing {
		return fmt.Errorf("start neither goka nor the stage, and run this again: %w", err)
	} else if err != nil {
		return errors.Join(err, records.Settings.Mark(context.WithoutCancel(ctx), false, standby))
	}
	outcome := "It misses no record, and sees none again."
	if g.waiting > 0 {
		outcome = fmt.Sprintf("It will see %d records again, which the table already reflects, and %d that still waited.", repeats, g.waiting)
	}
	fmt.Fprintf(streams.Out, "Group %s and table %s are plain goka's again. %s\nEmpty goka's local storage, and start the application.\n",
		cli.Text(stage.Group), cli.Text(catalog.TableTopic(stage.Group)), outcome)
	if stage.Placement != "fnv" {
		fmt.Fprintf(streams.Out, "The stage placed keys by %s, so goka needs the same from goka.WithHasher.\n", cli.Text(stage.Placement))
	}
	return nil
}

// run returns how many processed records goka will see again.
func (g *toGoka) run(ctx context.Context) (repeats int64, err error) {
	cluster, group := g.records.Cluster, g.stage.Group
	if err := cluster.RequireStopped(ctx, group); err != nil {
		return 0, err
	}
	found, err := cluster.Find(ctx, g.stage.Table)
	if err != nil {
		return 0, err
	}
	if len(found) == 0 && g.changing {
		return 0, g.forget(ctx) // an earlier run got this far
	}
	if err := g.readOffsets(ctx); err != nil {
		return 0, err
	}
	err = mirror.Whole(ctx, cluster, g.stage.Table, func(tables []*store.Table) error {
		if err := g.findWaiting(ctx, tables); err != nil {
			return err
		}
		if repeats, err = g.check(ctx); err != nil {
			return err
		}
		return g.give(ctx, tables)
	})
	if err != nil {
		return 0, err
	}
	return repeats, g.forget(ctx)
}

// readOffsets waits for a transaction that a killed instance has left open.
func (g *toGoka) readOffsets(ctx context.Context) (err error) {
	inputs := map[string][]int32{}
	for _, name := range g.stage.Inputs() {
		inputs[name] = (&kafka.Topic{Partitions: g.stage.Topics[name].Partitions}).All()
	}
	if _, err := g.records.RestorePosition(ctx, g.stage.Group, g.stage.Inputs()); err != nil {
		return err
	}
	if g.reached, err = g.records.Cluster.Committed(ctx, g.stage.Group, inputs, true); err != nil {
		return err
	}
	g.resume = kafka.Offsets{}
	for name, partitions := range inputs {
		if len(g.reached[name]) < len(partitions) {
			return fmt.Errorf("group %s lacks offsets in %s, where goka would skip to the newest; start the stage once, and stop it", g.stage.Group, name)
		}
		g.resume[name] = maps.Clone(g.reached[name])
	}
	return nil
}

func (g *toGoka) findWaiting(ctx context.Context, tables []*store.Table) error {
	note := func(at formats.Position) {
		g.waiting++
		if next, read := g.resume[at.Topic][at.Partition]; read {
			g.resume.Set(at.Topic, at.Partition, min(next, at.Offset))
		}
	}
	for _, t := range tables {
		if err := g.requirePlainRows(t); err != nil {
			return err
		}
		for kind := range formats.QueueKinds {
			err := mirror.Entries(t, kind, nil, func(_ uint64, e formats.Entry) bool {
				note(e.Position)
				return true
			})
			if err != nil {
				return err
			}
		}
	}
	_, err := g.records.OpenEntries(ctx, func(q *formats.Quarantined) bool {
		if q.Stage == g.stage.Group {
			note(q.Record.Position)
		}
		return false
	})
	return err
}

// requirePlainRows refuses a table in which the runtime has more than queues and marks of repairs.
func (g *toGoka) requirePlainRows(t *store.Table) error {
	known := [][]byte{formats.AppendRepairedKey(nil, "")}
	for kind := range formats.QueueKinds {
		known = append(known, kind.AllEntries(), kind.AppendQueueKey(nil, nil))
	}
	plain := true
	err := t.Scan([]byte(formats.RuntimePrefix), nil, func(key, _ []byte) bool {
		plain = slices.ContainsFunc(known, func(prefix []byte) bool { return bytes.HasPrefix(key, prefix) })
		return plain
	})
	if !plain {
		return fmt.Errorf("stage %s has timers, windows or side rows, which plain goka would lose", g.stage.Group)
	}
	return err
}

// check refuses offsets from which goka would miss records, or see some that never were. It counts the repeats.
func (g *toGoka) check(ctx context.Context) (repeats int64, err error) {
	cluster := g.records.Cluster
	if g.waiting > 0 && !g.repeat {
		return 0, fmt.Errorf("%d records of stage %s are being retried, wait behind a failure or are quarantined, and plain goka would never get them. "+
			"Start the stage, let the retries end, and replay or discard what `orderly quarantine list --name %s` shows; or give --repeat, "+
			"and goka reads again from the oldest of them", g.waiting, g.stage.Group, g.records.Name)
	}
	for name, offsets := range g.resume {
		unread, err := cluster.Spans(ctx, name)
		if err != nil {
			return 0, err
		}
		again := map[int32]kafka.Span{}
		for p, next := range offsets {
			if next < unread[p].From {
				return 0, fmt.Errorf("retention has deleted %s/%d/%d, where goka would go on; if that record waits, start the stage and repair it first", name, p, next)
			}
			unread[p], again[p] = unread[p].Since(next), kafka.Span{From: next, To: g.reached[name][p]}
		}
		if g.stage.Topics[name].Own {
			if aborted, err := tablecopy.HasAborted(ctx, cluster, name, unread); err != nil {
				return 0, err
			} else if aborted {
				return 0, fmt.Errorf("%s has aborted records ahead of the group, which goka would process; start the stage, let it catch up, and stop it", name)
			}
		}
		err = cluster.Read(ctx, name, again, func(*formats.Record) error {
			repeats++
			return nil
		})
		if err != nil {
			return 0, err
		}
	}
	return max(repeats-g.waiting, 0), nil
}

// give moves the offsets, and then makes the table goka's. In that order, a run that is killed loses no waiting record.
func (g *toGoka) give(ctx context.Context, tables []*store.Table) error {
	cluster := g.records.Cluster
	state, err := cluster.Describe(ctx, g.stage.Table)
	if err != nil {
		return err
	}
	if g.stage.Copy != nil {
		if err := g.completeCopy(ctx, state); err != nil {
			return err
		}
	}
	g.changing = true
	if err := cluster.Admin.CommitAllOffsets(ctx, g.stage.Group, g.resume.Admin()); err != nil {
		return fmt.Errorf("commit the offsets of group %s: %w", g.stage.Group, err)
	}
	if g.stage.Copy != nil {
		return nil
	}
	return tablecopy.Rewrite(ctx, cluster, state, tables)
}

// completeCopy copies what an instance that was killed has committed last.
func (g *toGoka) completeCopy(ctx context.Context, state *kafka.Topic) error {
	plain, err := g.records.Cluster.Describe(ctx, g.stage.Copy.Topic)
	if err != nil {
		return err
	}
	copier, err := tablecopy.Open(ctx, g.records.Cluster, tablecopy.Topics{State: state, Plain: plain, ID: g.stage.Copy.ID}, state.All())
	if err != nil {
		return err
	}
	defer copier.Close()
	if copier.Foreign() {
		return fmt.Errorf("plain goka has written to %s since the stage ran; start the stage once, so that it takes those rows in and works off what waits", plain.Name)
	}
	if err := copier.Begin(ctx); err != nil {
		return err
	}
	return copier.Flush(ctx)
}

// forget removes what only Orderly used. The stage's record goes last, so that this can be run again.
func (g *toGoka) forget(ctx context.Context) error {
	group := g.stage.Group
	if err := g.records.VoidQuarantine(ctx, group); err != nil {
		return err
	}
	for _, topic := range []string{catalog.StateTopic(group), catalog.RepairTopic(group)} {
		if _, recorded := g.stage.Topics[topic]; !recorded {
			continue
		}
		if err := g.records.Cluster.Delete(ctx, topic); err != nil {
			return err
		}
	}
	return g.records.Forget(ctx, group)
}
