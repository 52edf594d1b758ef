package status_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/cmd/orderly/internal/audit"
	"github.com/orderly/orderly/cmd/orderly/internal/diagnose"
	audits "github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	diagnoses "github.com/orderly/orderly/cmd/orderly/internal/shared/diagnose"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/health"
	"github.com/orderly/orderly/cmd/orderly/internal/status"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
	"github.com/orderly/orderly/test/worktest"
)

func ask[Command, Answer any](t *testing.T, args ...string) (answer Answer, exit int) {
	t.Helper()
	result := stagetest.Command[Command](t, "", append(args, "--json")...)
	if err := json.Unmarshal([]byte(result.Out), &answer); err != nil {
		t.Fatalf("%v: %+v", err, result)
	}
	return answer, result.Status
}

func TestWhatCannotBeReachedIsUnknown(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	silent.Close()
	for _, args := range [][]string{stagetest.New(t, 1).Flags(), {"--brokers", silent.Addr().String()}} {
		if v, exit := ask[status.Command, health.Verdict](t, args...); exit != 3 || v.State != health.Unknown || v.Findings[0].Cause != health.Unreachable {
			t.Errorf("%v: exit %d, %+v", args, exit, v)
		}
	}
}

func TestLagCountsEventsAndNotOffsets(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	rekey := p.Start(p.Rekey()).Drain()
	applier := p.Start(p.Apply()).Drain()
	testenv.Eventually(t, "it is well", func() bool {
		_, exit := ask[status.Command, health.Verdict](t, p.Flags()...)
		return exit == 0
	})
	applier.Stop()
	for version := 1; version <= 5; version++ { // a transaction, and so markers, for each
		p.Produce(p.Event("acme", "a", version), p.Event("acme", "b", version))
		rekey.Drain()
	}
	p.Produce(p.Raw("acme", "not an event"))
	rekey.Drain()
	v, exit := ask[status.Command, health.Verdict](t, p.Flags()...)
	if exit != 3 || len(v.Findings) != 2 || v.Findings[0].Cause != health.StageDown || v.Findings[1].Cause != health.Quarantined {
		t.Fatalf("exit %d, %+v", exit, v.Findings)
	}
	if lag := v.Parts[2].Lag; lag.Events != 10 || lag.Estimated || lag.Seconds <= 0 {
		t.Errorf("the applier's lag is %+v", *lag)
	}
}

func TestAnEntryOfAStageThatIsGoneIsAFinding(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Start(p.Rekey(), p.Apply()).Drain()
	p.WriteQuarantine(&formats.Quarantined{ID: "1", Stage: "gone", Reason: "version_missing", Record: formats.FromKafka(p.Raw("acme", "{}"))})
	v, exit := ask[status.Command, health.Verdict](t, p.Flags()...)
	if exit != 3 || v.Findings[0].Cause != health.Quarantined || v.Findings[0].Group != "gone" {
		t.Errorf("exit %d, %+v", exit, v.Findings)
	}
}

func TestOneFailedReadIsNoFinding(t *testing.T) {
	t.Parallel()
	p := stagetest.On(t, testenv.Embedded(t), 1)
	p.Start(p.Rekey(), p.Apply()).Drain()
	cluster, err := kafka.Dial(t.Context(), p.Conn)
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	checker, began := health.NewChecker(cluster, p.Config.Address, health.Limits{}), time.Now()
	testenv.Eventually(t, "it is well, and past the first looks, which are repeated anyway", func() bool {
		return checker.Check(t.Context()).State == health.Well && time.Since(began) > 4*time.Second
	})
	var failures atomic.Int64
	p.Fake.ControlKey(kmsg.DescribeGroups.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		p.Fake.KeepControl()
		group := r.(*kmsg.DescribeGroupsRequest).Groups[0]
		if !strings.HasSuffix(group, ".rekey") || failures.Add(-1) < 0 {
			return nil, nil, false
		}
		answer := r.ResponseKind().(*kmsg.DescribeGroupsResponse)
		answer.Groups = []kmsg.DescribeGroupsResponseGroup{{Group: group, ErrorCode: kerr.UnknownServerError.Code}}
		return answer, nil, true
	})
	for count, want := range map[int64]health.State{1: health.Well, 100: health.Unknown} {
		failures.Store(count)
		if v := checker.Check(t.Context()); v.State != want {
			t.Errorf("with %d failures: %+v", count, v)
		}
	}
}

