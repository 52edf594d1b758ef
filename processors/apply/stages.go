package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/stages/sequencer"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/processors/sink"
)

// Config is the flags of the apply command.
type Config struct {
	Stage       pipeline.Config `embed:""`
	ID          string          `default:"main" help:"The applier's id. Each id delivers every event, to one destination."`
	ToTopic     string          `group:"Destination" placeholder:"TOPIC" help:"Deliver to this Kafka topic, exactly once."`
	OutputKey   string          `group:"Destination" placeholder:"KEY" help:"Key of the topic's records: order (the default) or tenant-order."`
	Types       []string        `group:"Destination" placeholder:"TYPE" help:"Deliver only the events of these types, which --type-field selects."`
	Sink        sink.Config     `embed:"" group:"Destination"`
	Moved       bool            `group:"Destination" help:"The endpoint is the one that this applier has delivered to, at a new address. A database is recognised without this."`
	OutageLimit time.Duration   `group:"Destination" placeholder:"DURATION" help:"If set, quarantine a sink's rejections once it has rejected every order for this long. The default is to wait."`
	AcceptLoss  bool            `group:"Destination" help:"Go on when the database has lost rows whose events Kafka no longer has. It gets those that are left."`
	// Custom is a sink of your own, in place of ToTopic and Sink. CustomName is recorded as its destination.
	Custom     sink.Sink `kong:"-"`
	CustomName string    `kong:"-"`
	// Generation, if set, names this applier's run to its database, in place of a random name that lasts until a reset.
	Generation string `kong:"-"`

	// InPlace, if its Source is set, has the applier read that topic with no rekey before it.
	InPlace InPlace `embed:""`

	// released is where the pipeline has its released events, once that is known.
	released string
}

// InPlace is the settings that an applier has in place of a rekey's.
type InPlace struct {
	intake.Config
	sequence.Timeouts
	Ordering string `group:"Events" enum:"order,tenant" default:"order" help:"With --source: keep each order's events in sequence, or each tenant's."`
	NoTopics bool   `group:"Events" help:"With --source and a sink: use no topics and no transactions. Events keep source order, and a bad one blocks its partition."`
}

func (p InPlace) tenantWide() bool { return p.Ordering == "tenant" }

// Validate reports settings that cannot work, by flag.
func (c Config) Validate() error {
	c.Sink = c.Sink.Allowing(c.Stage.AllowCleartextSecrets)
	destinations := 0
	for _, set := range []bool{c.ToTopic != "", c.Sink.URL != "", c.Custom != nil} {
		if set {
			destinations++
		}
	}
	var err error
	switch {
	case destinations != 1:
		err = errors.New("give one destination: --to-topic or --sink")
	case c.OutputKey != "" && c.OutputKey != KeyOrder && c.OutputKey != KeyTenantOrder:
		err = fmt.Errorf("--output-key is %q, and must be order or tenant-order", c.OutputKey)
	case c.OutputKey != "" && c.ToTopic == "":
		err = errors.New("--output-key needs --to-topic")
	case c.InPlace.Source == "" && (c.InPlace.Timeouts != sequence.Timeouts{} || c.InPlace.NoTopics || c.InPlace.tenantWide()):
		err = errors.New("--ordering, --no-topics and the timeouts need --source, which reads a topic with no rekey before it")
	case c.InPlace.NoTopics && (c.ToTopic != "" || c.InPlace.Timeouts != sequence.Timeouts{}):
		err = errors.New("--no-topics keeps no state and makes no transaction, so it takes neither --to-topic nor a timeout")
	case slices.ContainsFunc(c.Types, func(kind string) bool { return kind == "" || kind != strings.TrimSpace(kind) }):
		err = errors.New("--types has an empty type, or one with spaces around it; write them as in created,paid")
	case c.OutageLimit < 0 || c.OutageLimit > 0 && c.ToTopic != "":
		err = errors.New("--outage-limit must be positive, and needs --sink")
	case c.Sink.URL != "":
		_, err = sink.New(c.Sink)
	}
	return errors.Join(err, c.Stage.Validate(), catalog.CheckName("--id", c.id()), c.InPlace.Validate(), c.InPlace.Check(c.InPlace.Schema))
}

func (c Config) id() string { return cmp.Or(c.ID, "main") }

