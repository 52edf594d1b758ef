package query_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func TestProcessorTableAndView(t *testing.T) {
	t.Parallel()
	for name, placement := range map[string]kafka.Placement{"murmur2": kafka.Murmur2, "fnv": kafka.FNV} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 3)
			p.Config.FNV = name == "fnv"
			group := p.Config.Name + ".count"
			send := func(key, value string) { p.ProduceTo(placement.Partition([]byte(key), 3), p.Raw(key, value)) }
			keys := []string{"__offset", "a0", "a1", "a2", "a3", "b0", "b1", "\xff"}
			for _, key := range keys {
				send(key, "")
			}
			send("a0", "fail") // leaves the runtime's rows in the table
			running := p.Start(stagetest.Graph{Config: p.Config, Graph: goka.DefineGroup(goka.Group(group),
				goka.Input(goka.Stream(p.Source), new(codec.String), func(c goka.Context, value any) {
					if value == "fail" {
						panic("asked to")
					}
					n, _ := c.Value().(int64)
					c.SetValue(n + 1)
				}), goka.Persist(new(codec.Int64)))}).Drain()
			db := follow(t, query.Config{Address: p.Config.Address, Tables: []string{group, "absent"}})
			table := db.Table(group)
			view := must(table.View(t.Context(), new(codec.Int64)))(t)

			var paged []string
			for f := (query.RowFilter{Limit: 3}); ; {
				page := must(table.Rows(t.Context(), f))(t)
				for _, row := range page.Rows {
					paged = append(paged, string(row.Key))
				}
				f.After = page.Next
				if f.After == "" {
					break
				}
			}
			list := func(i goka.Iterator, err error) (got []string) {
				defer must(i, err)(t).Release()
				for i.Next() {
					got = append(got, i.Key())
				}
				return got
			}
			if all := list(view.Iterator()); !slices.Equal(paged, keys) || !slices.Equal(all, keys) {
				t.Errorf("pages have %q, and the view %q", paged, all)
			}
			if got := fmt.Sprint(list(view.IteratorWithRange("b", "")), list(view.IteratorWithRange("a2", "b1"))); got != "[b0 b1] [a2 a3 b0]" {
				t.Errorf("ranges are %s", got)
			}
			for _, key := range keys {
				if n := must(view.Get(key))(t); n != int64(1) {
					t.Errorf("%q is %v", key, n)
				}
			}

			send("b1", "")
			running.Drain()
			testenv.Eventually(t, "the view follows", func() bool { return must(view.Get("b1"))(t) == int64(2) })
			if n, found, err := query.Value[int64](table, new(codec.Int64), "b1"); n != 2 || !found || err != nil {
				t.Errorf("Value gives %d, %v, %v", n, found, err)
			}
			_, _, err := query.Value[string](table, new(codec.Int64), "b1")
			stagetest.Refused(t, err, "int64", "string")
			_, err = db.Table("absent").Get("a0")
			stagetest.Refused(t, err, "absent", "has started")
			stagetest.Refused(t, view.Evict("a0"), "cannot be changed")
		})
	}
}