func TestStatusDiagnoseAndAuditAgreeOnAShareGroup(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	config := work.Config{Backoff: time.Millisecond, Logger: p.Config.Logger, Handler: func(_ context.Context, job *work.Job) error {
		switch {
		case string(job.Key) == "bad":
			return fault.Permanent("refused", errors.New("no such invoice"))
		case string(job.Key) == "flaky" && job.Attempt == 1:
			return errors.New("try again")
		}
		return nil
	}}
	config.Address, config.Group, config.Source = p.Config.Address, p.Config.Name+"-g", p.Source
	p.Produce(p.Raw("bad", "{}"), p.Raw("flaky", "{}"), p.Raw("a", "{}"), p.Raw("b", "{}"))
	worker, err := config.Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- worker.Run(ctx) }()
	worktest.Settle(t, p.Cluster, config.Team, p.Source)
	stop()
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
	p.Produce(p.Raw("c", "{}"), p.Raw("d", "{}"), p.Raw("e", "{}"))

	v, exit := ask[status.Command, health.Verdict](t, p.Flags()...)
	part := v.Parts[0]
	if exit != 3 || v.Findings[0].Cause != health.WorkersDown || part.Lag.Events != 3 || part.Waiting.Quarantined != 1 {
		t.Errorf("status: exit %d, %+v", exit, v)
	}
	jobs := *part.Jobs
	if jobs.Executions != 5 || jobs.Acknowledged != 3 || jobs.Rejected != 1 || jobs.Attempts != [6]int64{3, 1} {
		t.Errorf("status: %+v", jobs)
	}
	d, _ := ask[diagnose.Command, diagnoses.Diagnosis](t, "--brokers", strings.Join(p.Conn.Brokers, ","), "--source", p.Source, "--window", "500ms")
	if d.Verdict != diagnoses.SlowConsumer || d.Group != config.Group || d.Share.Backlog != 3 || *d.Share.Jobs != jobs {
		t.Errorf("diagnose: %+v", d)
	}
	report, exit := ask[audit.Command, audits.Report](t, p.Flags("--wait", "1ms")...)
	if w := report.Workers[0]; exit != 3 || w.Backlog != 3 || w.Quarantined != 1 || w.Jobs != jobs || len(report.Needs) != 3 {
		t.Errorf("audit: exit %d, %+v", exit, report)
	}
}

func TestDiagnoseTakesAnotherProgramsShareGroup(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	group := p.Config.Name + "-g"
	worktest.SetGroup(t, p.Cluster, group, "share.auto.offset.reset", "earliest")
	for i := range 7 {
		p.Produce(p.Raw(fmt.Sprint(i), "{}"))
	}
	member, err := p.Conn.Franz(kgo.ShareGroup(group), kgo.ConsumeTopics(p.Source))
	if err != nil {
		t.Fatal(err)
	}
	defer member.Close()
	if err := member.PollFetches(t.Context()).Err(); err != nil { // it acknowledges nothing
		t.Fatal(err)
	}
	d, _ := ask[diagnose.Command, diagnoses.Diagnosis](t, p.Flags("--source", p.Source, "--group", group, "--window", "500ms")...)
	if d.Share == nil || d.Share.Backlog != 7 || d.Members != 1 || d.Share.Jobs != nil || !strings.Contains(fmt.Sprint(d.Unseen), "Locks") {
		t.Errorf("%+v, %+v", d, d.Share)
	}
}
