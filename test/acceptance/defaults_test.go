package acceptance

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/worktopics"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/servers"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// withUnsafeDefaults gives a broker every default that can lose records, and the policy in testdata/policy.
func withUnsafeDefaults(t *testing.T, options servers.KafkaOptions) servers.KafkaOptions {
	testenv.NeedKafka(t)
	options.Plugins = t.TempDir()
	classpath := must(servers.KafkaClasspath(t.Context(), options.Version))(t)
	javac := exec.CommandContext(t.Context(), "javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", classpath, "-d", options.Plugins, "testdata/policy/Providers.java")
	if output, err := javac.CombinedOutput(); err != nil {
		t.Fatalf("javac: %v\n%s", err, output)
	}
	maps.Copy(options.Properties, map[string]string{
		"create.topic.policy.class.name":      "Providers",
		"log.cleanup.policy":                  "compact",
		"log.retention.ms":                    "600000",
		"log.retention.bytes":                 "1000",
		"log.cleaner.delete.retention.ms":     "100",
		"log.message.timestamp.before.max.ms": "60000",
		"log.message.timestamp.type":          "LogAppendTime",
		"unclean.leader.election.enable":      "true",
	})
	return options
}

// unsafeCluster is a real broker [withUnsafeDefaults].
type unsafeCluster struct {
	*testenv.Cluster
	admin *kafka.Cluster
}

func (u unsafeCluster) test(t *testing.T) {
	t.Run("created topics inherit nothing unsafe", u.testCreated)
	t.Run("existing topics are mended or refused", u.testExisting)
	t.Run("a policy caps sizes", func(t *testing.T) { u.testPolicy(t, "capped") })
	t.Run("a policy allows few settings", func(t *testing.T) { u.testPolicy(t, "fixed") })
	t.Run("a policy refuses what safety needs", u.testRefusedByPolicy)
}

func (u unsafeCluster) pipeline(t *testing.T, name string, source map[string]string) *stagetest.Pipeline {
	t.Parallel()
	p := &stagetest.Pipeline{Cluster: u.Cluster, T: t, Source: name + "-source", Output: name + "-output", Config: pipeline.Config{
		Address: pipeline.Address{Config: u.Conn, Name: name}, StateDir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}}
	must(u.admin.Create(t.Context(), p.Source, 1, 0, source))(t)
	return p
}

func (u unsafeCluster) wantConfig(t *testing.T, topic, want string) {
	t.Helper()
	config := must(u.admin.Describe(t.Context(), topic))(t).Config
	for _, setting := range strings.Fields(want) {
		if key, value, _ := strings.Cut(setting, "="); config[key] != value {
			t.Errorf("%s has %s=%s, want %s", topic, key, config[key], value)
		}
	}
}

func wantFindings(t *testing.T, p *stagetest.Pipeline, phrase string) {
	t.Helper()
	if got := stagetest.Command[tooltest.Plan](t, "", p.Flags("--check", "--source", p.Source)...); got.Status != 3 || !strings.Contains(got.Out, phrase) {
		t.Errorf("plan --check ended with %+v, want %q", got, phrase)
	}
}

func (u unsafeCluster) testCreated(t *testing.T) {
	p := u.pipeline(t, "created", nil)
	p.Produce(p.Event("t", "o", 2), p.Event("t", "o", 1))
	counter := stagetest.Pipeline{Cluster: p.Cluster, T: t, Config: p.Config, Source: p.Source, Output: "created-counts"}
	p.Start(p.Rekey(), p.Apply(), counter.Counter(1, nil)).Drain().Stop()
	const common = "unclean.leader.election.enable=false message.timestamp.before.max.ms=3600000 "
	for _, output := range []string{p.Output, counter.Output} {
		u.wantConfig(t, output, common+"cleanup.policy=delete retention.bytes=-1 retention.ms=604800000")
		if got := len(p.Read(output)); got != 2 {
			t.Errorf("%s has %d records, want 2", output, got)
		}
	}
	for _, stream := range []string{".by-order", ".sequenced", ".settings", ".quarantine", ".sequence-repair"} {
		u.wantConfig(t, "created"+stream, common+"cleanup.policy=delete retention.bytes=-1 retention.ms=-1")
	}
	u.wantConfig(t, "created.sequence-table", common+"cleanup.policy=compact delete.retention.ms=86400000")
}

