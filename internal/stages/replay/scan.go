package replay

import (
	"context"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/stages/journal"
	"github.com/orderly/orderly/internal/topology"
)

// Place is where an event stands in a history. Places rise through each partition, and from one to the next.
type Place int64

func placeOf(partition int32, next int64) Place { return Place(partition)<<46 | Place(next) }

// Selected is one event of a replay.
type Selected struct {
	// Record is the event as it was delivered. Its bytes may be kept.
	Record codecs.Record
	// Place is the event's, and First that of its order's first event in the replay. Neither is zero.
	Place, First Place
	// Partition is the applier's that has the order.
	Partition int32
}

// Counts is what a scan has found.
type Counts struct {
	// Events are selected, and are of Orders orders.
	Events int64 `json:"events"`
	Orders int64 `json:"orders"`
	// Later follow a selected event of their order, and are not before Until. Events has them, unless they are omitted.
	Later int64 `json:"later"`
	// Erased would have been selected.
	Erased int64 `json:"erased"`
	// Gone were delivered in or after the range, and Kafka no longer has them. They may be of any order.
	Gone int64 `json:"gone"`
}

// Scan selects a replay's events.
//
// An event in the range selects its order from there on. The order's later events follow whatever their timestamps,
// since the destination would otherwise end at an older state.
type Scan struct {
	Counts
	// Read, if set, hears how many offsets each step has read.
	Read func(offsets int64)

	history *History
	request *topology.Replay
	erased  *erasure.Set
	// types are the applier's, which parser reads.
	parser *codecs.Parser
	types  []string
	placer kafka.Placer
	// tenant and order are the ids that the request has hashes of, once they have been seen.
	tenant, order []byte
	key           []byte
}

// Scan prepares to read the history for a replay.
func (h *History) Scan(request *topology.Replay, parser *codecs.Parser) (*Scan, error) {
	erased, err := erasure.Load(h.records.Settings)
	s := &Scan{history: h, request: request, erased: erased, parser: parser, placer: kafka.Placer{Placement: kafka.Murmur2}}
	if filters := h.applier.Filters; len(filters) > 1 {
		s.types = filters[len(filters)-1].Types // it may have delivered others before
	}
	return s, err
}

// Partition visits the selected events of one partition of the history, in sequence. It keeps about 40 bytes for each
// selected order.
func (s *Scan) Partition(ctx context.Context, partition int32, span kafka.Span, visit func(*Selected) error) error {
	firsts := map[xxh3.Uint128]Place{}
	reached := span.From
	return s.history.read(ctx, partition, span, func(entry *journal.Entry) error {
		if s.Read != nil {
			s.Read(entry.Next - reached)
			reached = entry.Next
		}
		if entry.Gone {
			if !entry.At.Before(s.request.Since) {
				s.Gone++
			}
			return nil
		}
		var e codecs.Event
		origin, ok := s.describe(&entry.Record, &e)
		if !ok {
			return nil
		}
		s.key = orderkey.Append(s.key[:0], e.Order, e.Tenant)
		order := xxh3.Hash128(s.key)
		first, later := firsts[order], s.isLater(origin.Timestamp)
		if first == 0 && (later || origin.Timestamp.Before(s.request.Since) || entry.Next > s.request.Ends[partition]) {
			return nil
		}
		if s.erased.Has(e.Tenant, e.Order) {
			s.Erased++
			return nil
		}
		if wanted, err := s.wantsType(&e); !wanted {
			return err
		}
		place := placeOf(partition, entry.Next)
		if first == 0 {
			first, firsts[order] = place, place
			s.Orders++
		}
		if later {
			s.Later++
		}
		if later && s.request.OmitLater {
			return nil
		}
		s.Events++
		return visit(&Selected{Record: entry.Record, Place: place, First: first, Partition: s.laneOf(partition, &e, origin)})
	})
}

func (s *Scan) isLater(at time.Time) bool {
	return !s.request.Until.IsZero() && !at.Before(s.request.Until)
}

// describe reads a delivery, and reports whether it is a first one, of this pipeline and of the wanted tenant and order.
func (s *Scan) describe(r *codecs.Record, e *codecs.Event) (origin codecs.Position, ok bool) {
	if codecs.Redelivery(r) != nil {
		if s.history.Kind != Compacted {
			return origin, false
		}
		r.Headers = r.Headers[:len(r.Headers)-1] // compaction may have left only this copy
	}
	if !e.Read(r) || !s.is(s.request.Tenant, &s.tenant, e.Tenant) || !s.is(s.request.Order, &s.order, e.Order) {
		return origin, false
	}
	topic, origin, err := formats.SplitOrigin(e.Origin)
	return origin, err == nil && (s.history.journal != nil || slices.Contains(s.history.source.Routes(), string(topic)))
}

// is reports whether an id has the wanted hash. It stops hashing once it knows the id.
func (s *Scan) is(wanted string, known *[]byte, id []byte) bool {
	if wanted == "" {
		return true
	}
	if *known == nil && s.request.Hash(id) == wanted {
		*known = append([]byte{}, id...)
	}
	return *known != nil && string(*known) == string(id)
}

func (s *Scan) wantsType(e *codecs.Event) (bool, error) {
	if len(s.types) == 0 {
		return true, nil
	}
	kind, err := s.parser.ReadType(&codecs.Record{Value: e.Payload, Headers: e.Headers})
	return err == nil && slices.Contains(s.types, string(kind)), err
}

func (s *Scan) laneOf(partition int32, e *codecs.Event, origin codecs.Position) int32 {
	switch {
	case s.history.journal != nil:
		return partition
	case s.history.source.InPlace != "":
		return origin.Partition % s.request.Partitions
	default:
		return s.placer.Partition(e.Order, s.request.Partitions)
	}
}
