package erase_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lovoo/goka"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/erase"
	"github.com/orderly/orderly/cmd/orderly/internal/replay"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/repair"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/state/store"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// The two tenants. Each one's id is also in its order ids and its payloads.
const gone, kept = "Gone_QX", "Kept_JW"

type commands struct {
	Erase      erase.Command     `cmd:""`
	Replay     replay.Command    `cmd:""`
	Quarantine repair.Quarantine `cmd:""`
}

// rig is a pipeline whose applier calls an endpoint.
type rig struct {
	*stagetest.Pipeline
	inPlace bool
	// toTopic adds the applier "topic", whose output the audit can read.
	toTopic bool
	// dirs has every state directory.
	dirs     string
	url      string
	running  []*stagetest.Running
	records  *topology.Catalog
	mu       sync.Mutex
	accepted []string
}

func bothWays(t *testing.T, cluster func(testing.TB) *testenv.Cluster, test func(t *testing.T, r *rig)) {
	for _, way := range []string{"rekey", "in_place"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, cluster(t))
			r.inPlace = way == "in_place"
			test(t, r)
		})
	}
}

func newRig(t *testing.T, cluster *testenv.Cluster) *rig {
	r := &rig{Pipeline: stagetest.On(t, cluster, 2), dirs: t.TempDir()}
	r.Config.Compression = "none"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		if bytes.Contains(body, []byte("refuse")) {
			w.WriteHeader(http.StatusUnprocessableEntity)
			return
		}
		r.accept("sink", body)
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the last calls: %q", r.accepted[max(len(r.accepted)-8, 0):])
		}
	})
	return r
}

func (r *rig) must(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Fatal(err)
	}
}

func (r *rig) accept(by string, body []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.accepted = append(r.accepted, by+" "+string(body))
}

// calls counts what the sink and the worker have accepted with all of some words.
func (r *rig) calls(words ...string) (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, call := range r.accepted {
		if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(call, word) }) {
			n++
		}
	}
	return n
}

func applier(config pipeline.Config, url string) apply.Config {
	to := apply.Config{Stage: config, OutageLimit: 1}
	to.Sink.URL = url
	return to
}

// start runs one instance of every stage.
func (r *rig) start(instance string) *stagetest.Running {
	r.Config.StateDir = filepath.Join(r.dirs, instance)
	to := applier(r.Config, r.url)
	openers := []stagetest.Opener{r.Rekey(), to, stagetest.Graph{Config: r.Config, Graph: r.processor()}}
	if r.inPlace {
		to.InPlace.Config = r.Rekey().Events
		openers = []stagetest.Opener{to}
	}
	if r.toTopic && !r.inPlace {
		second := r.Apply()
		second.ID = "topic"
		openers = append(openers, second)
	}
	running := r.Start(openers...)
	r.running = append(r.running, running)
	return running
}

func (r *rig) stop() {
	for _, running := range r.running {
		running.Stop()
	}
	r.running = nil
}

// processor keeps a row and a timer for each order, and a window and a total for each tenant.
func (r *rig) processor() *goka.GroupGraph {
	sum := func(sum *int, more int) { *sum += more }
	window := pipeline.Aggregate[int]{Topic: r.Output + "-window", Size: time.Hour, Grace: time.Hour, Merge: sum, ByTenant: true}
	total := pipeline.Aggregate[int]{Topic: r.Output + "-total", Merge: sum, ByTenant: true}
	handle := pipeline.Typed(func(c *pipeline.Context, e struct{ Note string }, row *struct{ Note string }) error {
		row.Note = e.Note
		tenant, _ := sequence.OrderOf(c)
		window.Add(c, tenant, 1)
		total.Add(c, tenant, 1)
		c.SetTimer("unpaid", c.EventTime().Add(time.Hour))
		return nil
	})
	timer := func(*pipeline.Context) error { return nil }
	return sequence.Processor{ID: "mine", Handle: handle, Timer: timer, Edges: []goka.Edge{window.Edge(), total.Edge()}}.Graph(r.Config.Name)
}

// background runs something until the test ends.
func (r *rig) background(run func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { run(r.T.Context()) })
	r.T.Cleanup(running.Wait)
}

