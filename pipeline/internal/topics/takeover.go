package topics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// takeover is what plain goka has left of a group, as the stage finds it at its first start.
type takeover struct {
	set      *Set
	position catalog.Position
	// ran is true if consumers have been in the group, even if they committed nothing.
	ran  bool
	rows sample
}

// arrange settles how the stage places keys and which topic has its rows. It returns the stage's record, or nil at the
// first start.
func (k *kept) arrange(ctx context.Context) (*catalog.Stage, error) {
	s := k.set
	recorded, err := k.catalog.Stage(s.layout.Group)
	if err != nil {
		return nil, err
	}
	if recorded != nil || !s.layout.Goka.Callbacks {
		return recorded, s.follow(recorded)
	}
	old, err := s.findTakeover(ctx)
	// What was found may be the work of another instance, which has recorded the stage by now.
	if err := k.catalog.Settings.Refresh(ctx); err != nil {
		return nil, err
	}
	recorded, errRecord := k.catalog.Stage(s.layout.Group)
	if recorded != nil {
		return recorded, s.follow(recorded)
	}
	if err = cmp.Or(err, errRecord); err != nil {
		return nil, err
	}
	if s.Placement, err = old.placement(ctx); err != nil {
		return nil, err
	}
	if s.layout.Goka.Plain || s.Placement.Name != Murmur2.Name || len(old.rows.keys) > 0 {
		s.layout.KeepCopy()
		s.copyID = formats.NewID()
	}
	return nil, old.begin(ctx)
}

// follow takes on what the stage's record says, if there is one.
func (s *Set) follow(recorded *catalog.Stage) (err error) {
	if recorded == nil {
		return nil
	}
	if recorded.Copy != nil {
		s.layout.useCopy()
		s.copyID = recorded.Copy.ID
	}
	s.Placement, err = recordedPlacement(recorded.Group, recorded.Placement, s.config.Placement)
	return err
}

func (s *Set) findTakeover(ctx context.Context) (t takeover, err error) {
	t.set = s
	group, table := s.layout.Group, catalog.TableTopic(s.layout.Group)
	if err := s.cluster.RequireStopped(ctx, group); err != nil {
		return t, fmt.Errorf("consumers that are not Orderly's are in the group, or were until just now: %w", err)
	}
	if t.position, err = catalog.PositionOf(ctx, s.cluster, group); err != nil {
		return t, err
	}
	described, _ := s.cluster.Admin.DescribeGroups(ctx, group) // newer brokers call an unknown group an error
	t.ran = len(t.position) > 0 || described[group].State == "Empty" && described[group].ProtocolType == "consumer"
	found, err := s.cluster.Find(ctx, table)
	if err == nil {
		t.rows, err = s.sample(ctx, found[table])
	}
	return t, err
}

// placement finds how the application has placed keys so far.
func (t *takeover) placement(ctx context.Context) (Placement, error) {
	s := t.set
	given := s.config.Placement
	found, decided := t.rows.decides()
	switch {
	case given.Name != "" && t.rows.fits(given):
		return given, nil
	case given.Name != "" && decided:
		return given, fmt.Errorf("the rows of %s are placed by %s, not by %s; leave out Config.FNV and goka.WithHasher, and the stage follows the rows",
			t.rows.topic.Name, found.Name, given.Name)
	case decided:
		return found, nil
	case given.Name != "" || !t.rows.fits(FNV):
		return given, fmt.Errorf("the rows of %s are placed by a hasher that the stage does not have; give it the goka.WithHasher that wrote them", t.rows.topic.Name)
	}
	// The table is empty, or both fit. goka placed all that it wrote in one way. A new application follows its producers.
	var witnesses []string
	if t.ran {
		witnesses = s.layout.graphOutputs()
	} else if s.layout.Goka.Plain {
		witnesses = s.layout.startsAt()
	}
	for _, name := range witnesses {
		topic, err := s.cluster.Describe(ctx, name)
		if err != nil && !errors.Is(err, kafka.ErrNoTopic) {
			return found, err
		}
		keys, err := s.sample(ctx, topic)
		if err != nil && !kafka.Denied(err) { // a stage need not be allowed to read its outputs
			return found, err
		}
		if found, decided := keys.decides(); decided {
			return found, nil
		}
	}
	if t.ran {
		return FNV, nil
	}
	return Murmur2, nil
}

// begin checks that the inputs go with the table, and gives the group the offsets that it lacks.
func (t *takeover) begin(ctx context.Context) error {
	s := t.set
	var first catalog.Position
	for _, name := range s.layout.startsAt() {
		topic := s.found[name]
		if err := t.checkInput(ctx, topic); err != nil {
			return err
		}
		missing := slices.DeleteFunc(topic.All(), func(p int32) bool {
			_, committed := t.position.In(name, p)
			return committed
		})
		if !t.ran || len(missing) == 0 {
			continue
		}
		offsets, err := t.firstOffsets(ctx, topic)
		if err != nil {
			return err
		}
		for _, p := range missing {
			first = append(first, catalog.Offset{Topic: name, Partition: p, At: offsets[p]})
		}
	}
	if len(first) == 0 {
		return nil
	}
	err := first.Commit(ctx, s.cluster, s.layout.Group)
	if errors.Is(err, kafka.ErrMembers) {
		return nil // another instance has done the same, and joined
	}
	if err == nil {
		s.config.Log.Info("the group had no offsets for some partitions, which begin where it stopped, or at Config.Start", "group", s.layout.Group, "offsets", first)
	}
	return err
}

