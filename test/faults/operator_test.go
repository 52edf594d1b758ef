package faults

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// operator runs the shipped stages as processes, and steers them.
type operator struct{ *stagetest.Pipeline }

func newOperator(t *testing.T, partitions int32) operator {
	t.Parallel()
	return operator{stagetest.New(t, partitions)}
}

func (o operator) check(err error) {
	o.T.Helper()
	if err != nil {
		o.T.Fatal(err)
	}
}

func (o operator) cluster() *kafka.Cluster {
	return &kafka.Cluster{Conn: o.Conn, Client: o.Client, Admin: o.Admin}
}

func (o operator) launch(name string, flags ...string) *instance {
	args := slices.Concat([]string{command(o.T, name), "--name", o.Config.Name, "--session-timeout", "2s"}, flags)
	return newInstance(o.T, args...).start(o.Conn.Brokers)
}

// applier starts an applier to the output, in place or behind a rekey.
func (o operator) applier(inPlace bool, flags ...string) *instance {
	source := []string{"--source", o.Source, "--start", "oldest"}
	flags = append(flags, "--to-topic", o.Output)
	if inPlace {
		return o.launch("apply", append(flags, source...)...).await(running)
	}
	o.launch("rekey", source...)
	return o.launch("apply", flags...).await(running)
}

func (o operator) crash(i *instance, emptyDirectory bool) {
	i.kill()
	if emptyDirectory {
		i.wipe(true)
	}
	i.start(o.Conn.Brokers).await(running)
}

func (o operator) try(line string) stagetest.Result {
	return stagetest.Command[struct {
		Admit      tooltest.Admit      `cmd:""`
		Route      tooltest.Route      `cmd:""`
		Handback   tooltest.Handback   `cmd:""`
		Reset      tooltest.Reset      `cmd:""`
		Resume     tooltest.Resume     `cmd:""`
		Quarantine tooltest.Quarantine `cmd:""`
	}](o.T, "", append(strings.Fields(line), o.Flags()...)...)
}

func (o operator) do(line string) {
	o.T.Helper()
	if got := o.try(line); got.Status != 0 {
		o.T.Fatalf("%s: %+v", line, got)
	}
}

// awaitAudit audits until the counts are as wanted. No audit on the way may find a violation.
func (o operator) awaitAudit(what string, wanted func(tooltest.AuditCounts) bool) {
	o.T.Helper()
	testenv.Eventually(o.T, "the audit shows "+what, func() bool {
		report, err := tooltest.AuditRun(o.T.Context(), tooltest.AuditConfig{Address: o.Config.Address})
		o.check(err)
		if report.Violations()+report.Parked+report.Quarantined > 0 {
			o.T.Fatalf("waiting for %s: %+v", what, report)
		}
		return wanted(report.Counts)
	})
}

func (o operator) awaitCounts(want tooltest.AuditCounts) {
	o.T.Helper()
	o.awaitAudit(fmt.Sprintf("%+v", want), func(got tooltest.AuditCounts) bool { return got == want })
}

// orderEvent is the payload of these tests. Step numbers an order's events from 1, whatever their versions.
type orderEvent struct {
	ID      string `json:"event_id"`
	Tenant  string `json:"tenant_id"`
	Order   string `json:"order_id"`
	Version int    `json:"version"`
	Type    string `json:"type"`
	Step    int    `json:"step"`
}

func (e orderEvent) encode() []byte {
	e.ID = fmt.Sprint(e.Order, "/", e.Step)
	value, _ := json.Marshal(e) // every field can be encoded
	return value
}

func (o operator) decode(value []byte) (e orderEvent) {
	o.check(json.Unmarshal(value, &e))
	return e
}