// Open checks the settings against the pipeline's, and returns the applier's stage. It waits for the pipeline's
// first rekey to start, and for the sink to answer.
func (c Config) Open(ctx context.Context) (*pipeline.Group, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	c.Sink = c.Sink.Allowing(c.Stage.AllowCleartextSecrets)
	c.Stage.OutageLimit = cmp.Or(c.OutageLimit, c.Stage.OutageLimit)
	return ingest.Assemble(ctx, c.Stage, c.add)
}

// Outline returns a graph that has the applier's group and topics, for [pipeline.PlanFor]. It has no sink, so it is
// not for running. Without ToTopic, the destination is taken to be a sink.
func (c Config) Outline() (*goka.GroupGraph, error) {
	to := target{Topic: c.ToTopic, Journal: c.ToTopic == ""}
	if c.InPlace.Source == "" {
		return sequencedGraph(c.Stage.Pipeline(), c.id(), c.input(), to, nil), nil
	}
	source, err := ingest.Of(&topology.Source{Topic: c.InPlace.Source})
	if err != nil {
		return nil, err
	}
	if c.InPlace.NoTopics {
		return noTopicsGraph(c.Stage.Pipeline(), c.id(), source, target{}, false), nil
	}
	return inPlaceGraph(c.Stage.Pipeline(), c.id(), sequencer.Sequencer{Source: source}, to, nil, false), nil
}

func (c Config) add(ctx context.Context, group *pipeline.Group, cluster *kafka.Cluster) error {
	if c.InPlace.NoTopics {
		return c.addNoTopics(ctx, group, cluster)
	}
	name := c.Stage.Pipeline()
	source, records, err := c.openSource(ctx, cluster)
	if err != nil {
		return err
	}
	c.released = source.Recorded().Released(name)
	if c.Stage, err = c.withStart(ctx, records, source); err != nil {
		return err
	}
	to, err := c.openTarget(ctx, group, records, source)
	if err != nil {
		return err
	}
	admission, err := watchAdmission(group, records, c.id(), source, c.InPlace.Source != "")
	if err != nil {
		return err
	}
	if to.Topic != "" || to.Journal {
		to.replays = c.newReplayer(records, source)
	}
	if c.InPlace.Source == "" {
		return group.Add(c.Stage, sequencedGraph(name, c.id(), c.input(), to, admission))
	}
	if c.InPlace.FirstWait+c.InPlace.GapTimeout == 0 {
		source.WarnOfExpired(c.Stage.Logger)
	}
	s := sequencer.Sequencer{Rules: source.Rules(), Timeouts: c.InPlace.Timeouts, Source: source}
	s.Horizon = sequencer.Track(s.Timeouts, group, cluster, kafka.Hop{Topic: source.Topic(), Group: topology.ApplyGroup(name, c.id())})
	return group.Add(c.Stage, inPlaceGraph(name, c.id(), s, to, admission, c.InPlace.tenantWide()))
}

func (c Config) openSource(ctx context.Context, cluster *kafka.Cluster) (*ingest.Source, *topology.Catalog, error) {
	name := c.Stage.Pipeline()
	if c.InPlace.Source != "" {
		source, err := ingest.Open(ctx, c.InPlace.Config, cluster, c.Stage, topology.Source{InPlace: c.id(), TenantWide: c.InPlace.tenantWide()})
		if err != nil {
			return nil, nil, err
		}
		records, err := topology.Open(ctx, cluster, name)
		return source, records, err
	}
	for tries := 0; ; tries++ {
		var recorded *topology.Source
		records, err := topology.Open(ctx, cluster, name)
		if err == nil {
			recorded, err = records.RequireSource()
		}
		if err == nil && recorded.InPlace != "" && !records.HasStages() {
			err = catalog.ErrNoPipeline // an in-place start was refused, and a rekey may take its place
		}
		if err == nil && recorded.Output != nil && !recorded.Output.Settled {
			err = catalog.ErrNoPipeline // the rekey has yet to decide where the released events go
		}
		switch {
		case err == nil && recorded.InPlace != "":
			return nil, nil, fmt.Errorf("pipeline %q has no rekey: applier %q reads its source in place; give --source, and for a second applier another --name", name, recorded.InPlace)
		case err == nil:
			source, err := ingest.Of(recorded)
			return source, records, err
		case !errors.Is(err, catalog.ErrNoPipeline):
			return nil, nil, err
		case tries%300 == 10:
			c.logger().Warn("waiting for rekey to start", "name", name)
		}
		if err := wait.Sleep(ctx, 200*time.Millisecond); err != nil {
			return nil, nil, err
		}
	}
}

func (c Config) logger() *slog.Logger { return cmp.Or(c.Stage.Logger, slog.Default()) }
