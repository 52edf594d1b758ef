package query

import (
	"context"
	"maps"
	"slices"
)

// maxUnread is how many offsets of the source a query reads to learn which orders an in-place applier has not come to.
const maxUnread = 1_000_000

// unreadSource is what an in-place applier has left of the source. Its table shows only the events that it has read,
// so without this an order would look finished however long the applier had been stopped.
type unreadSource struct {
	applier *reader
	// ends are the source's. behind has those of the partitions whose unread events count, and readable those
	// of them that fit into [maxUnread].
	ends, behind, readable map[int32]int64
	// followed is true if refreshes index the events. Otherwise the first question that needs them does.
	followed bool
}

// newUnreadSource counts a partition as behind if the applier has not committed up to its due offset.
func newUnreadSource(applier *reader, ends, due map[int32]int64) *unreadSource {
	u := &unreadSource{applier: applier, ends: ends, behind: map[int32]int64{}, readable: map[int32]int64{}}
	left := int64(maxUnread)
	for _, p := range slices.Sorted(maps.Keys(applier.progress.Committed)) {
		committed := applier.progress.Committed[p]
		if committed >= due[p] {
			continue
		}
		u.behind[p] = ends[p]
		if backlog := ends[p] - committed; backlog <= left {
			u.readable[p], left = ends[p], left-backlog
		}
	}
	return u
}

// readUnread notes where an in-place applier is behind.
func (db *DB) readUnread(ctx context.Context, s *snapshot, follow bool) error {
	applier := s.reader(s.orders.stage.Group)
	if applier == nil {
		return nil
	}
	stable, err := db.cluster.StableEnds(ctx, applier.input)
	if err != nil {
		return err
	}
	ends := stable[applier.input]
	due := ends
	// A running applier always has some events in flight. Indexing them all would cost as much as applying them.
	if previous := db.current.Load(); follow && previous != nil && previous.unread != nil {
		due = previous.unread.ends
	}
	s.unread = newUnreadSource(applier, ends, due)
	s.unread.followed = follow
	if follow {
		_, err = db.backlogs.step(ctx, s.identify, applier, s.unread.readable)
	}
	return err
}

// hidesEvents reports whether a partition of the source has unread events whose orders are not known.
func (s *snapshot) hidesEvents(p int32) bool {
	return s.unread != nil && s.indexed[lane{s.unread.applier.group, p}].To < s.unread.behind[p]
}
