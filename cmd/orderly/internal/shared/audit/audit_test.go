package audit_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/cmd/orderly/load"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func run(t *testing.T, p *stagetest.Pipeline, to sink.Config) *audit.Report {
	t.Helper()
	report, err := audit.Run(t.Context(), audit.Config{Address: p.Config.Address, Source: p.Source, Sink: to, TempDir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func expect(t *testing.T, report *audit.Report, want audit.Counts) {
	t.Helper()
	open := want.Findings() + want.Acknowledged + want.Sequenced + want.InFlight + want.Deferred + want.Unchecked
	if report.Counts != want || report.Clean != (want.Violations()+open == 0) {
		t.Errorf("clean %v with\n%+v, want\n%+v\n%+v", report.Clean, report.Counts, want, report.Outputs)
	}
}

func expectNote(t *testing.T, report *audit.Report, phrase string) {
	t.Helper()
	if notes := strings.Join(report.Outputs[0].Notes, "\n"); !strings.Contains(notes, phrase) {
		t.Errorf("notes %q lack %q", notes, phrase)
	}
}

func event(p *stagetest.Pipeline, order, id string, version int) *kgo.Record {
	return p.Raw("a/b", fmt.Sprintf(`{"tenant_id":"a/b", "order_id":%q,"event_id":%q,"version":%d,"n":[1e2,-0.50,"\u00e9"]}`, order, id, version))
}

func sqlite(t *testing.T, mode sink.Mode) sink.Config {
	return sink.Config{URL: "sqlite:" + filepath.Join(t.TempDir(), "orders.db"), Mode: mode}
}

func start(p *stagetest.Pipeline, mode order.Mode, inPlace bool, to apply.Config) *stagetest.Running {
	rekey := p.Rekey()
	rekey.Events.Versions, rekey.Events.Tombstones = mode, "skip"
	if inPlace {
		to.InPlace.Config = rekey.Events
		return p.Start(to)
	}
	return p.Start(rekey, to)
}

func TestEveryRecordHasOneFate(t *testing.T) {
	t.Parallel()
	for mode, want := range map[order.Mode]audit.Counts{
		order.Dense:      {Records: 10, Delivered: 4, Duplicates: 2, Held: 1, Quarantined: 2, Tombstones: 1},
		order.Increasing: {Records: 10, Delivered: 5, Duplicates: 2, Quarantined: 2, Tombstones: 1},
		order.Arrival:    {Records: 10, Delivered: 6, Duplicates: 2, Quarantined: 1, Tombstones: 1},
	} {
		for _, output := range []string{"topic", "in place", "events", "latest", "statement"} {
			t.Run(string(mode)+"/"+output, func(t *testing.T) {
				t.Parallel()
				p := stagetest.New(t, 2)
				p.Produce(
					event(p, "x", "1", 1), event(p, "x", "3", 3), event(p, "x", "2", 2), event(p, "x", "1", 1), event(p, "x", "tie", 3),
					event(p, "y", "1", 1), event(p, "y", "5", 5), event(p, "y", "5", 5),
					p.Raw("a/b", "{"), &kgo.Record{Topic: p.Source, Key: []byte("a/b")},
				)
				to := p.Apply()
				switch output {
				case "in place":
					to.OutputKey = apply.KeyTenantOrder
				case "events", "latest":
					to.ToTopic, to.Sink = "", sqlite(t, sink.Mode(output))
				case "statement":
					to.ToTopic, to.Sink = "", sqlite(t, "")
					to.Sink.Statement = "SELECT @key"
				}
				start(p, mode, output == "in place", to).Drain()
				expect(t, run(t, p, to.Sink), want)
				if output == "events" {
					unread := run(t, p, sink.Config{})
					acknowledged := want
					acknowledged.Acknowledged, acknowledged.Delivered = want.Delivered, 0
					expect(t, unread, acknowledged)
					expectNote(t, unread, ".sequenced stands in")
				}
			})
		}
	}
}

func TestRecordsBeforeTheStartAndOnTheWay(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	p.Produce(event(p, "x", "1", 1), event(p, "x", "2", 2))
	rekey := p.Rekey()
	rekey.Events.Start = "newest"
	p.Start(rekey, p.Apply()).Drain().Stop()
	p.Produce(event(p, "x", "2", 2), event(p, "x", "3", 3))
	expect(t, run(t, p, sink.Config{}), audit.Counts{Records: 4, BeforeStart: 2, InFlight: 2})
	p.Start(rekey).Drain()
	expect(t, run(t, p, sink.Config{}), audit.Counts{Records: 4, BeforeStart: 2, Duplicates: 1, InFlight: 1})
	p.Start(p.Apply()).Drain()
	expect(t, run(t, p, sink.Config{}), audit.Counts{Records: 4, BeforeStart: 2, Duplicates: 1, Delivered: 1})
}

func TestLivePipelineRaisesNoAlarm(t *testing.T) {
	t.Parallel()
	for _, inPlace := range []bool{false, true} {
		t.Run(fmt.Sprint("in place ", inPlace), func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 3)
			stages := start(p, order.Dense, inPlace, p.Apply()).Drain()
			spec := load.Spec{Events: 9000, Rate: 3000, Live: 50, Disorder: 1, Duplicates: 0.1, Seed: 7}
			sent := make(chan int64, 1)
			go func() {
				n, err := spec.Produce(t.Context(), p.Client, p.Source)
				if err != nil {
					t.Error(err)
				}
				sent <- n
			}()
			for len(sent) == 0 {
				if report := run(t, p, sink.Config{}); report.Violations() > 0 {
					t.Errorf("false alarm: %+v", report)
				}
			}
			stages.Drain()
			n := <-sent
			expect(t, run(t, p, sink.Config{}), audit.Counts{Records: n, Delivered: spec.Events, Duplicates: n - spec.Events})
		})
	}
}

