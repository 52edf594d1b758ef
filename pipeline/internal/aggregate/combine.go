package aggregate

import (
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// pane is what the shares of one partial sum have in common: a key, and the windows that they are in.
type pane struct {
	aggregate   int
	key, topic  string
	first, last int64
}

// Combine turns a lane's shares into records of the regroup topic. It cannot fail: shares that do not merge, or whose
// sum is too large, are sent one by one, and the failure then meets a task that can be quarantined.
func (s *Set) Combine(partition int32, shares []lane.Share, out *kafka.Packed) {
	var panes []pane // in the order of their first shares, so that a run can be repeated
	var members [][]*lane.Share
	places := map[pane]int{}
	for i := range shares {
		share := &shares[i]
		p := pane{aggregate: share.Aggregate, key: share.Key, topic: share.Topic}
		p.first, p.last = s.Specs[p.aggregate].starts(share.At)
		place, known := places[p]
		if !known {
			place, places[p] = len(panes), len(panes)
			panes, members = append(panes, p), append(members, nil)
		}
		members[place] = append(members[place], share)
	}
	for place, p := range panes {
		sent := s.send(partition, p, members[place], out)
		for i := 0; !sent && i < len(members[place]); i++ {
			s.send(partition, p, members[place][i:i+1], out)
		}
	}
}

// send adds a record for each of a pane's windows, and reports whether it could. For one share it always can.
func (s *Set) send(partition int32, p pane, shares []*lane.Share, out *kafka.Packed) bool {
	spec := &s.Specs[p.aggregate]
	partial := formats.Partial{Window: formats.Window{Aggregate: spec.Topic, Key: p.key}, Topic: p.topic, Partition: partition}
	values := make([][]byte, len(shares))
	partial.Offsets = make([]int64, len(shares))
	for i, share := range shares {
		values[i], partial.Offsets[i], partial.Newest = share.Value, share.Offset, max(partial.Newest, share.At)
	}
	partial.Value = values[0]
	if len(values) > 1 {
		partial.Value = tryMerge(spec, values)
	}
	key := append([]byte{}, p.key...) // an empty key is placed like any other, and a nil one is not
	var record []byte
	for start := p.first; start <= p.last; start += max(spec.step(), 1) {
		partial.Window.Start, partial.Window.End = start, start+spec.Size.Milliseconds()
		record = partial.Append(record[:0])
		// Each window's record has the same size, so this returns before the first or not at all.
		if len(values) > 1 && (partial.Value == nil || formats.Size(key, record, nil) > s.Limit) {
			return false
		}
		out.Add(s.Output, kafka.ByKey, key, record, nil)
	}
	return true
}

// tryMerge returns nil if the user's function panics, or its result cannot be encoded.
func tryMerge(spec *Spec, values [][]byte) []byte {
	defer func() { _ = recover() }()
	merged, err := spec.Merge(values...)
	if err != nil {
		return nil
	}
	return merged
}
