package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/repair"
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/state/query"
)

const (
	previewBytes = 300
	// maxEntries is the size of the largest page of entries.
	maxEntries = 1000
	// listedFor is how long the server keeps what a list has shown, and maxListed of how many entries.
	listedFor, maxListed = 30 * time.Second, 5 * maxEntries
	// nearOffsets is the distance up to which one read for two entries is cheaper than two.
	nearOffsets = 1000
	readTimeout = 10 * time.Second
)

// Record is a quarantined or held record, whole, as `orderly quarantine show --json` gives it.
type Record struct {
	repair.Whole
	// Tenant and Order keep bytes that are not UTF-8, which the entry's own fields lose in JSON.
	Tenant query.Text `json:"tenant_id"`
	Order  query.Text `json:"order_id"`
	// KeyJSON and ValueJSON are the decoded key and value as text, since a browser that parses them rounds large numbers.
	KeyJSON   string `json:"key_json,omitempty"`
	ValueJSON string `json:"value_json,omitempty"`
	// Advice says what to do about an open entry.
	Advice string `json:"advice,omitempty"`
}

func recordOf(w repair.Whole) Record {
	r := Record{Whole: w, Tenant: query.Text(w.Tenant), Order: query.Text(w.Order)}
	if w.DecodedKey != nil {
		r.KeyJSON = string(w.DecodedKey.JSON)
	}
	if w.DecodedValue != nil {
		r.ValueJSON = string(w.DecodedValue.JSON)
	}
	return r
}

func (q *quarantine) list(ctx context.Context, f entryFilter) (Quarantine, error) {
	q.mu.Lock()
	page, err := q.index.page(f)
	answer := Quarantine{
		Open: page.open, Total: page.total, Latest: []Entry{}, Next: page.next, Reasons: page.reasons, Stages: page.stages, Problem: q.problem,
	}
	describer, found := q.describer, map[formats.Kept]Entry{}
	var unread []indexed
	for _, e := range page.entries {
		answer.Latest = append(answer.Latest, q.index.outline(&e))
		if entry, ok := q.listed[e.kept]; ok {
			found[e.kept] = entry
		} else {
			unread = append(unread, e)
		}
	}
	q.mu.Unlock()
	if err != nil {
		return Quarantine{}, err
	}
	if err := q.read(ctx, unread, func(e *formats.Quarantined) { found[e.Kept] = summarize(describer, e) }); err != nil {
		answer.Problem = cmp.Or(answer.Problem, err.Error())
	}
	for i, e := range page.entries {
		if entry, ok := found[e.kept]; ok {
			entry.Status = answer.Latest[i].Status
			answer.Latest[i] = entry
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.listed == nil || len(q.listed) > maxListed {
		q.listed = map[formats.Kept]Entry{}
	}
	maps.Copy(q.listed, found)
	return answer, nil
}

func summarize(describer *repair.Describer, q *formats.Quarantined) Entry {
	e, _ := describer.Entry(q, catalog.Repaired{}) // the follower reports a registry that does not answer
	value := q.Record.Value
	if decoded := describer.Whole(e, &q.Record).DecodedValue; decoded != nil && decoded.Problem == "" {
		value = decoded.JSON
	}
	return Entry{
		ID: e.ID, At: e.At, Stage: e.Stage, Reason: e.Reason, Message: query.Text(e.Message), Tenant: query.Text(e.Tenant),
		Order: query.Text(e.Order), Version: query.Version(e.Version), Origin: e.Origin, Preview: preview(value), Bytes: len(value),
	}
}

// preview does not cut a character in two, which would turn text into bytes.
func preview(value []byte) query.Text {
	n := min(len(value), previewBytes)
	for n < len(value) && n > previewBytes-utf8.UTFMax && !utf8.RuneStart(value[n]) {
		n--
	}
	return query.Text(value[:n])
}

func (q *quarantine) record(ctx context.Context, id string) (record Record, err error) {
	q.mu.Lock()
	var wanted []indexed
	if e := q.index.find(id); e != nil {
		wanted = append(wanted, *e)
	}
	describer, problem := q.describer, q.problem
	q.mu.Unlock()
	if wanted == nil && problem != "" {
		return record, fmt.Errorf("%w: %s", query.ErrNotReady, problem)
	} else if wanted == nil {
		return record, fmt.Errorf("%w: the quarantine has no entry %q", errNotFound, id)
	}
	err = q.read(ctx, wanted, func(e *formats.Quarantined) {
		entry, _ := describer.Entry(e, catalog.Repaired{}) // the decoded value says so if the registry does not answer
		entry.Status = entryStatuses[wanted[0].status]
		record = recordOf(describer.Whole(entry, &e.Record))
		if entry.Status == "open" {
			record.Advice = repair.Advice(e.Reason)
		}
	})
	return record, err
}

// describe shows a record that is not in the quarantine as if it were.
func (q *quarantine) describe(r *codecs.Record) (Record, error) {
	q.mu.Lock()
	describer := q.describer
	q.mu.Unlock()
	if describer == nil {
		return Record{}, query.ErrNotReady
	}
	entry, err := describer.Entry(&formats.Quarantined{Record: *r}, catalog.Repaired{})
	return recordOf(describer.Whole(entry, r)), err
}

// read visits the entries at some places of the index.
func (q *quarantine) read(ctx context.Context, entries []indexed, visit func(*formats.Quarantined)) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	wanted := map[uint64]formats.Kept{}
	for _, e := range entries {
		wanted[e.id] = e.kept
	}
	for _, spans := range rounds(slices.Collect(maps.Values(wanted))) {
		var reader formats.QuarantineReader
		err := q.watch.Cluster.Read(ctx, catalog.QuarantineTopic(q.watch.Name), spans, func(r *codecs.Record) error {
			// A span can begin within another entry, which then cannot be read.
			if e, err := reader.Read(r); err == nil && e != nil {
				id := xxh3.HashString(e.ID)
				if kept, ok := wanted[id]; ok && kept == e.Kept {
					delete(wanted, id)
					visit(e)
				}
			}
			return nil
		})
		if errors.Is(err, kafka.ErrGone) {
			break
		} else if err != nil {
			return fmt.Errorf("read the quarantine: %w", err)
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.outdated = true
	return fmt.Errorf("%w: entries have left the quarantine, so it is being read again", query.ErrNotReady)
}

// rounds returns the reads that cover some entries. Each has at most one span of a partition.
func rounds(places []formats.Kept) (all []map[int32]kafka.Span) {
	slices.SortFunc(places, func(a, b formats.Kept) int { return cmp.Compare(a.First, b.First) })
	used := map[int32]int{}
	for _, at := range places {
		p := at.Partition
		if n := used[p]; n > 0 && at.First <= all[n-1][p].To+nearOffsets {
			all[n-1][p] = kafka.Span{From: all[n-1][p].From, To: max(all[n-1][p].To, at.Last+1)}
			continue
		}
		if used[p] == len(all) {
			all = append(all, map[int32]kafka.Span{})
		}
		all[used[p]][p] = kafka.Span{From: at.First, To: at.Last + 1}
		used[p]++
	}
	return all
}
