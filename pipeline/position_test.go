package pipeline_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/orderly/orderly/cmd/orderly/embedded"
	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// expire does to a group what offsets.retention.minutes does.
func expire(t *testing.T, p *stagetest.Pipeline, group string) {
	must[kadm.DeleteGroupResponse](t)(p.Admin.DeleteGroup(t.Context(), group))
}

func dialCatalog(t *testing.T, p *stagetest.Pipeline) *catalog.Catalog {
	records := must[*catalog.Catalog](t)(catalog.Dial(t.Context(), p.Conn, p.Config.Name))
	t.Cleanup(records.Cluster.Close)
	return records
}

// asIfKilled takes away the copy of its offsets that a stage has left as it stopped.
func asIfKilled(t *testing.T, p *stagetest.Pipeline, group string) {
	must[bool](t)(true, dialCatalog(t, p).DropPosition(t.Context(), group))
}

func TestAStoppedStageOutlastsTheExpiryOfItsOffsets(t *testing.T) {
	p, group, _ := counted(t)
	for range 2 {
		expire(t, p, group)
		p.Feed(2, "a")
		p.Start(p.Counter(0, nil)).Drain().Stop()
		p.AwaitExact()
	}
}

func TestARunningStageKeepsAKilledOnesOffsets(t *testing.T) {
	p, group, _ := counted(t)
	asIfKilled(t, p, group)
	other := stagetest.Graph{Config: p.Config, Graph: goka.DefineGroup(goka.Group(p.Config.Name+".other"),
		pipeline.Input(goka.Stream(p.Source), new(codec.Bytes), func(goka.Context, any) {}))}
	other.Config.Retain = time.Second
	p.Start(other)
	settings := dialCatalog(t, p).Settings
	testenv.Eventually(t, "the copy", func() bool {
		return settings.Refresh(t.Context()) == nil && settings.Has(catalog.StageKey(group, "stopped-at"))
	})
	expire(t, p, group)
	p.Feed(2, "a")
	p.Start(p.Counter(0, nil)).Drain()
	p.AwaitExact()
}

func TestACopyOfTheOffsetsIsGoneBeforeTheStageReadsOn(t *testing.T) {
	p, group, _ := counted(t)
	p.Start(p.Counter(0, func(*pipeline.Context) {})).Drain()
	if dialCatalog(t, p).Settings.Has(catalog.StageKey(group, "stopped-at")) {
		t.Error("a kill would now leave a copy that is out of date")
	}
}

func TestExpiredOffsetsWithNoCopyNeedASeek(t *testing.T) {
	p, group, _ := counted(t)
	asIfKilled(t, p, group)
	expire(t, p, group)
	p.Start(p.Counter(0, nil)).Failure("offsets.retention.minutes", "--to time:TIME --name "+p.Config.Name)
	succeeds[tooltest.Seek](t, "has expired", p.Flags("--group", group, "--to", "newest")...)
	p.Feed(2, "a")
	p.Start(p.Counter(0, nil)).Drain()
	p.AwaitExact()
}

func TestASeekForATruncatedPartitionNeitherRepeatsItNorSkipsInAnother(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	group := p.Config.Name + ".count"
	p.Start(p.Counter(0, nil)).Drain().Stop()
	p.ProduceTo(0, p.Raw("a", "lost"), p.Raw("a", "1"))
	deleteBefore(p, 1)
	must[bool](t)(true, p.Admin.CommitAllOffsets(t.Context(), group, kafka.Offsets{p.Source: {1: 5}}.Admin()))
	p.Start(p.Counter(0, nil)).Failure("ends at 0, but was read up to 5", "--to time:TIME")
	succeeds[tooltest.Seek](t, "are lost", p.Flags("--group", group, "--to", "time:0s")...)
	p.Start(p.Counter(0, nil)).Drain()
	if counts, err := p.Counted(); err != nil || counts["a"] != 1 {
		t.Errorf("counted %v, %v", counts, err)
	}
}

func TestABrokerUpgradeThatGivesTopicsTheirFirstIDsChangesNothing(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"while stopped", "while running"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			data := kfake.DataDir(t.TempDir())
			p := stagetest.On(t, testenv.Embedded(t, data, kfake.MaxVersions(kversion.V2_7_0())), 1)
			group := p.Config.Name + ".count"
			hasID := func() bool {
				stage := must[*catalog.Stage](t)(dialCatalog(t, p).Stage(group))
				return strings.Trim(stage.Topics[stage.Table].ID, "0") != ""
			}
			p.Feed(3, "a")
			running := p.Start(p.Counter(0, nil)).Drain()
			if hasID() {
				t.Fatal("the old broker reports ids")
			}
			if when == "while stopped" {
				running.Stop()
			}
			p.Fake.Close()
			port := kfake.Ports(int(netip.MustParseAddrPort(p.Conn.Brokers[0]).Port()))
			upgraded := must[*kfake.Cluster](t)(embedded.Start(data, port, kfake.MaxVersions(kversion.V2_8_0())))
			defer upgraded.Close()
			if when == "while stopped" {
				succeeds[tooltest.Seek](t, "none was moved", p.Flags("--group", group, "--to", "oldest")...)
				running = p.Start(p.Counter(0, nil))
			}
			defer running.Stop()
			testenv.Eventually(t, "the id is recorded", hasID)
			p.Feed(3, "a")
			p.AwaitExact()
		})
	}
}
