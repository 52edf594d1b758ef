package acceptance

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/cmd/orderly/embedded"
	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/rekey"
	"github.com/orderly/orderly/test/servers"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

const password = "for-this-test"

// guarded is a broker that enforces ACLs, with the users rekey and apply, and the superuser admin.
type guarded struct {
	brokers      []string
	real         bool
	passwordFile string
	admin        *kafka.Cluster
}

func TestACLsOnTheEmbeddedBroker(t *testing.T) {
	t.Parallel()
	broker := must(embedded.Start(kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser("PLAIN", "admin", password),
		kfake.User("PLAIN", "rekey", password), kfake.User("PLAIN", "apply", password)))(t)
	t.Cleanup(broker.Close)
	testACLs(t, broker.ListenAddrs(), false)
}

// One broker has the ACLs, the unsafe defaults and the policy, since each costs seconds to start.
func TestALockedDownKafka(t *testing.T) {
	t.Parallel()
	cluster, brokers := testenv.OwnKafka(t, withUnsafeDefaults(t, servers.KafkaOptions{
		Listeners: map[string]string{"LOGIN": "SASL_PLAINTEXT"},
		Properties: map[string]string{
			"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
			"super.users":           "User:ANONYMOUS;User:admin",

			"listener.name.login.sasl.enabled.mechanisms": "PLAIN",
			"listener.name.login.plain.sasl.jaas.config": fmt.Sprintf(
				"org.apache.kafka.common.security.plain.PlainLoginModule required user_admin=%q user_rekey=%[1]q user_apply=%[1]q;", password),
		},
	}))
	superuser := must(kafka.Dial(t.Context(), cluster.Conn))(t)
	t.Cleanup(superuser.Close)
	unsafeCluster{Cluster: cluster, admin: superuser}.test(t)
	testACLs(t, brokers.ListenerAddrs("LOGIN"), true)
}

func testACLs(t *testing.T, brokers []string, isReal bool) {
	g := &guarded{brokers: brokers, real: isReal, passwordFile: filepath.Join(t.TempDir(), "password")}
	check(t, os.WriteFile(g.passwordFile, []byte(password), 0o600))
	g.admin = must(kafka.Dial(t.Context(), g.as("admin")))(t)
	t.Cleanup(g.admin.Close)
	t.Run("the plan is enough", g.testEnough)
	for i, missing := range []string{
		"rekey Read Topic -source", "rekey Create Topic .by-order", "rekey Write Topic .sequenced", "rekey Read Topic .sequence-table",
		"rekey Read Group .rekey", "rekey Write TransactionalId .sequence.", "apply Read Topic .settings", "apply Write Topic -output",
	} {
		t.Run("without "+missing, func(t *testing.T) {
			t.Parallel()
			name := fmt.Sprint("lacking", i)
			g.prepare(t, name, missing)
			lacks := strings.Fields(missing)
			remedy := regexp.MustCompile("--operation " + lacks[1] + " --[a-z-]+ " + name + lacks[3])
			// The embedded broker does not tell the rights on a topic that does not exist yet.
			got := g.check(t, name, lacks[0])
			if (got.Status != 3 || !remedy.MatchString(got.Out)) && (g.real || !strings.Contains(got.Out, "unchecked")) {
				t.Errorf("plan --check ended with %+v", got)
			}
			err := g.runTwice(t, name, func(context.Context) bool { return true })
			t.Log(err)
			if err == nil || !regexp.MustCompile(`(?i)not authorized|authorization`).MatchString(err.Error()) {
				t.Errorf("the stages ended with %v", err)
			}
		})
	}
}

func (g *guarded) testEnough(t *testing.T) {
	t.Parallel()
	const name = "enough"
	g.prepare(t, name, "")
	for _, user := range []string{"rekey", "apply"} {
		if got := g.check(t, name, user); got.Status != 0 || g.real && strings.Contains(got.Out, "unchecked") {
			t.Errorf("plan --check as %s ended with %+v", user, got)
		}
	}
	check(t, g.runTwice(t, name, func(ctx context.Context) bool {
		starts, _ := g.admin.Starts(ctx, name+".by-order", name+".sequenced") // an error shows as not trimmed
		return starts[name+".by-order"][0] > 0 && starts[name+".sequenced"][0] > 0
	}))
	for topic, want := range map[string]int{name + "-output": 2, name + ".quarantine": 1} {
		var records int
		check(t, g.admin.ReadAll(t.Context(), topic, func(*codecs.Record) error {
			records++
			return nil
		}))
		if records != want {
			t.Errorf("%s has %d records, want %d", topic, records, want)
		}
	}
}

func (g *guarded) check(t *testing.T, name, user string) stagetest.Result {
	return stagetest.Command[tooltest.Plan](t, "", "--check", "--only", user, "--name", name, "--source", name+"-source", "--to-topic", name+"-output",
		"--brokers", strings.Join(g.brokers, ","), "--sasl", "plain", "--sasl-user", user, "--sasl-password-file", g.passwordFile)
}

