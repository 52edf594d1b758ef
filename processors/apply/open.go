package apply

import (
	"context"
	"fmt"
	"strings"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
)

// The clocks that ties come from, lowest values first.
const (
	tiesByOffset = iota
	tiesBySourceTime
	tiesByClock
)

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
	to = target{Sink: c.Custom, Versions: source.Versions, content: c.content(source)}
	if to.Sink == nil {
		if to.Sink, err = sink.New(c.Sink); err != nil {
			return to, err
		}
	}
	group.Cleanup = append(group.Cleanup, func() { _ = to.Sink.Close() }) // every write is already durable
	t := &tracker{cluster: cluster, input: c.input(), keys: c.keyScope(past), log: c.logger(), acceptLoss: c.AcceptLoss, behind: make(chan struct{}, 1)}
	stream := sink.Stream{
		Pipeline: name, Applier: c.id(), Workers: c.Stage.Workers, QuotedKeys: strings.HasPrefix(t.keys, "#"),
		IntegerVersions: source.Versions != order.Increasing, JSON: c.sendsJSON(source),
		Format: source.Format, Row: source.Row(), Decoder: source.Decoder(), TypeInHeader: typeInHeader(source), TenantWide: c.InPlace.tenantWide(),
		OffsetTies: c.InPlace.NoTopics && source.Versions != order.Dense,
	}
	if past.delivered && c.sameAddress(past.recorded) {
		stream.Filled = past.recorded.Filled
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
	to.content.typed, to.filled = limits.Types, limits.Filled
	if t.database != nil {
		t.keys = t.database.Claim().KeyScope
	}
	to.Keys = t.keys
	if to.Journal, err = c.keepsJournal(ctx, cluster); err != nil {
		return to, err
	}
	if to.Journal {
		t.journal = to.catchUpFrom(cluster, name, c.id(), t.input)
	}
	if t.database != nil && !past.delivered {
		err = t.catchUpSharers(ctx, past.source, to)
	}
	return to, err
}
