package routing

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/versions"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/order"
)

// PolicyKey names the setting that has a pipeline's [Policy].
func PolicyKey(name string) string { return catalog.StageKey(topology.RouteGroup(name), "policy") }

// Add adds the router to a group of stages.
func Add(ctx context.Context, group *pipeline.Group, cluster *kafka.Cluster, config pipeline.Config) error {
	records, err := topology.Open(ctx, cluster, config.Pipeline())
	if err != nil {
		return err
	}
	source, err := records.RequireSource()
	if err != nil {
		return err
	}
	var policy atomic.Pointer[Policy]
	load := func() error {
		recorded, err := kafka.Setting[Policy](records.Settings, PolicyKey(records.Name))
		if err == nil {
			policy.Store(cmp.Or(recorded, new(Policy)))
		}
		return err
	}
	if err := load(); err != nil {
		return err
	}
	group.Background = append(group.Background, func(ctx context.Context) {
		records.Watch(ctx, func() { _ = load() }) // a policy that cannot be read leaves the last one standing
	})
	return group.Add(config, Graph(records.Name, source, policy.Load))
}

// Graph returns the router. It answers requests, and learns from the released events how far each order is.
func Graph(name string, source *topology.Source, policy func() *Policy) *goka.GroupGraph {
	r := &router{TableTopic(name), source.Schema.Rules().Mode, policy}
	return goka.DefineGroup(goka.Group(topology.RouteGroup(name)),
		pipeline.Stream{Topic: RequestsTopic(name), OrderBy: orderkey.Of, Handle: r.withRow(r.request)}.Edge(),
		pipeline.Stream{Topic: source.Released(name), OrderBy: orderkey.Of, Handle: r.withRow(r.released)}.Edge(),
		goka.Persist(new(codec.Bytes)),
		pipeline.Internal(goka.Stream(RequestsTopic(name)), new(codec.Bytes)),
		pipeline.Published(goka.Stream(r.table), new(codec.Bytes)),
	)
}

type router struct {
	table  string
	mode   order.Mode
	policy func() *Policy
}

// Row is what the router knows of an order.
type Row struct {
	Entry
	// Released is the last event that has left the sequencer, at ReleasedAt in Unix milliseconds.
	Released   Mark  `json:"released,omitzero"`
	ReleasedAt int64 `json:"released_at,omitempty"`
	Ended      bool  `json:"ended,omitempty"`
	// AskedAt is the time of the last request, which is all there is of an order whose events never came.
	AskedAt int64 `json:"asked_at,omitempty"`
	// StrayAt is when the order began on the old route with no claim, after all new orders were sent to the new one.
	StrayAt int64 `json:"stray_at,omitempty"`
	// Then is where a move asked the order to go while a barrier had it paused.
	Then Route `json:"then,omitempty"`
	// Tied are the tokens of earlier releases with that version. A barrier can name one that is sent again.
	Tied []string `json:"tied,omitempty"`
}

// DecodeRow reads a row of the router's own table.
func DecodeRow(value []byte) (row Row, err error) {
	err = decode(value, &row, &row.Format)
	return row, err
}

// withRow loads and stores the order's row around a change, and publishes the entry if that is new or asked for.
func (r *router) withRow(change func(c *pipeline.Context, row *Row, tenant []byte) (asked bool)) pipeline.Handler {
	return func(c *pipeline.Context) (err error) {
		row := Row{Entry: Entry{Format: format, Phase: Settled}}
		if stored := c.Row(); stored != nil {
			if row, err = DecodeRow(stored); err != nil {
				return err
			}
		}
		was, tenant := row.Entry, c.Record().Header(codecs.HeaderTenant)
		asked := change(c, &row, tenant)
		if row.Route == "" {
			return nil
		}
		if row.Phase == Paused && r.reached(&row) {
			r.pass(&row)
		}
		stored, err := json.Marshal(row)
		c.SetRow(stored)
		if asked || row.Phase != was.Phase || row.Moves != was.Moves {
			entry, _ := json.Marshal(row.Entry) // part of the row, which was encoded
			c.Send(r.table, orderkey.Text(tenant, c.Record().Key), entry, nil)
		}
		return err
	}
}