// firstOffsets returns where to begin in partitions that goka never committed. goka skips their history. It would also
// skip what came after it stopped, so they begin after the time of the last record that it has read anywhere.
func (t *takeover) firstOffsets(ctx context.Context, topic *kafka.Topic) (map[int32]int64, error) {
	s := t.set
	if s.config.Start != "" {
		return s.config.Start.Resolve(ctx, s.cluster, topic)
	}
	stopped, err := t.lastRead(ctx)
	if err != nil {
		return nil, err
	}
	if stopped.IsZero() {
		return catalog.Point("newest").Resolve(ctx, s.cluster, topic)
	}
	offsets, err := s.cluster.After(ctx, stopped.Add(time.Millisecond), topic.Name)
	return offsets[topic.Name], err
}

// lastRead returns the latest timestamp of the records just below the group's offsets, or zero if Kafka has none of them.
func (t *takeover) lastRead(ctx context.Context) (last time.Time, err error) {
	s := t.set
	for _, name := range s.layout.startsAt() {
		spans, err := s.cluster.Spans(ctx, name)
		if err != nil {
			return last, err
		}
		for p, span := range spans {
			committed, _ := t.position.In(name, p)
			spans[p] = kafka.Span{From: max(span.From, committed.At-1), To: min(span.To, committed.At)}
		}
		err = s.cluster.Read(ctx, name, spans, func(r *formats.Record) error {
			last = latest(last, r.Timestamp)
			return nil
		})
		if err != nil {
			return last, err
		}
	}
	return last, nil
}

// checkInput refuses an input whose records would be counted into the table again, or would not find their rows.
func (t *takeover) checkInput(ctx context.Context, input *kafka.Topic) error {
	s := t.set
	if len(t.rows.keys) == 0 {
		return nil
	}
	table := t.rows.topic.Name
	if !t.ran && s.config.Start == "" {
		starts, errStarts := s.cluster.Starts(ctx, input.Name)
		later, err := s.cluster.After(ctx, t.rows.newest, input.Name)
		if err = cmp.Or(errStarts, err); err != nil {
			return err
		}
		if !maps.Equal(starts[input.Name], later[input.Name]) {
			return fmt.Errorf("group %s has no offsets, most likely because they have expired, and %s may already reflect records of %s. Set Config.Start: "+
				"time:%s goes on from the table's last write, newest skips to the end as goka does, and oldest processes them all again",
				s.layout.Group, table, input.Name, t.rows.newest.UTC().Format(time.RFC3339Nano))
		}
	}
	if s.layout.Goka.Loop != "" {
		return nil // such an input may only pass its records on to their keys' partitions
	}
	records, err := s.sample(ctx, input)
	for key, partition := range records.keys {
		if home, stored := t.rows.keys[key]; stored && home != partition {
			return fmt.Errorf("key %.100q is in partition %d of %s, and its row in partition %d of %s, so it would not find its row; goka finds it only in its "+
				"local cache. Build the table anew in another group, with Config.Start oldest", key, partition, input.Name, home, table)
		}
	}
	return err
}

// needs returns the topics to make, with allowance for those that plain goka has made.
func (s *Set) needs(ctx context.Context, partitions int32, inputBytes int) ([]catalog.Need, error) {
	found := map[string]*kafka.Topic{}
	for _, name := range []string{s.layout.copy, s.layout.Goka.Loop} {
		if name == "" {
			continue
		}
		topic, err := s.cluster.Describe(ctx, name)
		if err != nil && !errors.Is(err, kafka.ErrNoTopic) {
			return nil, err
		}
		found[name] = topic
	}
	if table := found[s.layout.copy]; table != nil {
		inputBytes = max(inputBytes, table.MaxBytes()-kafka.Headroom) // the state topic must take its largest row
	}
	needs := s.layout.Needs(partitions, inputBytes)
	for _, need := range needs {
		// Its retention is the application's choice, as an input's is. Records that expire unread stop the stage.
		if need.Name == s.layout.Goka.Loop && found[need.Name] != nil {
			delete(need.Config, "retention.ms")
			delete(need.Config, "retention.bytes")
		}
	}
	return needs, nil
}

// PrepareTable creates goka's table for a layout, if its inputs exist.
func PrepareTable(ctx context.Context, cluster *kafka.Cluster, layout *Layout, config Config) error {
	table := catalog.TableTopic(layout.Group)
	found, err := cluster.Find(ctx, table)
	if err != nil || len(found) > 0 {
		return err
	}
	// Made anew for a stage that has run, it would be empty and hide that its rows are lost.
	if found, err = cluster.Find(ctx, catalog.RepairTopic(layout.Group)); err != nil || len(found) > 0 {
		return err
	}
	partitions, inputBytes := int32(0), 0
	for _, name := range layout.startsAt() {
		input, err := cluster.Describe(ctx, name)
		if err != nil {
			return err
		}
		partitions, inputBytes = max(partitions, input.Partitions), max(inputBytes, input.MaxBytes())
	}
	_, err = config.Creation.Ensure(ctx, cluster, layout.Needs(partitions, inputBytes)[lane.TableOutput])
	return err
}
