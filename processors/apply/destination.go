package apply

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
)

// history is what Kafka says of an applier's earlier starts.
type history struct {
	// recorded is nil before the first start.
	recorded *topology.Applier
	// delivered is true once the applier has committed a record. Its destination is fixed from then on.
	delivered  bool
	generation string
	// source is the topic that the pipeline started on, and start its --start.
	source string
	start  catalog.Point
	// twinned is true if another applier of the pipeline calls the same endpoint.
	twinned bool
}

// The clocks that ties come from, lowest values first.
const (
	tiesByOffset = iota
	tiesBySourceTime
	tiesByClock
)

// scopeOf returns a scope of idempotency keys. No pipeline's name, which is the scope in stored format 1, has a #.
func scopeOf(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("#%x", sum[:12])
}

func (c Config) toDatabase() bool { return c.Custom == nil && c.ToTopic == "" && c.Sink.SQL() }

// destination returns the applier's record as far as the flags give it.
func (c Config) destination() topology.Applier {
	switch {
	case c.Custom != nil:
		return topology.Applier{ID: c.id(), Sink: "custom:" + c.CustomName}
	case c.ToTopic != "":
		return topology.Applier{ID: c.id(), Topic: c.ToTopic, OutputKey: cmp.Or(c.OutputKey, KeyOrder)}
	default:
		return topology.Applier{ID: c.id(), Sink: c.Sink.Destination()}
	}
}

// sameAddress reports whether the flags name a recorded destination.
func (c Config) sameAddress(recorded *topology.Applier) bool {
	if recorded == nil {
		return false
	} else if c.Custom == nil && c.ToTopic == "" {
		return c.Sink.Matches(recorded.Sink)
	}
	want := c.destination()
	return want.Sink == recorded.Sink && want.Topic == recorded.Topic && want.OutputKey == recorded.OutputKey
}

// openTarget checks the destination, opens it and records it. A wrong one is refused before it is touched.
func (c *Config) openTarget(ctx context.Context, group *pipeline.Group, records *topology.Catalog, source *ingest.Source) (target, error) {
	past, err := c.readHistory(ctx, records)
	if err != nil {
		return target{}, err
	}
	if c.ToTopic != "" {
		stage := topology.Candidate{Group: topology.ApplyGroup(records.Name, c.id()), Topic: c.ToTopic, Key: c.OutputKey, Share: c.Sink.Share, Log: c.logger()}
		if _, err := records.AdmitOutput(ctx, stage); err != nil {
			return target{}, err
		}
	}
	if err := c.checkMove(past); err != nil {
		return target{}, err
	}
	applier := c.destination()
	if c.ToTopic != "" {
		return target{Topic: applier.Topic, OutputKey: applier.OutputKey, Versions: source.Versions}, records.RecordApplier(ctx, applier)
	}
	if !c.toDatabase() && !past.delivered && !c.sameAddress(past.recorded) {
		if err := c.meetEndpoint(ctx, records, &past); err != nil {
			return target{}, err
		}
	}
	to, err := c.openSink(ctx, group, records.Cluster, source, past)
	if err != nil {
		return to, err
	}
	applier.Keys = to.tracker.keys
	if to.tracker.database != nil {
		applier.Claim = to.tracker.database.Claim().ID
	}
	return to, records.RecordApplier(ctx, applier)
}

func (c Config) readHistory(ctx context.Context, records *topology.Catalog) (past history, err error) {
	group := topology.ApplyGroup(records.Name, c.id())
	source, err := records.RequireSource()
	if err != nil {
		return past, err
	}
	past.source, past.start, past.generation = source.Original(), catalog.Point(source.Start), c.Generation
	if past.generation == "" && c.toDatabase() {
		if past.generation, err = records.Generation(ctx, group); err != nil {
			return past, err
		}
	}
	past.recorded, err = records.Applier(c.id())
	if err != nil {
		return past, err
	} else if past.recorded == nil {
		return past, c.checkGroupIsNew(ctx, records)
	}
	input, err := records.Cluster.Describe(ctx, c.input())
	if errors.Is(err, kafka.ErrNoTopic) {
		return past, nil
	} else if err != nil {
		return past, err
	}
	if past.delivered, err = records.Advanced(ctx, group, input); err != nil {
		return past, err
	}
	marks, err := catalog.Marks(ctx, records.Cluster, group, input.Name)
	if m, ok := topology.AnyMark(marks); ok && m.Claim != "" && past.delivered {
		past.recorded.Claim = m.Claim // of two first starts at once, this is the one that delivered
	}
	return past, err
}

