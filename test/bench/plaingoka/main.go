// Command plaingoka is rekey and sequence on goka alone, with goka's default
// settings and JSON codecs. It is a benchmark peer: a crash loses events.
package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/IBM/sarama"
	"github.com/alecthomas/kong"
	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/lovoo/goka/storage"
	"golang.org/x/sync/errgroup"
)

type flags struct {
	Brokers  []string `help:"Kafka brokers." required:""`
	Source   string   `help:"Topic keyed by tenant." required:""`
	Name     string   `help:"Prefix of the groups and topics; NAME.by-order and NAME.out must exist." required:""`
	StateDir string   `help:"Directory for the table." required:""`
}

type event struct {
	Tenant  string `json:"tenant_id"`
	Order   string `json:"order_id"`
	Version int64  `json:"version"`
}

// order is a row of the table. Order ids are taken to be unique across tenants.
type order struct {
	Tenant   string           `json:"tenant"`
	Released int64            `json:"released"`
	Held     map[int64][]byte `json:"held,omitempty"`
}

type orderCodec struct{}

func (orderCodec) Encode(value any) ([]byte, error) { return json.Marshal(value) }

func (orderCodec) Decode(data []byte) (any, error) {
	o := new(order)
	return o, json.Unmarshal(data, o)
}

func main() {
	var f flags
	parsed := kong.Parse(&f)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	parsed.FatalIfErrorf(run(ctx, f))
}

func run(ctx context.Context, f flags) error {
	config := goka.DefaultConfig()
	config.Version = sarama.V3_5_0_0
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	goka.ReplaceGlobalConfig(config)
	topics := goka.NewTopicManagerConfig()
	topics.Table.Replication = 1
	topics.Stream.Replication = 1

	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	group, ctx := errgroup.WithContext(ctx)
	for _, graph := range graphs(f) {
		processor, err := goka.NewProcessor(f.Brokers, graph,
			goka.WithStorageBuilder(storage.DefaultBuilder(f.StateDir)),
			goka.WithTopicManagerBuilder(goka.TopicManagerBuilderWithTopicManagerConfig(topics)))
		if err != nil {
			return err
		}
		group.Go(func() error { return processor.Run(ctx) })
		go func() {
			if processor.WaitForReadyContext(ctx) == nil {
				log.Info("running", "group", graph.Group())
			}
		}()
	}
	return group.Wait()
}

func graphs(f flags) []*goka.GroupGraph {
	byOrder, out := goka.Stream(f.Name+".by-order"), goka.Stream(f.Name+".out")
	rekey := func(ctx goka.Context, e event, payload []byte) { ctx.Emit(byOrder, e.Order, payload) }
	sequence := func(ctx goka.Context, e event, payload []byte) {
		o, ok := ctx.Value().(*order)
		if !ok {
			o = &order{Tenant: e.Tenant}
		}
		switch {
		case e.Version <= o.Released:
			return
		case e.Version > o.Released+1:
			if o.Held == nil {
				o.Held = map[int64][]byte{}
			}
			o.Held[e.Version] = payload
		default:
			for ; payload != nil; payload = o.Held[o.Released+1] {
				ctx.Emit(out, e.Order, payload)
				o.Released++
				delete(o.Held, o.Released)
			}
		}
		ctx.SetValue(o)
	}
	return []*goka.GroupGraph{
		goka.DefineGroup(goka.Group(f.Name+".rekey"),
			input(goka.Stream(f.Source), rekey), goka.Output(byOrder, new(codec.Bytes))),
		goka.DefineGroup(goka.Group(f.Name+".sequence"),
			input(byOrder, sequence), goka.Output(out, new(codec.Bytes)), goka.Persist(orderCodec{})),
	}
}

// input decodes the fields but keeps the payload, which must pass unchanged.
func input(topic goka.Stream, handle func(goka.Context, event, []byte)) goka.Edge {
	return goka.Input(topic, new(codec.Bytes), func(ctx goka.Context, msg any) {
		payload := msg.([]byte)
		var e event
		if err := json.Unmarshal(payload, &e); err != nil {
			ctx.Fail(err)
			return
		}
		handle(ctx, e, payload)
	})
}