func deleteBefore(t *testing.T, p *stagetest.Pipeline, topic string, offset int64) {
	t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	if deleted, err := p.Admin.DeleteRecords(t.Context(), offsets); err != nil || deleted.Error() != nil {
		t.Fatal(err, deleted.Error())
	}
}

func TestRetentionIsNoLoss(t *testing.T) {
	t.Parallel()
	for _, cut := range []string{"source", "output"} {
		t.Run(cut, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 1)
			p.Produce(event(p, "x", "1", 1), event(p, "x", "2", 2), event(p, "x", "3", 3), event(p, "x", "1", 1))
			start(p, order.Dense, false, p.Apply()).Drain()
			want := audit.Counts{Records: 2, Delivered: 1, Duplicates: 1, SourceExpired: 2}
			if cut == "source" {
				deleteBefore(t, p, p.Source, 2)
			} else {
				deleteBefore(t, p, p.Output, p.Read(p.Output)[2].Offset)
				want = audit.Counts{Records: 4, Delivered: 1, Unchecked: 2, Duplicates: 1}
			}
			report := run(t, p, sink.Config{})
			expect(t, report, want)
			expectNote(t, report, "has lost")
		})
	}
}

func TestFaultsPlantedInATopic(t *testing.T) {
	t.Parallel()
	for _, mode := range []order.Mode{order.Dense, order.Increasing, order.Arrival} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 1)
			for _, order := range []string{"loss", "repeat", "swap", "alter", "twin"} {
				p.Produce(event(p, order, "1", 1), event(p, order, "2", 2), event(p, order, "3", 3))
			}
			p.Produce(event(p, "twin", "3", 3))
			start(p, mode, false, p.Apply()).Drain().Stop()

			var planted []*kgo.Record
			good := p.Read(p.Output)
			for _, i := range []int{0, 2, 3, 4, 4, 5, 6, 8, 7, 9, 10, 11, 12, 13, 14, 14} {
				planted = append(planted, &kgo.Record{Topic: p.Output, Key: good[i].Key, Value: good[i].Value, Headers: slices.Clone(good[i].Headers)})
			}
			planted[10].Value = []byte("other")
			for i, h := range planted[15].Headers {
				planted[15].Headers[i].Value = []byte(strings.Replace(string(h.Value), "/0/14@", "/0/15@", 1))
			}
			if _, err := p.Admin.DeleteTopic(t.Context(), p.Output); err != nil {
				t.Fatal(err)
			}
			recreate(t, p)
			p.ProduceTo(0, append(planted, &kgo.Record{Topic: p.Output, Key: []byte("stray")})...)

			report := run(t, p, sink.Config{})
			expect(t, report, audit.Counts{Records: 16, Delivered: 15, Lost: 1, Repeated: 2, Reordered: 1, Altered: 1, NoSource: 1})
			got := map[string]string{}
			for _, o := range report.Outputs[0].Orders {
				got[o.Order] = strings.ReplaceAll(strings.Join(o.Examples, ","), p.Source, "")
			}
			want := "map[alter:altered: /0/10 loss:lost: /0/1 repeat:repeated: /0/4 stray: swap:reordered: /0/7 twin:repeated: /0/15]"
			if fmt.Sprint(got) != want {
				t.Errorf("orders %v, want %s", got, want)
			}
		})
	}
}

func recreate(t *testing.T, p *stagetest.Pipeline) {
	testenv.Eventually(t, "the output is deleted", func() bool {
		topics, err := p.Admin.ListTopics(t.Context())
		return err == nil && !topics.Has(p.Output)
	})
	p.CreateTopic(p.Output, 1, nil)
}