// checkGroupIsNew refuses the name of an applier that has run with --no-topics, which kept no order's state.
func (c Config) checkGroupIsNew(ctx context.Context, records *topology.Catalog) error {
	marks, err := catalog.Marks(ctx, records.Cluster, topology.ApplyGroup(records.Name, c.id()), c.input())
	if _, used := topology.AnyMark(marks); !used {
		return err
	}
	if err := records.Settings.Refresh(ctx); err != nil {
		return err
	}
	if recorded, err := records.Applier(c.id()); err != nil || recorded != nil {
		return err // another instance has started meanwhile
	}
	return fmt.Errorf("applier %q has run with --no-topics under this --name. Add --no-topics, "+
		"or hand back and take over under another --name", c.id())
}

// readNoTopicsHistory is readHistory for --no-topics, whose offsets are its only record.
func (c Config) readNoTopicsHistory(ctx context.Context, cluster *kafka.Cluster, topic *kafka.Topic) (history, error) {
	group := topology.ApplyGroup(c.Stage.Pipeline(), c.id())
	past := history{source: topic.Name, start: catalog.Point(c.InPlace.Start), generation: fmt.Sprintf("%s %x", topic.Name, topic.ID)}
	var err error
	past.delivered, err = catalog.Consumed(ctx, cluster, group, topic.Name)
	if err != nil || !past.delivered {
		return past, err
	}
	marks, err := catalog.Marks(ctx, cluster, group, topic.Name)
	m, _ := topology.AnyMark(marks)
	past.recorded = &topology.Applier{Keys: m.Keys, Claim: m.Claim}
	return past, err
}

func (c Config) input() string {
	return cmp.Or(c.InPlace.Source, c.released, topology.SequencedTopic(c.Stage.Pipeline()))
}

// checkMove refuses another destination than the one that has the applier's events. A database answers for itself.
func (c Config) checkMove(past history) error {
	recorded, want := past.recorded, c.destination()
	if !past.delivered || c.sameAddress(recorded) || c.toDatabase() && recorded.Claim != "" {
		return nil
	}
	movable := want.Sink != "" && kindOf(want.Sink) == kindOf(recorded.Sink)
	if movable && c.Moved {
		return nil
	}
	advice := fmt.Sprintf("For a destination that has none of its events, use another --id, or start over with `orderly reset --applier %s`", want.ID)
	if movable {
		advice = "If that is the same destination at a new address, add --moved. " + advice
	}
	return fmt.Errorf("applier %q has delivered to %v, and not to %v. %s", want.ID, recorded, want, advice)
}

// kindOf returns the scheme of a recorded sink, with https as http.
func kindOf(recorded string) string {
	scheme, _, _ := strings.Cut(recorded, ":")
	return strings.Replace(scheme, "https", "http", 1)
}

// meetEndpoint looks for other callers of an endpoint that is new to the applier. It takes the keys of itself before
// a reset, or of the pipeline whose work it continues. Another applier of its own pipeline must have other keys.
func (c Config) meetEndpoint(ctx context.Context, records *topology.Catalog, past *history) error {
	former, err := records.Former(c.id())
	if err != nil {
		return err
	} else if c.sameAddress(former) {
		past.recorded = former
		return nil
	}
	appliers, err := records.Appliers()
	if err != nil {
		return err
	}
	twin := slices.IndexFunc(appliers, func(a topology.Applier) bool { return c.sameAddress(&a) })
	past.twinned = twin >= 0
	if past.twinned && c.Custom == nil && !c.Sink.Share {
		return fmt.Errorf("applier %q already delivers to %v, which would get every event twice, under two keys. "+
			"If these are two effects, as with other headers, add --share", appliers[twin].ID, appliers[twin])
	} else if past.twinned {
		return nil
	}
	past.recorded, err = c.predecessor(ctx, records)
	return err
}

