package query

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
)

// snapshot is what one refresh has learned. Offsets are read before tables, so a table is never older than
// the offsets that go with it.
type snapshot struct {
	freshness Freshness
	source    *catalog.Source
	parser    *codecs.Parser
	tables    map[string]*loaded
	// orders is nil until the stage that sequences has started.
	orders   *loaded
	appliers []*applier
}

type applier struct {
	id, group string
	// table is nil until the applier's stage has started.
	table     *loaded
	committed map[int32]int64
	discards  discards
}

func (db *DB) refresh(ctx context.Context, follow bool) error {
	db.refreshing.Lock()
	defer db.refreshing.Unlock()
	s, err := db.read(ctx, follow)
	if err == nil {
		db.current.Store(s)
		db.problem.Store(nil)
		return nil
	}
	// After a long absence a copy may have missed deletions, which only a Hold checks.
	db.stopFollowing()
	db.problem.Store(&err)
	if errors.Is(err, catalog.ErrNoPipeline) {
		db.current.Store(nil)
	}
	return err
}

func (db *DB) read(ctx context.Context, follow bool) (*snapshot, error) {
	s := &snapshot{freshness: Freshness{AsOf: time.Now().UTC()}, tables: map[string]*loaded{}}
	records, err := db.watch.Latest(ctx)
	if err != nil {
		return nil, err
	}
	groups, orderGroup := slices.Clone(db.config.Tables), ""
	if !db.config.NoOrders {
		if s.source, err = records.Source(); err != nil {
			return nil, err
		}
	}
	if s.source != nil {
		if s.parser, err = s.source.Schema.Parser(); err != nil {
			return nil, err
		}
		if err := s.readOffsets(ctx, records); err != nil {
			return nil, err
		}
		orderGroup = s.source.OrderGroup(records.Name)
		groups = append(groups, orderGroup)
		for _, a := range s.appliers {
			groups = append(groups, a.group)
		}
	}
	if err := db.reconcile(ctx, records, groups); err != nil {
		return nil, err
	}
	// The orders come last, so that no applier is ahead of the orders that it is asked about.
	for _, orders := range []bool{false, true} {
		for group, r := range db.replicas {
			if orders != (group == orderGroup) {
				continue
			}
			if err := db.catchUp(ctx, s, r, follow, orders); err != nil {
				return nil, err
			}
			s.tables[group] = r.loaded()
		}
	}
	s.orders = s.tables[orderGroup]
	for _, a := range s.appliers {
		a.table = s.tables[a.group]
	}
	if s.orders == nil || s.source.InPlace != "" {
		return s, nil
	}
	return s, db.readDeliveries(ctx, records, s)
}

// readOffsets notes how far each stage is.
func (s *snapshot) readOffsets(ctx context.Context, records *catalog.Catalog) error {
	appliers, err := records.Appliers()
	if err != nil {
		return err
	}
	name, cluster := records.Name, records.Cluster
	byOrder, sequenced := catalog.ByOrderTopic(name), catalog.SequencedTopic(name)
	topics, err := cluster.Find(ctx, append(s.source.Topics(), byOrder, sequenced)...)
	if err != nil {
		return err
	}
	for _, recorded := range appliers {
		a := &applier{id: recorded.ID, group: catalog.ApplyGroup(name, recorded.ID)}
		if topic := topics[sequenced]; topic != nil {
			if a.committed, err = cluster.CommittedIn(ctx, a.group, topic); err != nil {
				return err
			}
		}
		s.appliers = append(s.appliers, a)
	}
	for _, topic := range s.source.Topics() {
		n, err := unread(ctx, cluster, s.source.Group(name), topics[topic])
		if err != nil {
			return err
		}
		s.freshness.SourceUnread += n
	}
	s.freshness.Unsequenced, err = unread(ctx, cluster, catalog.SequenceGroup(name), topics[byOrder])
	return err
}

func unread(ctx context.Context, cluster *kafka.Cluster, group string, topic *kafka.Topic) (n int64, err error) {
	if topic == nil {
		return 0, nil
	}
	committed, err := cluster.CommittedIn(ctx, group, topic)
	if err != nil {
		return 0, err
	}
	spans, err := cluster.Spans(ctx, topic.Name)
	for p, span := range spans {
		n += max(span.To-max(committed[p], span.From), 0)
	}
	return n, err
}

// reconcile gives each of the groups that has started a replica, and removes those of tables that are gone.
func (db *DB) reconcile(ctx context.Context, records *catalog.Catalog, groups []string) error {
	stages, err := records.Stages()
	if err != nil {
		return err
	}
	stages = slices.DeleteFunc(stages, func(s *catalog.Stage) bool { return !slices.Contains(groups, s.Group) })
	for group, r := range db.replicas {
		same := func(s *catalog.Stage) bool { return s.Group == group && s.Topics[s.Table] == r.stage.Topics[s.Table] }
		if !slices.ContainsFunc(stages, same) {
			r.stop()
			delete(db.replicas, group)
			if err := r.Discard(); err != nil {
				return err
			}
		}
	}
	for _, stage := range stages {
		if db.replicas[stage.Group] != nil {
			continue
		}
		topic, err := db.cluster.Describe(ctx, stage.Table)
		if err != nil {
			return fmt.Errorf("the table of stage %s: %w", stage.Group, err)
		}
		db.replicas[stage.Group] = &replica{
			Mirror: mirror.New(db.cluster, topic, db.dir, db.config.CacheMiB<<20), stage: stage, releases: newReleases(topic.Partitions),
		}
	}
	return nil
}

func (db *DB) catchUp(ctx context.Context, s *snapshot, r *replica, follow, orders bool) error {
	if r.cancel != nil {
		return r.await(ctx, db.cluster)
	}
	db.loading.Store(r)
	defer db.loading.Store(nil)
	r.releases.seeUnknown()
	if db.only != nil {
		return r.Sift(ctx, s.partitionsOf(r, db.only.Order), db.only.rows(s.source.TenantWide))
	}
	err := r.Hold(ctx, r.Topic.All())
	if err == nil && follow {
		r.follow(ctx, orders)
	}
	return err
}