// work runs a worker on a topic.
func (r *rig) work(topic string) {
	c := work.Config{SweepEvery: time.Second, Logger: r.Config.Logger}
	c.Address, c.Group, c.Source, c.Unordered = r.Config.Address, r.Config.Name+"-g", topic, true
	c.Handler = func(_ context.Context, job *work.Job) error {
		if bytes.Contains(job.Value, []byte("refuse")) {
			return fault.Permanent("refused", fmt.Errorf("cannot use %s", job.Value))
		}
		r.accept("worker", job.Value)
		return nil
	}
	worker, err := c.Open(r.T.Context())
	r.must(err)
	r.background(func(ctx context.Context) {
		if err := worker.Run(ctx); err != nil {
			r.T.Error(err)
		}
	})
}

// serve keeps a copy for queries current.
func (r *rig) serve() {
	db, err := query.Open(r.T.Context(), query.Config{Address: r.Config.Address, StateDir: filepath.Join(r.dirs, "query"), AllTables: true, Logger: r.Config.Logger})
	r.must(err)
	r.T.Cleanup(func() { _ = db.Close() })
	r.background(db.Follow)
}

// trickle has other tenants send events until stop is called.
func (r *rig) trickle() (stop func()) {
	ctx, cancel := context.WithCancel(r.T.Context())
	var sending sync.WaitGroup
	sending.Go(func() {
		for wait.Sleep(ctx, 200*time.Millisecond) == nil {
			_ = r.Client.ProduceSync(context.Background(), r.Event("other-"+rand.Text(), rand.Text(), 1)) // none is counted
		}
	})
	r.T.Cleanup(sending.Wait)
	return func() {
		cancel()
		sending.Wait()
	}
}

func (r *rig) event(tenant, order string, version int, note string) *kgo.Record {
	return r.Raw(tenant, fmt.Sprintf(`{"tenant_id":%q,"order_id":"%[1]s-%s","version":%d,"note":"%[1]s-%[2]s %[4]s"}`, tenant, order, version, note))
}

// shop gives each tenant a long order, a gap, a parked order, a corrected one, and two records that cannot be used.
func (r *rig) shop() {
	for _, tenant := range []string{gone, kept} {
		var events []*kgo.Record
		for version := 1; version <= 70; version++ {
			events = append(events, r.event(tenant, "long", version, ""))
		}
		r.Produce(append(events, r.event(tenant, "gap", 1, ""), r.event(tenant, "gap", 3, "held"),
			r.event(tenant, "parked", 1, "refuse"), r.event(tenant, "parked", 2, "behind"), r.event(tenant, "fixed", 1, "refuse"),
			r.Raw(tenant, fmt.Sprintf(`{"tenant_id":%q,"order_id":"%[1]s-bare"}`, tenant)), r.Raw(tenant, `{"cut short `+tenant))...)
	}
	testenv.Eventually(r.T, "eight entries", func() bool { return len(r.entries("")) == 8 })
	for _, tenant := range []string{gone, kept} {
		r.run(cli.Done, string(r.event(tenant, "fixed", 1, "corrected").Value), "quarantine replay --stage apply.main --payload - --order "+tenant+"-fixed")
	}
	testenv.Eventually(r.T, "the deliveries", func() bool { return r.calls("sink") >= 2*72 })
}

// entries returns the ids of the quarantine's entries that have a text.
func (r *rig) entries(text string) []string {
	ids := map[string]bool{}
	for _, q := range r.Quarantine() {
		if q.Repair == "" && bytes.Contains(q.Record.Value, []byte(text)) {
			ids[q.ID] = true
		}
	}
	return slices.Sorted(maps.Keys(ids))
}

// run runs a command, and checks its status and the phrases of its answer.
func (r *rig) run(status int, stdin, args string, phrases ...string) stagetest.Result {
	r.T.Helper()
	result := stagetest.Command[commands](r.T, stdin, append(strings.Fields(args), r.Flags()...)...)
	lacks := func(phrase string) bool { return !strings.Contains(result.Out+result.Err, phrase) }
	if result.Status != status || slices.ContainsFunc(phrases, lacks) {
		r.T.Fatalf("%s: %+v; want status %d and %q", args, result, status, phrases)
	}
	return result
}

