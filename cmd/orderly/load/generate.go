package load

import (
	"iter"
	"time"
)

// Event is one record of a workload. The caller may keep Value.
type Event struct {
	Tenant    string
	Order     string
	Version   int64
	Duplicate bool // an earlier Event had the same Value
	Value     []byte
}

// ref is all that an event's bytes depend on.
type ref struct {
	order, version int64
	sent           int64 // Unix microseconds
}

// slot is one of the orders in progress.
type slot struct {
	order     int64
	taken     int64 // how many of its versions are sent or overtaken
	overtaken int64 // the version to send next, if not 0
	repeat    ref   // the duplicate to send next, if its version is not 0
}

// All yields the workload's records in the order they are sent, in memory that
// depends only on Live. The spec must be valid.
func (s Spec) All() iter.Seq[Event] {
	// A made-up clock keeps the bytes repeatable.
	return s.events(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), 120_000)
}

// events stamps the records as if sent from start at rate per second.
func (s Spec) events(start time.Time, rate int) iter.Seq[Event] {
	s = s.filled()
	return func(yield func(Event) bool) {
		var slab, tenant []byte // values are cut from slabs to spare the allocator
		for e, duplicate := range s.schedule(start.UnixMicro(), int64(rate)) {
			if room := s.Size + minSize; cap(slab) < room {
				slab = make([]byte, 0, max(room, 32<<10))
			}
			value := s.appendPayload(slab, e)
			slab = value[len(value):]
			tenant = s.appendTenant(tenant[:0], e.order)
			if !yield(Event{string(tenant), s.OrderID(e.order), e.version, duplicate, value[:len(value):len(value)]}) {
				return
			}
		}
	}
}

// schedule yields each record and whether it is a duplicate. Every step
// advances one live order, picked at random.
func (s *Spec) schedule(start, rate int64) iter.Seq2[ref, bool] {
	return func(yield func(ref, bool) bool) {
		r := random(s.Seed)
		orders := s.Orders()
		opened := min(orders, int64(s.Live))
		live := make([]slot, opened)
		for i := range live {
			live[i].order = int64(i)
		}
		for n := int64(0); len(live) > 0; n++ {
			o := &live[r.below(int64(len(live)))]
			e, duplicate := o.repeat, o.repeat.version != 0
			o.repeat = ref{}
			if !duplicate {
				e = ref{o.order, s.nextVersion(o, &r), start + n*1e6/rate}
				if r.chance(s.Duplicates) {
					o.repeat = e
				}
			}
			if !yield(e, duplicate) {
				return
			}
			switch {
			case o.taken < s.length(o.order) || o.overtaken != 0 || o.repeat.version != 0:
			case opened < orders:
				*o = slot{order: opened}
				opened++
			default:
				*o = live[len(live)-1]
				live = live[:len(live)-1]
			}
		}
	}
}

func (s *Spec) nextVersion(o *slot, r *random) int64 {
	if version := o.overtaken; version != 0 {
		o.overtaken = 0
		return version
	}
	length := s.length(o.order)
	o.taken++
	if s.Disorder == 1 {
		return 1 + shuffled(o.taken-1, length, uint64(newRandom(s.Seed, o.order)))
	}
	if o.taken < length && r.chance(s.Disorder) {
		o.overtaken = o.taken
		o.taken++
	}
	return o.taken
}
