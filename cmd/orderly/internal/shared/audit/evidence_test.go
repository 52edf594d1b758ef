package audit_test

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lovoo/goka"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func execute(t *testing.T, to sink.Config, statement string) {
	t.Helper()
	driver, address := "pgx", to.URL
	if path, ok := strings.CutPrefix(to.URL, "sqlite:"); ok {
		driver, address = "sqlite", path
	}
	db, err := sql.Open(driver, address)
	check(t, err)
	defer db.Close()
	_, err = db.Exec(statement)
	check(t, err)
}

// table returns a SQL sink whose own table is t.
func table(t *testing.T, mode sink.Mode) sink.Config {
	to := sqlite(t, mode)
	to.Table = "t"
	if mode == sink.Statement {
		to.Statement = "SELECT CAST(@key AS text)"
	}
	return to
}

func expectNeed(t *testing.T, report *audit.Report, phrase string) {
	t.Helper()
	if needs := strings.Join(report.Needs, "\n"); report.Clean || !strings.Contains(needs, phrase) {
		t.Errorf("clean %v with needs %q; want %q", report.Clean, needs, phrase)
	}
}

func TestMissingOrdersShowAfterATakeOverOnASourceWithRetention(t *testing.T) {
	t.Parallel()
	for _, mode := range []sink.Mode{sink.Events, sink.Latest, sink.Statement} {
		for _, inPlace := range []bool{false, true} {
			t.Run(fmt.Sprint(mode, " in place ", inPlace), func(t *testing.T) {
				t.Parallel()
				p := stagetest.New(t, 1)
				p.Produce(event(p, "old", "1", 1), event(p, "seed", "1", 1), event(p, "x", "1", 1), event(p, "x", "2", 2), event(p, "y", "1", 1))
				deleteBefore(t, p, p.Source, 1)
				var offsets kadm.Offsets
				offsets.AddOffset(p.Source, 0, 2, -1)
				check(t, p.Admin.CommitAllOffsets(t.Context(), p.Config.Name+"-old", offsets))
				first, to := p.Rekey(), apply.Config{Stage: p.Config, Sink: table(t, mode)}
				first.Events.Start = "group:" + p.Config.Name + "-old"
				// In place, nothing tells a lost record from the duplicate of a seed that has expired.
				emptied := audit.Counts{Records: 4, BeforeStart: 1, Lost: 3}
				if inPlace {
					to.InPlace.Config = first.Events
					p.Start(to).Drain().Stop()
					emptied.Lost, emptied.Unchecked = 0, 3
				} else {
					p.Start(first, to).Drain().Stop()
				}
				expect(t, run(t, p, to.Sink), audit.Counts{Records: 4, BeforeStart: 1, Delivered: 3})
				expectNeed(t, run(t, p, sink.Config{}), "with --sink")
				execute(t, to.Sink, "DELETE FROM t")
				expect(t, run(t, p, to.Sink), emptied)
				execute(t, to.Sink, "DROP TABLE t")
				expect(t, run(t, p, to.Sink), emptied)
			})
		}
	}
}

func TestAStatementIsCheckedAgainstItsDeduplicationRows(t *testing.T) {
	t.Parallel()
	for _, mode := range []order.Mode{order.Dense, order.Increasing, order.Arrival} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			to := table(t, sink.Statement)
			to.URL = testenv.Postgres(t)
			p := stagetest.New(t, 2)
			p.Produce(event(p, "x", "1", 1), event(p, "x", "2", 2), event(p, "x", "1", 1), p.Event("a/b", "y", 1))
			start(p, mode, mode == order.Arrival, apply.Config{Stage: p.Config, Sink: to}).Drain().Stop()
			urlOnly := sink.Config{URL: to.URL}
			expect(t, run(t, p, urlOnly), audit.Counts{Records: 4, Delivered: 3, Duplicates: 1})
			execute(t, to, "UPDATE t SET idempotency_key = 'x' || idempotency_key")
			expect(t, run(t, p, urlOnly), audit.Counts{Records: 4, Lost: 4, NoSource: 3})
		})
	}
}

