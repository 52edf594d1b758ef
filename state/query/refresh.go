package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/topology"
)

// snapshot is what one refresh has learned. Offsets are read before tables, so a table is never older than
// the offsets that go with it.
type snapshot struct {
	freshness Freshness
	source    *topology.Source
	identify  identifier
	tables    map[string]*loaded
	// served are the groups whose tables [DB.Table] reads.
	served []string
	// orders is nil until the stage that sequences has started.
	orders *loaded
	// readers are the appliers, and then the users' processors.
	readers, appliers []*reader
	// released are the ends of releasedTopic, which were read after the orders.
	releasedTopic string
	released      map[int32]int64
	// unread is nil unless the applier is in place.
	unread *unreadSource

	index *waitIndex
	// indexed says how much of each reader's backlog the index has.
	indexed map[lane]kafka.Span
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
	s := &snapshot{freshness: Freshness{AsOf: time.Now().UTC()}, tables: map[string]*loaded{}, index: db.index}
	records, err := db.watch.Latest(ctx)
	if err != nil {
		return nil, err
	}
	source, err := records.Source()
	if err != nil {
		return nil, err
	}
	s.releasedTopic = cmp.Or(source, new(topology.Source)).Released(records.Name)
	if s.served, err = db.served(records); err != nil {
		return nil, err
	}
	groups, orderGroup := slices.Clone(s.served), ""
	if !db.config.NoOrders {
		s.source = source
	}
	if s.source != nil {
		s.identify = identifier{name: records.Name, source: s.source, only: db.only}
		if s.identify.parser, err = s.source.Schema.Parser(); err != nil {
			return nil, err
		}
		if err := s.readOffsets(ctx, records); err != nil {
			return nil, err
		}
		orderGroup = s.source.OrderGroup(records.Name)
		groups = append(groups, orderGroup)
		for _, r := range s.readers {
			groups = append(groups, r.group)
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
	if err := db.followErasures(records); err != nil {
		return nil, err
	}
	s.orders = s.tables[orderGroup]
	for _, r := range s.readers {
		r.table = s.tables[r.group]
	}
	if s.orders == nil {
		return s, nil
	}
	return s, db.readWaits(ctx, records, s, follow)
}

// readWaits adds to a snapshot what is in no table.
func (db *DB) readWaits(ctx context.Context, records *topology.Catalog, s *snapshot, follow bool) error {
	if s.source.InPlace == "" {
		if err := db.readDeliveries(ctx, s); err != nil {
			return err
		}
	}
	if err := db.quarantine.readOn(ctx, records, s.identify); err != nil {
		return err
	}
	if err := db.quarantine.tail.Unreadable(); err != nil {
		s.freshness.Problem = err.Error()
	}
	if err := db.readBacklogs(ctx, s, follow); err != nil {
		return err
	}
	return db.index.rest()
}

// readReaders finds the stages that pass events on to a destination, and notes how far they are.
func (s *snapshot) readReaders(ctx context.Context, records *topology.Catalog) error {
	name, input := records.Name, s.releasedTopic
	appliers, err := records.Appliers()
	if err != nil {
		return err
	}
	stages, err := records.Readers(input)
	if err != nil {
		return err
	}
	if s.source.InPlace != "" {
		input = s.source.Topic
	}
	for _, a := range appliers {
		s.appliers = append(s.appliers, &reader{id: a.ID, group: topology.ApplyGroup(name, a.ID), input: input, applier: a, delivered: deliveredTo(a)})
	}
	s.readers = slices.Clone(s.appliers)
	for _, stage := range stages {
		if s.reader(stage.Group) == nil && stage.Group != topology.RouteGroup(name) {
			s.readers = append(s.readers, &reader{group: stage.Group, input: input, delivered: Processed})
		}
	}
	for _, r := range s.readers {
		if r.progress, err = records.Progress(ctx, r.group, input); err != nil {
			return err
		}
	}
	if s.source.InPlace != "" {
		return nil
	}
	// A start or a seek is recorded before its offsets, so it must be read after them.
	if err := records.Settings.Refresh(ctx); err != nil {
		return err
	}
	for _, a := range s.readers {
		if len(a.progress.Committed) == 0 {
			continue
		}
		if a.coverage, err = records.Coverage(ctx, a.group, input); err != nil {
			return err
		}
	}
	return nil
}

// readOffsets notes how far each stage is.
func (s *snapshot) readOffsets(ctx context.Context, records *topology.Catalog) error {
	if err := s.readReaders(ctx, records); err != nil {
		return err
	}
	name, cluster := records.Name, records.Cluster
	byOrder := topology.ByOrderTopic(name)
	topics, err := cluster.Find(ctx, append(s.source.Topics(), byOrder)...)
	if err != nil {
		return err
	}
	for _, topic := range s.source.Topics() {
		n, err := unread(ctx, cluster, s.source.Group(name), topics[topic])
		if err != nil {
			return err
		}
		s.freshness.SourceUnread += n
	}
	s.freshness.Unsequenced, err = unread(ctx, cluster, topology.SequenceGroup(name), topics[byOrder])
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
func (db *DB) reconcile(ctx context.Context, records *topology.Catalog, groups []string) error {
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
			if err := errors.Join(r.Discard(), db.backlogs.forget(group), db.index.names(stageNames(inQueue, group), nil, nil, db.index.drop)); err != nil {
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
	if err := db.load(ctx, s, r); err != nil {
		return err
	}
	queues := db.queueIndexer(s, r.stage.Group)
	for _, p := range r.Topic.All() {
		if r.Table(p) == nil {
			continue
		}
		if err := queues.readAll(p, r.Table(p)); err != nil {
			return err
		}
	}
	if follow {
		r.follow(ctx, orders, queues)
	}
	return nil
}

// load reads a table in bulk: all of it, or what a single lookup needs.
func (db *DB) load(ctx context.Context, s *snapshot, r *replica) error {
	if db.only == nil {
		return r.Restore(ctx, r.Topic.All())
	}
	orders := db.replicas[s.source.OrderGroup(db.config.Name)]
	if orders == nil {
		return nil
	}
	reader := s.reader(r.stage.Group)
	return r.LoadMatching(ctx, s.partitionsOf(orders, db.only.Order), db.only.rows(reader != nil && s.sharesQueues(reader)))
}
