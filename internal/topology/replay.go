package topology

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// Replay is an operator's request that an applier deliver events again. An applier has one at a time.
type Replay struct {
	ID string `json:"id"`
	// Since and Until are source timestamps. Until may be zero.
	Since time.Time `json:"since"`
	Until time.Time `json:"until,omitzero"`
	// Tenant and Order are made by [Replay.Hash], since the settings can never be erased. Empty selects all.
	Tenant string `json:"tenant,omitempty"`
	Order  string `json:"order,omitempty"`
	// OmitLater leaves out a selected order's events from Until on.
	OmitLater bool `json:"omit_later,omitempty"`
	// Ends are where the list of deliveries ended at the request. No later event selects its order.
	Ends map[int32]int64 `json:"ends"`
	// Live is true if the applier was running at the request.
	Live bool `json:"live,omitempty"`
	// Events is how many were counted at the request, and Partitions how many the applier has.
	Events     int64 `json:"events"`
	Partitions int32 `json:"partitions"`

	// Done has the number of events of each partition that has finished.
	Done      map[int32]int64 `json:"done,omitempty"`
	Cancelled bool            `json:"cancelled,omitempty"`
}

// Running reports whether there is a replay, and it has work left.
func (r *Replay) Running() bool { return r != nil && !r.Cancelled && len(r.Done) < int(r.Partitions) }

// Hash returns the form in which the replay keeps a tenant's or an order's id.
func (r *Replay) Hash(id []byte) string {
	sum := sha256.Sum256(append([]byte(r.ID), id...))
	return fmt.Sprintf("%x", sum[:16])
}

func (c *Catalog) replayKey(id string) string {
	return catalog.StageKey(ApplyGroup(c.Name, id), "replay")
}

// Replay returns an applier's last replay, or nil.
func (c *Catalog) Replay(id string) (*Replay, error) {
	return kafka.Setting[Replay](c.Settings, c.replayKey(id))
}

// ChangeReplay replaces an applier's last replay, which may be nil, with what change makes of it.
func (c *Catalog) ChangeReplay(ctx context.Context, id string, change func(*Replay) (*Replay, error)) (*Replay, error) {
	return kafka.Update(ctx, c.Settings, c.replayKey(id), change)
}

// NotReplayed is the value of the note that a destination has rejected events of a replay.
type NotReplayed struct {
	Replay string `json:"rejected_in_replay"`
	Events int64  `json:"events"`
}

// Encode returns the value.
func (n NotReplayed) Encode() []byte {
	value, _ := json.Marshal(n) // text and a number cannot fail
	return value
}

// ReadNotReplayed reports whether q is such a note.
func ReadNotReplayed(q *formats.Quarantined) (n NotReplayed, ok bool) {
	ok = q.Repair == formats.Command && json.Unmarshal(q.Record.Value, &n) == nil && n.Replay != ""
	return n, ok
}