// keyScope returns the scope that the applier has used, or else a new one. An endpoint's depends only on the source and
// the endpoint, so that a relief and its cure agree. A database tells those who share it which scope to use.
func (c Config) keyScope(past history) string {
	name := c.Stage.Pipeline()
	switch {
	case past.delivered || c.sameAddress(past.recorded):
		return past.recorded.KeyScope(name)
	case c.toDatabase():
		return scopeOf(past.source, name, c.id())
	case past.twinned:
		return scopeOf(past.source, c.destination().Sink, c.id())
	default:
		return scopeOf(past.source, c.destination().Sink)
	}
}

// owner describes the applier to its database.
func (c Config) owner(ctx context.Context, cluster *kafka.Cluster, source *ingest.Source, past history) (*sink.Owner, error) {
	owner := &sink.Owner{Generation: past.generation, Source: past.source, Rules: string(source.Versions), KeyScope: c.keyScope(past)}
	owner.Selectors = fmt.Sprintf("--tenant-field %s --order-field %s --event-id-field %s", source.TenantField, source.OrderField, source.EventIDField)
	if source.Versions != order.Arrival {
		owner.Selectors += " --version-field " + source.VersionField
	}
	if past.delivered {
		owner.ClaimID = past.recorded.Claim
	}
	owner.Unclaimed = (past.delivered || c.sameAddress(past.recorded)) && past.recorded.Claim == ""
	switch {
	case source.Versions == order.Dense:
	case c.InPlace.NoTopics:
		owner.TieScale = tiesByOffset
	case c.InPlace.Source != "":
		owner.TieScale = tiesBySourceTime
	default:
		owner.TieScale = tiesByClock
	}
	if old, tookOver := past.start.Group(); tookOver {
		brokers, err := cluster.Admin.BrokerMetadata(ctx)
		if err != nil {
			return nil, fmt.Errorf("read the cluster's id: %w", err)
		}
		owner.TakenFrom = brokers.Cluster + "/" + old
	}
	return owner, nil
}

// openSink also sets the stage's workers to what the sink asks for.
func (c *Config) openSink(ctx context.Context, group *pipeline.Group, cluster *kafka.Cluster, source *ingest.Source, past history) (to target, err error) {
	name := c.Stage.Pipeline()
	to = target{Sink: c.Custom, Versions: source.Versions}
	if to.Sink == nil {
		if to.Sink, err = sink.New(c.Sink); err != nil {
			return to, err
		}
	}
	group.Cleanup = append(group.Cleanup, func() { _ = to.Sink.Close() }) // every write is already durable
	t := &tracker{cluster: cluster, input: c.input(), keys: c.keyScope(past), log: c.logger(), acceptLoss: c.AcceptLoss, behind: make(chan struct{}, 1)}
	stream := sink.Stream{
		Pipeline: name, Applier: c.id(), Workers: c.Stage.Workers, QuotedKeys: strings.HasPrefix(t.keys, "#"),
		IntegerVersions: source.Versions != order.Increasing, JSON: source.JSON(),
		OffsetTies: c.InPlace.NoTopics && source.Versions != order.Dense,
	}
	if c.toDatabase() {
		t.database = to.Sink.(sink.Tracked)
		if stream.Owner, err = c.owner(ctx, cluster, source, past); err != nil {
			return to, err
		}
	}
	t.stalls = &catalog.StallReporter{Cluster: cluster, Name: name, Group: topology.ApplyGroup(name, c.id()), Input: t.input}
	limits, err := sink.Await(ctx, reportingSink{to.Sink, t.stalls}, stream, c.logger())
	if err != nil {
		return to, err
	}
	to.tracker, to.Batch, c.Stage.Workers = t, limits.Batch, max(limits.Workers, 1)
	if t.database != nil {
		t.keys = t.database.Claim().KeyScope
	}
	to.Keys, to.Journal = t.keys, t.database != nil && !c.InPlace.NoTopics
	if to.Journal {
		t.journal = &journal{topic: topology.JournalTopic(topology.ApplyGroup(name, c.id())), input: t.input, cluster: cluster, events: to.events, batch: max(to.Batch, 1)}
	}
	if t.database != nil && !past.delivered {
		err = t.catchUpSharers(ctx, past.source, to)
	}
	return to, err
}