func TestARestoredDatabaseIsNeverClean(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	to := apply.Config{Stage: p.Config, Sink: table(t, sink.Statement)}
	path := strings.TrimPrefix(to.Sink.URL, "sqlite:")
	p.Produce(event(p, "x", "1", 1))
	p.Start(p.Rekey(), to).Drain().Stop()
	execute(t, to.Sink, "VACUUM INTO '"+path+".backup'")
	p.Produce(event(p, "x", "2", 2), event(p, "y", "1", 1))
	p.Start(p.Rekey(), to).Drain().Stop()
	check(t, os.Rename(path+".backup", path))
	expect(t, run(t, p, to.Sink), audit.Counts{Records: 3, Delivered: 1, Lost: 2})

	deleteBefore(t, p, p.Source, 3)
	expect(t, run(t, p, to.Sink), audit.Counts{Records: 2, Lost: 2})
	deleteBefore(t, p, topology.SequencedTopic(p.Config.Name), -1)
	expectNeed(t, run(t, p, to.Sink), "as after a restore")
	check(t, os.Remove(path))
	expectNeed(t, run(t, p, to.Sink), "vanished")
}

func TestAWaitingRecordCountsAfterTheSourceHasLostIt(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(event(p, "x", "2", 2), p.Raw("t", "{"))
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	deleteBefore(t, p, p.Source, 2)
	expect(t, run(t, p, sink.Config{}), audit.Counts{Records: 2, Held: 1, Quarantined: 1})
}

func TestRecordsThatThePipelineNeverSaw(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(event(p, "x", "1", 1))
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	p.Produce(event(p, "y", "1", 1))
	deleteBefore(t, p, p.Source, 2)
	expectNeed(t, run(t, p, sink.Config{}), "before the pipeline read them")

	compact := "compact"
	_, err := p.Admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "cleanup.policy", Value: &compact}}, p.Source)
	check(t, err)
	testenv.Eventually(t, "the audit refuses a compacted source", func() bool {
		return strings.Contains(strings.Join(run(t, p, sink.Config{}).Needs, " "), "is compacted")
	})
}

func TestALateApplierAnswersForWhatCameAfterItsStart(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	sequenced := topology.SequencedTopic(p.Config.Name)
	p.Produce(event(p, "trimmed", "1", 1), event(p, "x", "1", 1))
	first := p.Start(p.Rekey()).Drain()
	expect(t, run(t, p, sink.Config{}), audit.Counts{Records: 2, Sequenced: 2})
	deleteBefore(t, p, sequenced, p.Read(sequenced)[1].Offset)
	to := apply.Config{Stage: p.Config, Sink: table(t, sink.Statement)}
	to.InPlace.Start = "newest"
	last := p.Start(to).Drain()
	p.Produce(event(p, "x", "2", 2), event(p, "y", "1", 1))
	first.Drain()
	last.Drain().Stop()
	expect(t, run(t, p, to.Sink), audit.Counts{Records: 4, BeforeStart: 2, Delivered: 2})
	expect(t, run(t, p, sink.Config{}), audit.Counts{Records: 4, BeforeStart: 2, Acknowledged: 2})
	execute(t, to.Sink, "DELETE FROM t")
	expect(t, run(t, p, to.Sink), audit.Counts{Records: 4, BeforeStart: 2, Lost: 2})
	deleteBefore(t, p, sequenced, -1)
	expect(t, run(t, p, to.Sink), audit.Counts{Records: 4, Unchecked: 4})
}