func (u unsafeCluster) testExisting(t *testing.T) {
	t.Parallel()
	const unclean = "unclean.leader.election.enable"
	table := map[string]string{"cleanup.policy": "compact"}
	for i, c := range []struct {
		has      map[string]string
		need     catalog.Need
		creation catalog.Creation
		// Either the topic is refused, or it ends with these settings.
		refusal, ends string
	}{
		{has: nil, refusal: "cleanup.policy=compact from the broker's defaults"},
		{has: map[string]string{"cleanup.policy": "delete"}, refusal: "--add-config " + unclean + "=false"},
		{has: map[string]string{"cleanup.policy": "compact", unclean: "true"}, ends: "cleanup.policy=compact " + unclean + "=true"},
		{has: nil, need: catalog.Need{Own: true, Config: catalog.Kept()}, refusal: "--add-config cleanup.policy=delete"},
		{has: table, need: catalog.Need{Own: true, Config: table}, ends: unclean + "=false delete.retention.ms=86400000"},
		{has: table, need: catalog.Need{Own: true, Config: table}, creation: catalog.Creation{NoCreate: true}, refusal: unclean + "=true"},
		{has: map[string]string{"cleanup.policy": "compact", unclean: "true"}, need: catalog.Need{Own: true, Config: table}, refusal: unclean + "=true"},
	} {
		c.need.Name = fmt.Sprint("existing", i)
		u.CreateTopic(c.need.Name, 1, c.has)
		_, err := c.creation.Ensure(t.Context(), u.admin, c.need)
		if c.refusal != "" {
			stagetest.Refused(t, err, c.need.Name, c.refusal)
			continue
		}
		check(t, err)
		testenv.Eventually(t, "the broker to show the settings", func() bool {
			return !c.need.Own || !must(u.admin.Describe(t.Context(), c.need.Name))(t).Inherited["delete.retention.ms"]
		})
		u.wantConfig(t, c.need.Name, c.ends)
	}
}

// testPolicy runs a source at the provider's cap, which leaves no headroom for any hop.
func (u unsafeCluster) testPolicy(t *testing.T, name string) {
	const limit = 2 << 20
	p := u.pipeline(t, name, map[string]string{"max.message.bytes": strconv.Itoa(limit)})
	padded := func(order string, size int) *kgo.Record {
		padding := strings.Repeat(rand.Text(), size/26)
		return p.Raw("t", fmt.Sprintf(`{"tenant_id":"t","order_id":%q,"version":1,"padding":%q}`, order, padding))
	}
	check(t, u.admin.Client.ProduceSync(t.Context(), padded("large", limit-10_000)).FirstErr())
	fullest := padded("fullest", limit-200)
	fullest.Value = append(fullest.Value, bytes.Repeat([]byte(" "), limit-80-len(fullest.Value))...)
	check(t, u.admin.Client.ProduceSync(t.Context(), fullest).FirstErr())
	wantFindings(t, p, "lower the source's max.message.bytes")
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	u.wantConfig(t, p.Output, fmt.Sprint("cleanup.policy=delete max.message.bytes=", limit))
	u.wantConfig(t, name+".sequenced", fmt.Sprint("retention.ms=-1 max.message.bytes=", limit))
	if got := p.Versions(p.Output); len(got) != 1 || len(got["t/large"]) != 1 {
		t.Errorf("delivered %v, want the large order", got)
	}
	if entries := p.Quarantine(); len(entries) != 1 || !bytes.Equal(entries[0].Record.Value, fullest.Value) {
		t.Errorf("the quarantine has %d entries, want the whole record that had no room for a header", len(entries))
	}

	var log bytes.Buffer
	workers := *u.admin
	workers.Log = slog.New(slog.NewTextHandler(&log, nil))
	team := work.Team{Address: p.Config.Address, Group: name + "-workers"}
	for _, need := range worktopics.Needs(team.Pipeline(), team.Stage(), must(u.admin.Describe(t.Context(), p.Source))(t)) {
		must(catalog.Creation{}.Ensure(t.Context(), &workers, need.Need))(t)
	}
	if !strings.Contains(log.String(), "setting=segment.bytes wanted=16777216") {
		t.Errorf("the log does not name the refused setting:\n%s", &log)
	}
}

func (u unsafeCluster) testRefusedByPolicy(t *testing.T) {
	p := u.pipeline(t, "expiring", nil)
	wantFindings(t, p, "needs retention.ms=-1")
	_, err := p.Rekey().Open(t.Context())
	stagetest.Refused(t, err, "needs retention.ms=-1", "not on this plan")
	if found := must(u.admin.Find(t.Context(), "expiring.settings"))(t); len(found) > 0 {
		t.Error("the unsafe topic was created")
	}
}
