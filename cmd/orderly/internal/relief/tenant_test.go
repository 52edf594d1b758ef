package relief_test

import (
	"fmt"
	"slices"
	"testing"

	engine "github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/test/testenv"
)

func TestATenantWaitsAsOneAndIsRepairedAsOne(t *testing.T) {
	r := newRig(t, inPlace, 1)
	books := &ledger{refused: "bad"}
	to := r.into(books)
	to.InPlace.Ordering = "tenant"
	r.Produce(r.Event("t", "gap", 2), r.Event("t", "a", 1), r.typed("b", 1, "bad"), r.Event("t", "c", 1), r.Event("t", "a", 2))
	stages := r.start(to).Drain()
	r.Produce(r.Event("u", "other", 1))
	books.await(t, "[{a 1} {other 1}]")
	stages.Drain()
	r.audit(engine.Counts{Records: 6, Held: 1, Quarantined: 1, Parked: 2, Acknowledged: 2})
	r.run(cli.Failed, "skip gap", "parked by entry")
	r.run(cli.Done, "resume c", "give --tenant")
	r.run(cli.Findings, "resume b", "quarantined_again")
	books.change(func() { books.refused = "" })
	r.run(cli.Done, "resume c --tenant t", "done")
	r.run(cli.Done, "skip gap", "done")
	books.await(t, "[{a 1} {other 1} {b 1} {c 1} {a 2} {gap 2}]")
	r.run(cli.Done, "quarantine list")
}

func TestATenantKeepsItsSequenceInATopic(t *testing.T) {
	r := newRig(t, inPlace, 3)
	to := r.Apply()
	to.InPlace.Ordering, to.Stage.Workers = "tenant", 8
	var want, got []string
	for i := range 30 {
		want = append(want, fmt.Sprint("o", i))
		r.Produce(r.Event("t", want[i], 1))
	}
	r.start(to).Drain()
	testenv.Eventually(t, "the output", func() bool { return len(r.Read(r.Output)) == len(want) })
	for _, record := range r.Read(r.Output) {
		got = append(got, string(record.Key))
	}
	if !slices.Equal(got, want) {
		t.Errorf("orders came as %v", got)
	}
	r.audit(engine.Counts{Records: 30, Delivered: 30})
}
