package plan_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/orderly/orderly/cmd/orderly/internal/plan"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// expectCheck runs `plan --check`, and wants exit status 3 with each of the phrases, or with none status 0.
func expectCheck(t *testing.T, p *stagetest.Pipeline, flags string, phrases ...string) {
	t.Helper()
	got := stagetest.Command[plan.Command](t, "", p.Flags(strings.Fields("--check --source "+p.Source+" "+flags)...)...)
	if got.Status != 3*min(len(phrases), 1) || slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(got.Out, phrase) }) {
		t.Errorf("with %q, want %q; got status %d:\n%s%s", flags, phrases, got.Status, got.Out, got.Err)
	}
}

func TestCheckLeavesNoTopicOrGroupAndDisturbsNoStage(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	for _, layout := range []string{"", "--in-place", "--to-topic " + p.Output, "--group " + p.Config.Name + "-workers"} {
		expectCheck(t, p, layout)
	}
	topics, topicsErr := p.Admin.ListTopics(t.Context())
	groups, groupsErr := p.Admin.ListGroups(t.Context())
	left := slices.DeleteFunc(append(topics.Names(), groups.Groups()...), func(name string) bool { return !strings.HasPrefix(name, p.Config.Name) })
	if topicsErr != nil || groupsErr != nil || !slices.Equal(left, []string{p.Source}) {
		t.Errorf("the cluster has %v (%v, %v)", left, topicsErr, groupsErr)
	}

	p.Produce(p.Event("t", "o", 1))
	running := p.Start(p.Rekey(), p.Apply()).Drain()
	var needs plan.Needs
	got := stagetest.Command[plan.Command](t, "", p.Flags("--check", "--json", "--no-create", "--source", p.Source, "--to-topic", p.Output)...)
	if err := json.Unmarshal([]byte(got.Out), &needs); err != nil || got.Status != 0 || len(needs.Findings) < len(needs.Topics) {
		t.Errorf("%+v", got)
	}
	described, err := p.Admin.DescribeGroups(t.Context(), p.Config.Name+".rekey")
	if group := described[p.Config.Name+".rekey"]; err != nil || group.State != "Stable" || len(group.Members) != 1 {
		t.Errorf("the group is %+v (%v)", group, err)
	}
	p.Produce(p.Event("t", "o", 2))
	running.Drain()
	if len(p.Read(p.Output)) != 2 {
		t.Error("the stages did not go on")
	}
}

func TestCheckGivesEachRemedy(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	expectCheck(t, p, "--no-create", "create it with 1 partitions and cleanup.policy=compact")
	expectCheck(t, p, "--session-timeout 1h", "group.max.session.timeout.ms")
	expectCheck(t, p, "--transaction-timeout 1h", "lower --transaction-timeout")
	expectCheck(t, p, "--replication-factor 5", "INVALID_REPLICATION_FACTOR")
	expectCheck(t, p, "--route-to "+p.Source+"-new", "-new", "it does not exist")

	p.Source += "-compacted"
	expectCheck(t, p, "", "it does not exist")
	p.CreateTopic(p.Source, 1, map[string]string{"cleanup.policy": "compact"})
	expectCheck(t, p, "", "set cleanup.policy=delete")
	expectCheck(t, p, "--newest-suffices")

	p.CreateTopic(p.Config.Name+".sequenced", 1, nil)
	expectCheck(t, p, "--newest-suffices", "--topic "+p.Config.Name+".sequenced --add-config retention.ms=-1")
}

func TestCheckNamesWhatTheBrokersLack(t *testing.T) {
	t.Parallel()
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 2)
	expectCheck(t, stagetest.On(t, testenv.Embedded(t, kfake.MaxVersions(versions)), 1), "", "upgrade every broker")

	versions = kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.DeleteRecords.Int16(), -1)
	versions.SetMaxKeyVersion(kmsg.InitProducerID.Int16(), -1)
	expectCheck(t, stagetest.On(t, testenv.Embedded(t, kfake.MaxVersions(versions)), 1), "", "never trimmed", "transactions do not work")
}

func TestAnOutputThatApplyRefusesIsRefused(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	for topic, want := range map[string]string{
		p.Source: "choose another", p.Config.Name + ".sequenced": "choose another", p.Config.Name + ".rekey-table": "choose another",
		"bad name!": "is no topic name",
	} {
		got := stagetest.Command[plan.Command](t, "", p.Flags("--check", "--source", p.Source, "--to-topic", topic)...)
		if got.Status != 2 || !strings.Contains(got.Err, want) {
			t.Errorf("--to-topic %s gives %+v", topic, got)
		}
	}
}
