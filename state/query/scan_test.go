package query_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func TestScansPageThroughEveryMatchOnce(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 3)
	running := p.Start(p.Rekey(), pickyApplier(p))
	for _, wait := range []struct {
		tenant, id string
		version    int
	}{{"y", "z", 2}, {"x", "bad", 1}, {"x", "a2", 3}, {"x", "bad", 4}} {
		produce(p, wait.tenant, wait.id, wait.version)
		running.Drain()
		drained := time.Now().UnixMilli()
		testenv.Eventually(t, "the clock moves", func() bool { return time.Now().UnixMilli() > drained })
	}
	p.Produce(p.Event("x", "a1", 1), p.Event("y", "a1", 1), p.Event("y", "__offset", 1),
		p.Raw("x", `{"tenant_id":"x","order_id":"\u0000orderly/q","version":1}`))
	running.Drain().Stop()
	db := open(t, query.Config{Address: p.Config.Address})

	for _, c := range []struct {
		filter query.Filter
		want   string
	}{
		{query.Filter{}, "x/\x00orderly/q y/__offset x/a1 y/a1 x/a2 x/bad y/z"},
		{query.Filter{Tenant: "y"}, "y/__offset y/a1 y/z"},
		{query.Filter{Prefix: "a"}, "x/a1 y/a1 x/a2"},
		{query.Filter{Prefix: "\x00"}, "x/\x00orderly/q"},
		{query.Filter{Status: query.OK, Tenant: "y"}, "y/__offset y/a1"},
		{query.Filter{Status: query.Held}, "x/a2 y/z"},
		{query.Filter{Status: query.Parked}, "x/bad"},
		{query.Filter{Stuck: true}, "y/z x/bad x/a2"},
		{query.Filter{Stuck: true, Status: query.Held, Tenant: "x"}, "x/a2"},
		{query.Filter{Tenant: "nobody"}, ""},
	} {
		for _, limit := range []int{0, 1, 2} {
			var got []string
			for f := c.filter; ; {
				f.Limit = limit
				page := must(db.Orders(t.Context(), f))(t)
				for _, o := range page.Orders {
					got = append(got, fmt.Sprintf("%s/%s", o.Tenant, o.ID))
				}
				f.After = page.Next
				if f.After == "" {
					break
				}
			}
			if strings.Join(got, " ") != c.want {
				t.Errorf("%+v in pages of %d gives %q; want %q", c.filter, limit, got, c.want)
			}
		}
	}
	byKey := must(db.Orders(t.Context(), query.Filter{Limit: 1}))(t).Next
	for _, f := range []query.Filter{{Status: "lost"}, {Limit: -1}, {Limit: query.MaxLimit + 1}, {After: "?"}, {Stuck: true, After: byKey}} {
		if _, err := db.Orders(t.Context(), f); !errors.Is(err, query.ErrInvalid) {
			t.Errorf("%+v gives %v", f, err)
		}
	}
}
