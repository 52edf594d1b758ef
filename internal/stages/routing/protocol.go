// Package routing has the router, which decides each order's route, and the requests and table entries that it
// exchanges with producers and the operator's tools.
package routing

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	fastjson "github.com/goccy/go-json"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/orderkey"
)

// RequestsTopic names the router's input.
func RequestsTopic(name string) string { return name + ".route-requests" }

// TableTopic names the routing table. Its keys are orderkey.Text, and its values an [Entry].
func TableTopic(name string) string { return name + ".routes" }

// Route is one of the two topics.
type Route string

// The routes.
const (
	Old Route = "old"
	New Route = "new"
)

func (r Route) other() Route {
	if r == Old {
		return New
	}
	return Old
}

// Phase is how far an order is through a barrier.
type Phase string

const (
	// Settled orders are sent on their route.
	Settled Phase = "settled"
	// Leaving orders need a barrier before their next event.
	Leaving Phase = "leaving"
	// Paused orders wait for their last event on the route to be released.
	Paused Phase = "paused"
)

const format = 1

// Entry is an order's row in the routing table.
type Entry struct {
	Format int   `json:"format"`
	Route  Route `json:"route"`
	Phase  Phase `json:"phase"`
	// Last is the last event for Route, while the order is Paused.
	Last Mark `json:"last,omitzero"`
	// Moves counts the order's changes of route. Above zero, its events carry codecs.HeaderHandover.
	Moves int `json:"moves"`
	// Policy is the version of the policy that the route was chosen under.
	Policy int `json:"policy"`
}

// Mark names an event of an order. The token tells apart events that share a version.
type Mark struct {
	Version string `json:"version"`
	Token   string `json:"token"`
}

// MarkOf returns the mark that names an event.
func MarkOf(e *codecs.Event) Mark {
	content := e.ID
	if content == nil {
		content = e.Payload
	}
	sum := sha256.Sum256(content)
	return Mark{string(e.Version), hex.EncodeToString(sum[:16])}
}

// decode runs for every event, in the router and in the producer.
func decode[T any](data []byte, into *T, version *int) error {
	if err := fastjson.Unmarshal(data, into); err != nil || *version != format {
		return fmt.Errorf("routing entry: %w", formats.ErrFormat)
	}
	return nil
}

// DecodeEntry reads a value of the routing table.
func DecodeEntry(value []byte) (e Entry, err error) {
	err = decode(value, &e, &e.Format)
	return e, err
}

// Request is a message to the router.
type Request struct {
	// Action is claim, barrier, move or unpause.
	Action string `json:"action"`
	// Starts, in a claim, says that the event is its order's first.
	Starts bool `json:"starts,omitempty"`
	// Last and Moves, in a barrier, are the event that is about to be sent and the entry's count.
	Last  Mark `json:"last,omitzero"`
	Moves int  `json:"moves,omitempty"`
	// To and NoPause are for a move.
	To      Route `json:"to,omitempty"`
	NoPause bool  `json:"no_pause,omitempty"`
}

// Record returns the request about an order, for a client that places keys by murmur2.
func (r Request) Record(name string, tenant, order []byte) *kgo.Record {
	value, _ := json.Marshal(r) // every field can be encoded
	return &kgo.Record{Topic: RequestsTopic(name), Key: order, Value: value, Headers: []codecs.Header{{Key: codecs.HeaderTenant, Value: tenant}}}
}

// What a policy does with orders that are under way.
const (
	Stay    = "stay"
	Barrier = "barrier"
	Merge   = "merge"
)

// Policy says which orders belong on the new route. The zero value keeps all on the old one.
type Policy struct {
	Version int `json:"version"`
	// An order belongs on the new route if its tenant is listed, or else by a stable hash.
	Tenants []string `json:"tenants"`
	Percent int      `json:"percent"`
	// Existing is Stay, Barrier or Merge.
	Existing string `json:"existing"`
	// Since is when the policy was set, in Unix milliseconds.
	Since int64 `json:"since,omitempty"`
}

func (p *Policy) routeOf(tenant, order []byte) Route {
	if slices.Contains(p.Tenants, string(tenant)) || int(xxh3.Hash(orderkey.Text(tenant, order))%100) < p.Percent {
		return New
	}
	return Old
}

// forbidsOld reports whether an event was produced after the policy had sent all new orders to the new route.
func (p *Policy) forbidsOld(e *codecs.Event) bool {
	_, origin, err := formats.SplitOrigin(e.Origin)
	return err == nil && p.Percent == 100 && p.Since > 0 && origin.Timestamp.UnixMilli() >= p.Since
}
