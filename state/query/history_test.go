package query_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
)

func openCopy(p *stagetest.Pipeline) *query.DB {
	db, err := query.Open(p.T.Context(), query.Config{Address: p.Config.Address})
	if err != nil {
		p.T.Fatal(err)
	}
	p.T.Cleanup(func() { _ = db.Close() })
	return db
}

// story returns the history of t/o, an event to a line.
func story(p *stagetest.Pipeline, depth int64) (string, query.History) {
	p.T.Helper()
	db := openCopy(p)
	answer, err := db.Get(p.T.Context(), query.Lookup{Order: "o", Tenant: "t"})
	if err != nil || len(answer.Orders) != 1 {
		p.T.Fatalf("%+v, %v", answer, err)
	}
	history, err := db.History(p.T.Context(), answer.Orders[0], depth)
	if err != nil {
		p.T.Fatal(err)
	}
	var lines []string
	for _, e := range history.Events {
		line := string(e.Version)
		for _, step := range e.Steps {
			line += " " + string(step.State)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n"), history
}

func TestAHistoryFollowsEachEventThroughTheStages(t *testing.T) {
	t.Parallel()
	for inPlace, want := range map[bool]string{
		false: "1 rekeyed released read\n1 rekeyed read\n2 rekeyed released read\n5 rekeyed held\n3 rekeyed released pending",
		true:  "1 read\n1 read\n2 applied\n5 held\n3 pending",
	} {
		p := stagetest.New(t, 1)
		p.Produce(p.Event("t", "o", 1), p.Event("other", "o", 1), p.Event("t", "o", 1), p.Event("t", "o", 2), p.Event("t", "o", 5))
		if applier := p.Apply(); inPlace {
			applier.InPlace.Config = p.Rekey().Events
			p.Start(applier).Drain().Stop()
			p.Produce(p.Event("t", "o", 3))
		} else {
			p.Start(p.Rekey(), applier).Drain().Stop()
			p.Produce(p.Event("t", "o", 3))
			p.Start(p.Rekey()).Drain().Stop()
		}
		if got, history := story(p, 0); got != want || history.Deeper {
			t.Errorf("in place %v, the history is\n%s\nwant\n%s", inPlace, got, want)
		}
	}
}

func TestAHistorySaysWhenItHasNotReadEverything(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(p.Event("t", "o", 1))
	for n := range 50 {
		p.Produce(p.Event("t", fmt.Sprint(n), 1))
	}
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	p.Produce(p.Event("t", "o", 2))
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	if got, history := story(p, 20); got != "2 rekeyed released applied" || !history.Deeper {
		t.Errorf("a shallow history is %q, %+v", got, history)
	}
	if got, history := story(p, 1000); !strings.HasPrefix(got, "1 rekeyed released read\n") || history.Deeper {
		t.Errorf("a deep history is %q, %+v", got, history)
	}
}

func TestCountsLeaveOutOrdinaryReordering(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	p.Produce(p.Event("t", "fine", 1), p.Event("t", "held", 2), p.Event("u", "held", 2))
	p.Start(p.Rekey()).Drain().Stop()
	p.FillQuarantine(2, func(n int) (tenant, order string) { return "t", fmt.Sprint("young", n) })
	old := p.Quarantine()[0]
	old.ID, old.At, old.Record.Value = "old", time.Now().Add(-2*time.Hour), p.Event("t", "old", 1).Value
	p.WriteQuarantine(old)
	db := openCopy(p)
	for filter, want := range map[query.Filter]int{
		{}: 6, {Stuck: true}: 5, {Stuck: true, Tenant: "u"}: 1, {Status: query.Held}: 2,
		{Stuck: true, Waited: time.Hour}: 1, {Stuck: true, Waited: time.Hour, Prefix: "young"}: 0,
	} {
		listed, errList := db.Orders(t.Context(), filter)
		filter.Limit = 1
		count, more, err := db.Count(t.Context(), filter)
		if count != want || len(listed.Orders) != want || more || err != nil || errList != nil {
			t.Errorf("%+v counts %d and lists %d, want %d: %v, %v", filter, count, len(listed.Orders), want, err, errList)
		}
	}
}
