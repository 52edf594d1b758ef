package sink

import (
	"fmt"
	"testing"

	"github.com/orderly/orderly/pipeline/fault"
)

func TestWithNoSequencerNothingOlderOverwritesARow(t *testing.T) {
	eachSite(t, func(s site) {
		built, _ := New(Config{URL: s.url})
		defer built.Close()
		if _, err := built.Open(s.Context(), Stream{Pipeline: "p", IntegerVersions: true, JSON: true, OffsetTies: true, Owner: new(Owner)}); err != nil {
			s.Fatal(err)
		}
		event := func(order, key string, identified bool, partition int, offset int64) Event {
			return Event{
				Order: order, Version: "7", Rank: "7", Tie: offset + 1, Key: order + key, Identified: identified,
				Origin: fmt.Sprintf("t/%d/%d", partition, offset), Payload: []byte(`{}`),
			}
		}
		write := func(wantOffset int, batch ...Event) error {
			s.Helper()
			err := built.Write(s.Context(), batch)
			if got := s.run("SELECT version_tie - 1 FROM orderly_p WHERE order_id = '" + batch[0].Order + "'"); got != wantOffset {
				s.Errorf("order %s has the event at offset %d, want %d", batch[0].Order, got, wantOffset)
			}
			return err
		}
		for i, err := range []error{
			write(1, event("id", "a", true, 0, 0), event("id", "b", true, 0, 1), event("id", "a", true, 0, 2)),
			write(1, event("id", "a", true, 1, 99)),
			write(4, event("none", "a", false, 0, 3), event("none", "b", false, 0, 4)),
			write(4, event("none", "a", false, 0, 3), event("none", "b", false, 0, 5)),
		} {
			if err != nil {
				s.Errorf("write %d: %v", i, err)
			}
		}
		if reason, _ := fault.Reason(write(4, event("none", "a", false, 0, 6))); reason != "duplicate_unproven" {
			s.Errorf("A, B, A with no ids gave the reason %q", reason)
		}
		for _, offset := range []int64{0, 99} {
			if err := write(1, event("id", "c", true, 1, offset)); !fault.IsFatal(err) {
				s.Errorf("offset %d of another partition: %v", offset, err)
			}
		}
	})
}
