package query

import "testing"

func TestABacklogThatIsNotReadProvesNothing(t *testing.T) {
	applier := &reader{id: "main", group: "g"}
	applier.progress.Committed = map[int32]int64{0: 5, 1: 5, 2: 5}
	ends := map[int32]int64{0: 5, 1: 6 + maxUnread, 2: 9}
	s := &snapshot{unread: newUnreadSource(applier, ends, ends)}
	if readable := s.unread.readable; len(readable) != 1 || readable[2] != 9 {
		t.Errorf("a query would read up to %v", readable)
	}
	for p, want := range []Status{OK, Unproven, Unproven} {
		if got := s.status(&stored{partition: int32(p)}, map[string]Delivery{"main": Applied}); got != want {
			t.Errorf("an order of partition %d is %s; want %s", p, got, want)
		}
	}
}