func (r *rig) erase(flags string) (report erase.Report) {
	r.T.Helper()
	r.must(json.Unmarshal([]byte(r.run(cli.Done, "", "erase --yes --json "+flags).Out), &report))
	return report
}

// wantSoundAudit allows for the entries that a test leaves open, and for an endpoint, which cannot be read back.
func (r *rig) wantSoundAudit() *audit.Report {
	r.T.Helper()
	report, err := audit.Run(r.T.Context(), audit.Config{Address: r.Config.Address})
	r.must(err)
	if report.Violations() > 0 || report.Unchecked > 0 && r.Config.Retain == 0 { // a trimmed list of deliveries proves nothing
		text, _ := json.Marshal(report)
		r.T.Fatalf("the audit has findings: %s", text)
	}
	return report
}

func (r *rig) stages() []*catalog.Stage {
	if r.records == nil {
		records, err := topology.Dial(r.T.Context(), r.Conn, r.Config.Name)
		r.must(err)
		r.T.Cleanup(records.Cluster.Close)
		r.records = records
	}
	r.must(r.records.Settings.Refresh(r.T.Context()))
	stages, err := r.records.Stages()
	r.must(err)
	return stages
}

// inTopics returns the pipeline's topics in which a reader finds a text, less the pipeline's name.
func (r *rig) inTopics(text string) (found []string) {
	topics, err := r.Admin.ListTopics(r.T.Context())
	r.must(err)
	for _, topic := range topics.Names() {
		name, own := strings.CutPrefix(topic, r.Config.Name+".")
		if own && slices.ContainsFunc(r.Read(topic), func(record *kgo.Record) bool {
			return bytes.Contains(formats.AppendContent(nil, record.Key, record.Value, record.Headers), []byte(text))
		}) {
			found = append(found, name)
		}
	}
	return found
}

// rows returns the tables' present rows that have a text.
func (r *rig) rows(text string) (found []string) {
	for _, stage := range r.stages() {
		r.must(mirror.Whole(r.T.Context(), r.records.Cluster, stage.Table, func(tables []*store.Table) (err error) {
			for _, table := range tables {
				err = errors.Join(err, table.Scan(nil, nil, func(key, value []byte) bool {
					if bytes.Contains(key, []byte(text)) || bytes.Contains(value, []byte(text)) {
						found = append(found, fmt.Sprintf("%s %q", stage.Table, key))
					}
					return true
				}))
			}
			return err
		}))
	}
	return found
}

// inVitals reports whether a stage's offsets have a text in their notes, which `orderly status` reads.
func (r *rig) inVitals(text string) bool {
	var notes []byte
	for _, stage := range r.stages() {
		offsets, _ := r.Admin.FetchOffsets(r.T.Context(), stage.Group) // workers have none
		for _, offset := range offsets.Sorted() {
			var v catalog.Vitals
			_ = json.Unmarshal([]byte(offset.Metadata), &v) // other notes are searched as they are
			notes = append(notes, offset.Metadata...)
			for _, w := range v.Waits {
				notes = append(notes, w.Key...)
			}
		}
	}
	return bytes.Contains(notes, []byte(text))
}

// inFiles returns the files under the directories of a pattern that have a text.
func (r *rig) inFiles(pattern, text string) (found []string) {
	dirs, err := filepath.Glob(pattern)
	r.must(err)
	for _, dir := range dirs {
		r.must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			var data []byte
			if err == nil && !entry.IsDir() {
				data, err = os.ReadFile(path)
			}
			if bytes.Contains(data, []byte(text)) {
				found = append(found, path)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		}))
	}
	return found
}

func (r *rig) wantNone(what string, found []string) {
	r.T.Helper()
	if len(found) > 0 {
		r.T.Errorf("still in %s: %q", what, found)
	}
}

// wantErased checks all that an erasure removes at once.
func (r *rig) wantErased(text string) {
	r.T.Helper()
	r.wantNone("the tables", r.rows(text))
	r.wantNone("the stages' files", r.inFiles(filepath.Join(r.dirs, "[ab]"), text))
	r.wantNone("the quarantine and the repairs", slices.DeleteFunc(r.inTopics(text), func(topic string) bool {
		return topic != "quarantine" && !strings.HasSuffix(topic, "-repair")
	}))
}
