package serve

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/repair"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/query"
)

// Quarantine is a page of a pipeline's quarantine.
type Quarantine struct {
	// Open counts the entries that are neither replayed nor discarded, and Total those that match the filter.
	Open  int `json:"open"`
	Total int `json:"total"`
	// Latest has the newest matches, and Next is the cursor of the following page.
	Latest []Entry `json:"latest"`
	Next   string  `json:"next,omitempty"`
	// Reasons and Stages count all entries, repaired or not.
	Reasons map[string]int `json:"reasons"`
	Stages  map[string]int `json:"stages"`
	Problem string         `json:"problem,omitempty"`
}

// Entry is a quarantined record, or a stage's note. If Kafka does not give its record, it has no id and no content.
type Entry struct {
	ID      string        `json:"id"`
	Status  string        `json:"status"`
	At      time.Time     `json:"at"`
	Stage   string        `json:"stage"`
	Reason  string        `json:"reason"`
	Message query.Text    `json:"message"`
	Tenant  query.Text    `json:"tenant_id"`
	Order   query.Text    `json:"order_id"`
	Version query.Version `json:"version"`
	// Origin is the source record, as TOPIC/PARTITION/OFFSET.
	Origin string `json:"origin"`
	// Preview is the start of the value, which has Bytes in all. Avro and Protobuf are shown as JSON.
	Preview query.Text `json:"preview"`
	Bytes   int        `json:"bytes"`
}

// quarantine follows the quarantine topic into an index, and reads records from Kafka when they are asked for.
type quarantine struct {
	// watch and tail belong to follow.
	watch topology.Watch
	tail  catalog.QuarantineTail

	mu        sync.Mutex
	index     entryIndex
	describer *repair.Describer
	problem   string
	// outdated is set when a record is not where the index has it, as after it has expired.
	outdated bool
	// listed spares a list that is polled from reading Kafka each time. It is emptied at listedUntil.
	listed      map[formats.Kept]Entry
	listedUntil time.Time
}

const notReadYet = "the quarantine has not been read yet"

func newQuarantine(watch topology.Watch) *quarantine {
	q := &quarantine{watch: watch, problem: notReadYet}
	q.tail = catalog.QuarantineTail{
		Restart: q.restart, Repair: q.close, Note: q.add,
		Entry: func(e *formats.Quarantined, _ formats.Action) error { return q.add(e) },
	}
	return q
}

func (q *quarantine) follow(ctx context.Context) {
	err := q.readOn(ctx)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.problem = ""
	if err != nil {
		q.problem = err.Error()
	}
	if time.Now().After(q.listedUntil) {
		q.listed, q.listedUntil = nil, time.Now().Add(listedFor)
	}
}

func (q *quarantine) readOn(ctx context.Context) error {
	records, err := q.watch.Latest(ctx)
	if errors.Is(err, catalog.ErrNoPipeline) {
		return q.tail.Forget()
	} else if err != nil {
		return err
	}
	describer, err := repair.NewDescriber(records)
	if err != nil {
		return err
	}
	q.mu.Lock()
	q.describer = describer
	outdated := q.outdated
	q.mu.Unlock()
	if outdated {
		if err := q.tail.Forget(); err != nil {
			return err
		}
	}
	return cmp.Or(q.tail.ReadOn(ctx, records.Catalog), q.tail.Unreadable())
}

func (q *quarantine) restart() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.index, q.listed, q.outdated, q.problem = entryIndex{}, nil, false, notReadYet
	return nil
}

func (q *quarantine) add(e *formats.Quarantined) error {
	entry, unknown := q.describer.Entry(e, q.tail.Repaired(e.ID))
	q.mu.Lock()
	defer q.mu.Unlock()
	q.index.add(entry, e.Kept)
	// The tail does not report an entry twice, so all are read again once the schema registry answers.
	q.outdated = q.outdated || unknown != nil
	return unknown
}

func (q *quarantine) close(id string, action formats.Action) error {
	status := "replayed"
	if action == formats.Discard {
		status = "discarded"
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if e := q.index.find(id); e != nil {
		e.status = uint8(slices.Index(entryStatuses, status))
	}
	return nil
}
