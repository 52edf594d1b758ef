package sequencer

import (
	"fmt"
	"maps"
	"sync"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/state/order"
)

// toRekey says how to leave an in-place applier that cannot go on.
const toRekey = "run `orderly handback --repeat --group GROUP` with this pipeline's --name; without an old group, choose an unused one. " +
	"Then start `rekey` with a new --name and --start group:GROUP: it brings each order into one partition. " +
	"The handback says how many events come again. A database or an endpoint absorbs those, but a topic would have them twice"

// placement stops an in-place applier when an order is in two partitions of the source. Each partition has its own
// state, so neither would know what the other has released. An order is checked once, before its first delivery.
type placement struct {
	source *ingest.Source

	mu      sync.Mutex
	current *neighbours
}

// neighbours looks for an order in the other partitions, for the time of one assignment.
type neighbours struct {
	assignment pipeline.Assignment
	// scout is nil if the instance has every partition.
	scout *scout

	mu sync.Mutex
	// claims stand for the rows that tasks under way have yet to write.
	claims  map[string]claim
	pruneAt int
	tenants *tenants
}

// claim says where an order is. It is a seed's while the order has only events from before the pipeline's start.
type claim struct {
	partition int32
	seed      bool
}

// spread is the partition of a tenant, or of an order's seeds, that are in several.
const spread = -1

func (p *placement) check(c *pipeline.Context, e *codecs.Event) error {
	n, err := p.neighbours(c)
	if err != nil {
		return err
	}
	mine := claim{c.Partition(), e.Seed != ""}
	other, found, err := n.claim(c.OrderingKey(), mine)
	if err == nil && !found && !mine.seed && n.scout != nil {
		other, found, err = n.scout.find(c.OrderingKey(), &c.Record().Position)
	}
	if err != nil || !found {
		return err
	}
	where := fmt.Sprintf("partitions %d and %d", min(other, mine.partition), max(other, mine.partition))
	if other == spread {
		where = "several partitions"
	}
	err = fmt.Errorf("order %.100q of tenant %.100q is in %s of topic %s, and in place it could be repeated or reordered; %s",
		e.Order, e.Tenant, where, p.source.Topic(), toRekey)
	// What the other partition has delivered must commit, or after a restart this one could go first.
	n.assignment.Stop(err)
	return err
}

func (p *placement) neighbours(c *pipeline.Context) (*neighbours, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	assignment := c.Assignment()
	if p.current != nil && p.current.assignment == assignment {
		return p.current, nil
	}
	scout, err := newScout(assignment, p.source, string(c.Group()))
	if err != nil {
		return nil, err
	}
	tenants, err := readTenants(assignment)
	if err != nil {
		return nil, fault.Fatal(err)
	}
	p.current = &neighbours{assignment: assignment, scout: scout, claims: map[string]claim{}, tenants: tenants}
	return p.current, nil
}

// claim returns another partition of this instance that has the order. Seeds alone are no conflict, since nothing
// is delivered of them.
func (n *neighbours) claim(key []byte, mine claim) (other int32, found bool, err error) {
	// A claim goes only once its row is in the table, so the claims must be read first.
	n.mu.Lock()
	other, found = n.note(key, mine)
	suspects := n.tenants.add(key, mine.partition)
	n.mu.Unlock()
	if found {
		return other, true, nil
	}
	for _, partition := range suspects {
		if partition == mine.partition {
			continue
		}
		row, err := n.row(partition, key)
		if err != nil {
			return 0, false, fault.Fatal(err)
		}
		if row != nil && (!mine.seed || isAlone(row)) {
			return partition, true, nil
		}
	}
	return 0, false, nil
}

// row returns an order's row in a partition, or else its marker.
func (n *neighbours) row(partition int32, key []byte) ([]byte, error) {
	row, err := n.assignment.Get(partition, key)
	if row != nil || err != nil {
		return row, err
	}
	return n.assignment.Get(partition, formats.AppendSideKey(nil, key, nil))
}

func isAlone(row []byte) bool {
	var state order.State
	return state.Decode(row) == nil && state.Alone
}

// note records a claim, unless one of another partition is in its way.
func (n *neighbours) note(key []byte, mine claim) (other int32, found bool) {
	earlier, claimed := n.claims[string(key)]
	switch {
	case !claimed:
	case earlier.partition == mine.partition:
		mine.seed = mine.seed && earlier.seed
	case earlier.seed && mine.seed:
		mine.partition = spread
	default:
		return earlier.partition, true
	}
	if len(n.claims) >= n.pruneAt {
		maps.DeleteFunc(n.claims, n.written)
		n.pruneAt = 2*len(n.claims) + 32 // soon, while the rows are still in the processor's cache
	}
	n.claims[string(key)] = mine
	return 0, false
}

// written reports whether the table says all that a claim does.
func (n *neighbours) written(key string, c claim) bool {
	if c.partition == spread {
		return false
	}
	row, _ := n.row(c.partition, []byte(key)) // after an error the claim stays
	return row != nil && (c.seed || isAlone(row))
}