// The stage's offsets are moved past the last record, as if it had dropped that.
func TestADroppedRecordMustBeAProvenDuplicate(t *testing.T) {
	t.Parallel()
	const withID, without = `{"tenant_id":"t","order_id":"x","version":1,"event_id":"e","n":%d}`, `{"tenant_id":"t","order_id":"x","version":1,"n":%d}`
	for name, c := range map[string]struct {
		rule     string
		format   string
		contents []int
		want     audit.Counts
	}{
		"same bytes":  {codecs.ByContent, withID, []int{1, 1}, audit.Counts{Records: 2, Delivered: 1, Duplicates: 1}},
		"other bytes": {codecs.ByContent, withID, []int{1, 2}, audit.Counts{Records: 2, Delivered: 1, Lost: 1}},
		"by id":       {codecs.ByID, withID, []int{1, 2}, audit.Counts{Records: 2, Delivered: 1, Duplicates: 1}},
		"A B B":       {codecs.ByContent, without, []int{1, 2, 2}, audit.Counts{Records: 3, Delivered: 2, Duplicates: 1}},
		"A B A":       {codecs.ByContent, without, []int{1, 2, 1}, audit.Counts{Records: 3, Delivered: 2, Unchecked: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 1)
			last := len(c.contents) - 1
			for _, n := range c.contents[:last] {
				p.Produce(p.Raw("t", fmt.Sprintf(c.format, n)))
			}
			first := p.Rekey()
			first.Events.Versions, first.Events.Duplicates = order.Increasing, c.rule
			p.Start(first, p.Apply()).Drain().Stop()
			p.Produce(p.Raw("t", fmt.Sprintf(c.format, c.contents[last])))
			var offsets kadm.Offsets
			offsets.AddOffset(p.Source, 0, int64(len(c.contents)), -1)
			check(t, p.Admin.CommitAllOffsets(t.Context(), topology.RekeyGroup(p.Config.Name), offsets))
			expect(t, run(t, p, sink.Config{}), c.want)
		})
	}
}

func TestAnOrderParkedInAUsersProcessorIsNotClean(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(event(p, "x", "1", 1))
	p.Start(p.Rekey(), p.Apply()).Drain()
	refusing := pipeline.Stream{Topic: topology.SequencedTopic(p.Config.Name), OrderBy: orderkey.Of, Handle: func(*pipeline.Context) error {
		return fault.Permanent("unpaid", errors.New("not this one"))
	}}
	p.Start(stagetest.Graph{Config: p.Config, Graph: goka.DefineGroup(goka.Group(p.Config.Name+".mine"), refusing.Edge())}).Drain()
	expectNeed(t, run(t, p, sink.Config{}), "processor "+p.Config.Name+".mine")
}

func TestTheVerdictIsAboutTheRecordsThatWereThereAtFirst(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	stages := p.Start(p.Rekey(), p.Apply()).Drain()
	p.Produce(event(p, "x", "1", 1))
	config := audit.Config{Address: p.Config.Address, Wait: time.Minute, Progress: func(step string) {
		if step == "reading "+p.Output {
			stages.Stop()
			p.Produce(event(p, "x", "2", 2))
		}
	}}
	report, err := audit.Run(t.Context(), config)
	check(t, err)
	expect(t, report, audit.Counts{Records: 1, Delivered: 1, Newer: 1})
	expectNeed(t, run(t, p, sink.Config{}), "in flight")
}

func TestAReliefAndItsCureShareADestination(t *testing.T) {
	t.Parallel()
	for _, mode := range []sink.Mode{sink.Events, sink.Latest, sink.Statement, "topic"} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 1)
			cure, to, topic := p.Config, table(t, mode), ""
			if mode == "topic" {
				to, topic = sink.Config{}, p.Output
			}
			p.Config.Name += "-relief"
			to.Share = true
			p.Produce(event(p, "x", "1", 1), event(p, "y", "1", 1))
			start(p, order.Dense, true, apply.Config{Stage: p.Config, Sink: to, ToTopic: topic}).Drain().Stop()
			p.Produce(event(p, "x", "2", 2), event(p, "y", "1", 1))
			first := p.Rekey()
			first.Stage, first.Events.Start = cure, "group:"+topology.ApplyGroup(p.Config.Name, "main")
			p.Config = cure
			p.Start(first, apply.Config{Stage: cure, Sink: to, ToTopic: topic}).Drain().Stop()
			expect(t, run(t, p, to), audit.Counts{Records: 4, BeforeStart: 2, Delivered: 1, Duplicates: 1})
		})
	}
}
