// Package stagetest runs real stages for tests: in the test's process, or as processes of their own.
package stagetest

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lovoo/goka"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/rekey"
	"github.com/orderly/orderly/test/testenv"
)

// Pipeline is one test's pipeline. Its topics and groups are deleted when the test ends.
type Pipeline struct {
	*testenv.Cluster
	T testing.TB
	// Config is what stages start from. Its Name starts Source and Output.
	Config         pipeline.Config
	Source, Output string

	fed map[string]int
}

// New creates the source of a pipeline on the tests' cluster.
func New(t testing.TB, partitions int32) *Pipeline { return On(t, testenv.Kafka(t), partitions) }

// On is New on a given cluster.
func On(t testing.TB, cluster *testenv.Cluster, partitions int32) *Pipeline {
	name := cluster.Name("p")
	p := &Pipeline{Cluster: cluster, T: t, Source: name + "-source", Output: name + "-output", Config: pipeline.Config{
		Address:  pipeline.Address{Config: cluster.Conn, Name: name},
		StateDir: t.TempDir(),
		Logger:   slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}}
	p.CreateTopic(p.Source, partitions, nil)
	return p
}

// Event returns a source record with the default fields, keyed by its tenant.
func (p *Pipeline) Event(tenant, order string, version int) *kgo.Record {
	return p.Raw(tenant, fmt.Sprintf(`{"tenant_id":%q,"order_id":%q,"version":%d}`, tenant, order, version))
}

// Raw returns a source record.
func (p *Pipeline) Raw(key, value string) *kgo.Record {
	return &kgo.Record{Topic: p.Source, Key: []byte(key), Value: []byte(value)}
}

// Rekey returns the settings of a rekey that reads the source from its oldest record.
func (p *Pipeline) Rekey() rekey.Config {
	return rekey.Config{Stage: p.Config, Events: intake.Config{Source: p.Source, Start: "oldest"}}
}

// Apply returns the settings of an applier that writes Output.
func (p *Pipeline) Apply() apply.Config { return apply.Config{Stage: p.Config, ToTopic: p.Output} }

// Opener is settings that make stages.
type Opener interface {
	Open(context.Context) (*pipeline.Group, error)
}

// Graph is the Opener of one graph.
type Graph struct {
	Config pipeline.Config
	Graph  *goka.GroupGraph
}

// Open makes the stage.
func (g Graph) Open(context.Context) (*pipeline.Group, error) {
	group := new(pipeline.Group)
	return group, group.Add(g.Config, g.Graph)
}

// Running is stages that run in the test's process, until Stop or the test's end.
type Running struct {
	pipeline.Group
	t      testing.TB
	stop   context.CancelFunc
	ended  context.Context
	result func() error
	failed bool
}

// Start runs stages together. Give them in the order of the stream.
func (p *Pipeline) Start(openers ...Opener) *Running {
	p.T.Helper()
	r := &Running{t: p.T}
	for _, opener := range openers {
		group, err := opener.Open(p.T.Context())
		if err != nil {
			r.Close()
			p.T.Fatal(err)
		}
		r.Join(group)
	}
	ctx, stop := context.WithCancel(context.Background())
	ended, end := context.WithCancel(context.Background())
	r.stop, r.ended, r.result = stop, ended, sync.OnceValue(func() error {
		defer end()
		return r.Run(ctx)
	})
	go func() { _ = r.result() }() // Stop and Failure ask again
	p.T.Cleanup(r.Stop)
	return r
}

// Drain waits until each stage in turn has committed all of its input.
func (r *Running) Drain() *Running {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.ended, 2*time.Minute)
	defer cancel()
	for _, stage := range r.Stages {
		if err := stage.Drain(ctx); err != nil {
			status := stage.Status()
			r.Stop()
			r.t.Fatalf("drain: %v; %+v", err, status)
		}
	}
	return r
}

// Stop stops the stages as SIGTERM would, and fails the test if they had failed.
func (r *Running) Stop() {
	r.stop()
	if err := r.result(); err != nil && !r.failed {
		r.failed = true
		r.t.Errorf("a stage failed: %v", err)
	}
}

// Failure waits for the stages to stop by themselves, and checks that the error has each of the phrases.
func (r *Running) Failure(phrases ...string) {
	r.t.Helper()
	testenv.Eventually(r.t, "the stages stop", func() bool { return r.ended.Err() != nil })
	r.failed = true
	Refused(r.t, r.result(), phrases...)
}

// Refused checks that there is an error, with each of the phrases.
func Refused(t testing.TB, err error, phrases ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one with %q", phrases)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("error %q lacks %q", err, phrase)
		}
	}
}

// Count sums a counter over the stages.
func (r *Running) Count(name string) (n int64) {
	for _, stage := range r.Stages {
		n += stage.Status().Counts[name]
	}
	return n
}

// Quarantine returns the quarantine's entries and notes.
func (p *Pipeline) Quarantine() (entries []*formats.Quarantined) {
	p.T.Helper()
	var reader formats.QuarantineReader
	for _, r := range p.Read(catalog.QuarantineTopic(p.Config.Name)) {
		record := formats.FromKafka(r)
		if entry, err := reader.Read(&record); err != nil {
			p.T.Fatal(err)
		} else if entry != nil {
			entries = append(entries, entry)
		}
	}
	return entries
}

// Versions returns the versions that a topic has of each TENANT/ORDER, in their order there.
func (p *Pipeline) Versions(topic string) map[string][]string {
	versions := map[string][]string{}
	for _, r := range p.Read(topic) {
		record := formats.FromKafka(r)
		order := string(record.Header(codecs.HeaderTenant)) + "/" + string(r.Key)
		versions[order] = append(versions[order], string(record.Header(codecs.HeaderVersion)))
	}
	return versions
}

// Flags returns --brokers and --name, and then more.
func (p *Pipeline) Flags(more ...string) []string {
	return append([]string{"--brokers", strings.Join(p.Conn.Brokers, ","), "--name", p.Config.Name}, more...)
}

// Result is how a command ended.
type Result struct {
	Status   int
	Out, Err string
}

// Command runs a command in the test's process. T is its kong grammar.
func Command[T any](t testing.TB, stdin string, args ...string) Result {
	var out, errs bytes.Buffer
	status := cli.Program[T]{Name: "orderly", Command: new(T)}.Run(t.Context(), args, &cli.IO{In: strings.NewReader(stdin), Out: &out, Err: &errs})
	return Result{status, out.String(), progressLine.ReplaceAllString(errs.String(), "")}
}

// progressLine matches the lines that a command adds only when the machine is slow.
var progressLine = regexp.MustCompile(`(?m)^.* \[[0-9hms]+\]\n`)
