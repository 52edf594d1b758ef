package query_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/lovoo/goka"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// eventCounter is a processor in group NAME.count that counts each order's events.
func eventCounter(p *stagetest.Pipeline) stagetest.Graph {
	return stagetest.Graph{Config: p.Config, Graph: sequence.After(p.Config.Name, "count", pipeline.Typed(func(_ *pipeline.Context, _ struct{}, n *int) error {
		*n++
		return nil
	}), p.Output)}
}

func TestALookupSaysHowFarEachProcessorIs(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	group := p.Config.Name + ".count"
	p.Produce(p.Event("acme", "done", 1), p.Event("acme", "done", 2), p.Event("acme", "behind", 1))
	rekey := p.Start(p.Rekey()).Drain()
	p.Start(eventCounter(p)).Drain().Stop()
	p.Produce(p.Event("acme", "behind", 2), p.Event("acme", "unseen", 1))
	rekey.Drain()
	due := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	p.ProduceTo(kafka.Murmur2.Partition([]byte("done"), 2), &kgo.Record{
		Topic: catalog.TableTopic(group), Key: formats.AppendTimersKey(nil, []byte(sequence.Key("acme", "done"))),
		Value: formats.EncodeSettings([]formats.Setting{{Timer: formats.Timer{Name: "unpaid", At: due.UnixMilli()}}}),
	})
	for order, want := range map[string]string{
		"done":   `{"state":"processed","row":"2","timers":[{"name":"unpaid","at":"2030-01-02T03:04:05Z"}]}`,
		"behind": `{"state":"pending","row":"1"}`,
		"unseen": `{"state":"pending"}`,
	} {
		answer, err := query.Get(t.Context(), p.Config.Address, query.Lookup{Order: order})
		if err != nil || len(answer.Orders) != 1 {
			t.Fatalf("%s: %+v, %v", order, answer, err)
		}
		got, _ := json.Marshal(answer.Orders[0].Processors[group])
		if string(got) != want || answer.Orders[0].Status != query.OK {
			t.Errorf("order %s is %s, and the processor has %s", order, answer.Orders[0].Status, got)
		}
	}
}

func TestRowsAndWindowsAreFoundByKeyAndRange(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 3)
	group := p.Config.Name + ".count"
	for _, id := range []string{"a", "b", "b2", "c"} {
		p.Produce(p.Event("acme", id, 1), p.Event("globex", id, 1))
	}
	p.Start(p.Rekey(), eventCounter(p)).Drain().Stop()
	minute := func(n int64) time.Time { return time.Unix(60*n, 0) }
	for _, key := range []string{"acme", "globex", "initech"} {
		for n := range int64(3) {
			w := formats.Window{Aggregate: p.Output, Key: key, Start: minute(n + 1).UnixMilli(), End: minute(n + 2).UnixMilli()}
			p.ProduceTo(kafka.Murmur2.Partition([]byte(key), 3),
				&kgo.Record{Topic: catalog.TableTopic(group), Key: w.AppendRowKey(nil), Value: fmt.Appendf(nil, `{"events":2,"value":%d}`, n+1)})
		}
	}
	db, err := query.Open(t.Context(), query.Config{Address: p.Config.Address, AllTables: true})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	table := db.Table(group)

	for want, filter := range map[string]query.RowFilter{
		"[acme/b globex/b acme/b2 globex/b2]": {From: "b", To: "c"},
		"[globex/b2 globex/c]":                {From: "b1", Tenant: "globex"},
		"[acme/a globex/a]":                   {To: "b"},
	} {
		var got []string
		for filter.Limit = 1; len(got) == 0 || filter.After != ""; {
			page, err := table.Rows(t.Context(), filter)
			if err != nil || len(page.Rows) != 1 {
				t.Fatalf("%+v: %+v, %v", filter, page, err)
			}
			got, filter.After = append(got, fmt.Sprint(page.Rows[0].Tenant, "/", page.Rows[0].Order)), page.Next
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%+v gives %v", filter, got)
		}
	}
	for want, filter := range map[string]query.WindowFilter{
		"[globex1 globex2 globex3]":    {Key: "globex"},
		"[acme2 globex2 initech2]":     {Since: minute(2), Until: minute(3)},
		"[globex2 globex3]":            {From: "b", To: "initech", Since: minute(3).Add(-time.Second), Topic: p.Output},
		"[initech1 initech2 initech3]": {From: "initech"},
		"[]":                           {Key: "glob"},
	} {
		var got []string
		filter.Limit = 2
		for more := true; more; more = filter.After != "" {
			page, err := table.Windows(t.Context(), filter)
			if err != nil {
				t.Fatal(err)
			}
			for _, w := range page.Windows {
				got = append(got, fmt.Sprintf("%s%s", w.Key, w.Value))
			}
			filter.After = page.Next
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%+v gives %v", filter, got)
		}
	}
	_, err = table.Windows(t.Context(), query.WindowFilter{Topic: "typo"})
	stagetest.Refused(t, err, "writes no topic")
	_, err = table.Rows(t.Context(), query.RowFilter{From: "b", To: "a"})
	stagetest.Refused(t, err, "from must sort before to")
	_, err = db.Table("typo").Rows(t.Context(), query.RowFilter{})
	stagetest.Refused(t, err, "not among the pipeline's processors", group)
}

func TestTheOpenWindowsOfARunningProcessorAreListed(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 3)
	events := pipeline.Aggregate[int64]{Topic: p.Output, Size: time.Hour, Grace: 24 * time.Hour, Merge: func(sum *int64, more int64) { *sum += more }}
	hour := time.Now().Truncate(time.Hour)
	for i, at := range []time.Time{hour.Add(-time.Minute), hour, hour} {
		event := p.Event("acme", fmt.Sprint(i), 1)
		event.Timestamp = at
		p.Produce(event)
	}
	p.Start(p.Rekey(), stagetest.Graph{Config: p.Config, Graph: sequence.Processor{ID: "sum", Edges: []goka.Edge{events.Edge()}, Handle: func(c *pipeline.Context) error {
		tenant, _ := sequence.OrderOf(c)
		events.Add(c, tenant, 5)
		return nil
	}}.Graph(p.Config.Name)})
	db, err := query.Connect(t.Context(), query.Config{Address: p.Config.Address, AllTables: true, NoOrders: true})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	testenv.Eventually(t, "this hour's window has its two events", func() bool {
		_ = db.Refresh(t.Context()) // the stages may not have started
		page, _ := db.Table(p.Config.Name+".sum").Windows(t.Context(), query.WindowFilter{Key: "acme", Since: hour})
		w := page.Windows
		return len(w) == 1 && w[0].Start.Equal(hour) && w[0].End.Equal(hour.Add(time.Hour)) && w[0].Events == 2 && string(w[0].Value) == "10"
	})
}