func (g *guarded) as(user string) conn.Config {
	return conn.Config{Brokers: g.brokers, SASL: conn.Plain, SASLUser: user, SASLPasswordFile: g.passwordFile}
}

// prepare fills a source, and grants what `orderly plan` lists but for one operation.
func (g *guarded) prepare(t *testing.T, name, missing string) {
	ctx, source, output := t.Context(), name+"-source", name+"-output"
	must(g.admin.Create(ctx, source, 1, 1, nil))(t)
	for _, version := range []string{"2", "1", "null"} {
		value := `{"tenant_id":"acme","order_id":"o-1","version":` + version + `}`
		check(t, g.admin.Client.ProduceSync(ctx, &kgo.Record{Topic: source, Value: []byte(value)}).FirstErr())
	}
	old := kafka.Offsets{source: {0: 0}}
	testenv.Eventually(t, "the old group's commit", func() bool { return g.admin.Admin.CommitAllOffsets(ctx, name+"-old", old.Admin()) == nil })
	plan := stagetest.Command[tooltest.Plan](t, "", "--json", "--name", name, "--source", source, "--to-topic", output, "--start", "group:"+name+"-old",
		"--brokers", strings.Join(g.brokers, ","), "--sasl", "plain", "--sasl-user", "admin", "--sasl-password-file", g.passwordFile)
	var needs tooltest.PlanNeeds
	if err := json.Unmarshal([]byte(plan.Out), &needs); err != nil {
		t.Fatalf("%+v", plan)
	}
	g.grant(t, needs.ACLs, func(acl tooltest.PlanACL, operation string) bool {
		return missing != strings.Join([]string{acl.Command, operation, acl.Resource, strings.TrimPrefix(acl.Name, name)}, " ")
	})
}

// runTwice runs the stages until they have drained and done holds. The second run restores the tables.
func (g *guarded) runTwice(t *testing.T, name string, done func(context.Context) bool) error {
	deadline, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	for range 2 {
		group, err := g.open(deadline, t, name)
		if err != nil {
			return err
		}
		running, stop := context.WithCancel(deadline)
		group.Background = append(group.Background, func(ctx context.Context) {
			for _, stage := range group.Stages {
				_ = stage.Drain(ctx) // it fails only when Run does, or at the deadline
			}
			for ctx.Err() == nil && !done(ctx) {
				_ = wait.Sleep(ctx, 100*time.Millisecond) // the loop sees the end
			}
			stop()
		})
		if err := cmp.Or(group.Run(running), deadline.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (g *guarded) open(ctx context.Context, t *testing.T, name string) (*pipeline.Group, error) {
	stage := func(user string) pipeline.Config {
		return pipeline.Config{
			Address: pipeline.Address{Config: g.as(user), Name: name}, StateDir: t.TempDir(), Retain: time.Second,
			Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
		}
	}
	group, err := rekey.Config{Stage: stage("rekey"), Events: intake.Config{Source: name + "-source", Start: "group:" + name + "-old"}}.Open(ctx)
	if err != nil {
		return nil, err
	}
	applier, err := apply.Config{Stage: stage("apply"), ToTopic: name + "-output"}.Open(ctx)
	if err != nil {
		group.Close()
		return nil, err
	}
	group.Join(applier)
	return group, nil
}

// grant returns once the broker enforces the ACLs.
func (g *guarded) grant(t *testing.T, acls []tooltest.PlanACL, wanted func(tooltest.PlanACL, string) bool) {
	request := kmsg.NewPtrCreateACLsRequest()
	for _, acl := range acls {
		for _, operation := range acl.Operations {
			creation := kmsg.CreateACLsRequestCreation{
				ResourceType: must(kmsg.ParseACLResourceType(acl.Resource))(t), ResourceName: acl.Name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
				Principal: "User:" + acl.Command, Host: "*", Operation: must(kmsg.ParseACLOperation(operation))(t), PermissionType: kmsg.ACLPermissionTypeAllow,
			}
			if acl.Prefixed {
				creation.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
			}
			if wanted(acl, operation) {
				request.Creations = append(request.Creations, creation)
			}
		}
	}
	must(request.RequestWith(t.Context(), g.admin.Client))(t)
	last := request.Creations[len(request.Creations)-1]
	testenv.Eventually(t, "the ACLs", func() bool {
		describe := kmsg.DescribeACLsRequest{
			ResourceType: last.ResourceType, ResourceName: &last.ResourceName, ResourcePatternType: last.ResourcePatternType,
			Principal: &last.Principal, Operation: last.Operation, PermissionType: last.PermissionType,
		}
		return len(must(describe.RequestWith(t.Context(), g.admin.Client))(t).Resources) > 0
	})
}