func (r *router) reached(row *Row) bool {
	ahead := versions.Compare([]byte(row.Released.Version), []byte(row.Last.Version))
	return ahead > 0 || ahead == 0 && (r.mode == order.Dense || row.Released.Token == row.Last.Token || slices.Contains(row.Tied, row.Last.Token))
}

// pass ends a barrier, and begins the move that had to wait for it.
func (r *router) pass(row *Row) {
	row.switchRoute()
	if row.Then != "" {
		r.leave(row, row.Then, false)
		row.Then = ""
	}
}

func (row *Row) switchRoute() {
	row.Route, row.Phase, row.Last = row.Route.other(), Settled, Mark{}
	row.Moves++
}

// leave begins a move. Dense versions need no barrier, and arrival numbers cannot name one.
func (r *router) leave(row *Row, to Route, noPause bool) {
	switch {
	case row.Phase == Paused || r.mode == order.Arrival:
	case row.Route == to:
		row.Phase = Settled
	case noPause && r.mode == order.Dense:
		row.switchRoute()
	default:
		row.Phase = Leaving
	}
}

func (r *router) request(c *pipeline.Context, row *Row, tenant []byte) bool {
	var request Request
	id, policy := c.Record().Key, r.policy()
	err := json.Unmarshal(c.Record().Value, &request)
	last, errLast := r.mode.Canonical([]byte(request.Last.Version))
	switch {
	case err != nil || len(id) == 0 || !c.Placed(id):
		c.Quarantine("route_request_invalid", "a request is JSON, keyed by order id and placed by murmur2")
		return false
	case request.Action == "claim" && row.Route == "":
		// An order that is under way has its earlier events on the old route.
		row.Route, row.Policy = Old, policy.Version
		if request.Starts {
			row.Route = policy.routeOf(tenant, id)
		}
	case request.Action == "barrier" && errLast == nil:
		if row.Phase == Leaving && row.Moves == request.Moves {
			row.Phase, row.Last = Paused, Mark{string(last), request.Last.Token}
		}
	case request.Action == "move" && (request.To == Old || request.To == New):
		row.Route, row.Policy = cmp.Or(row.Route, Old), policy.Version+1 // only a later policy overrules it
		if row.Phase == Paused {
			row.Then = request.To
		}
		r.leave(row, request.To, request.NoPause)
	case request.Action == "unpause":
		// The route stays, so the last event is still in sequence if it comes after all.
		if row.Phase == Paused {
			row.Phase, row.Last, row.Then = Settled, Mark{}, ""
		}
	case request.Action != "claim":
		c.Quarantine("route_request_invalid", "a request is a claim, a barrier with a version, a move to old or new, or an unpause")
		return false
	}
	row.AskedAt = c.Timestamp().UnixMilli()
	return true
}

func (r *router) released(c *pipeline.Context, row *Row, tenant []byte) bool {
	var e codecs.Event
	if !e.Read(c.Record()) {
		return false
	}
	if row.Route == "" {
		row.Route = Old
		if e.NewRoute {
			row.Route = New
		} else if r.policy().forbidsOld(&e) {
			row.StrayAt = c.Timestamp().UnixMilli()
		}
	}
	if row.Released.Version == string(e.Version) {
		row.Tied = append(row.Tied[max(len(row.Tied)+2-order.Remembered, 0):], row.Released.Token)
	} else {
		row.Tied = nil
	}
	row.Released, row.ReleasedAt, row.Ended = MarkOf(&e), c.Timestamp().UnixMilli(), e.Final
	if policy := r.policy(); !row.Ended && policy.Version >= row.Policy && (policy.Existing == Barrier || policy.Existing == Merge) {
		r.leave(row, policy.routeOf(tenant, e.Order), policy.Existing == Merge)
	}
	return false
}
