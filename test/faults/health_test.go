package faults

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/load"
	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/test/browsertest"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

var (
	healthyFor  = flag.Duration("healthy-for", 20*time.Second, "how long a healthy pipeline must raise nothing")
	healthyRate = flag.Int("healthy-rate", 500, "events per second of the healthy pipeline")
	inChromium  = flag.Bool("in-chromium", false, "also read each verdict from the status page, with a browser for each test")
)

// noticeWithin is how soon the manual says that a trouble is named.
const noticeWithin = 30 * time.Second

// watched is a rekey and an applier to an endpoint, with `orderly serve` beside them. All have their default limits.
type watched struct {
	*stagetest.Pipeline
	rekey, apply *instance
	endpoint     string
	answer       atomic.Pointer[http.HandlerFunc]
	server       string
}

func newWatched(t *testing.T, workers int) *watched {
	w := &watched{Pipeline: stagetest.On(t, testenv.RealKafka(t), 3)}
	w.answers(func(http.ResponseWriter, *http.Request) {})
	endpoint := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) { (*w.answer.Load())(out, r) }))
	t.Cleanup(endpoint.Close)
	w.endpoint = endpoint.URL
	w.rekey = w.launch(command(t, "rekey"), "--source", w.Source, "--start", "oldest", "--partitions", "3", "--client-id", w.Config.Name)
	w.apply = w.launch(command(t, "apply"), "--sink", w.endpoint, "--workers", fmt.Sprint(workers))
	server := w.launch(command(t, "orderly"), "serve", "--listen", "127.0.0.1:0").await("url=")
	server.mu.Lock()
	defer server.mu.Unlock()
	w.server = regexp.MustCompile(`url=(\S+)`).FindStringSubmatch(server.log.String())[1]
	return w
}

func (w *watched) answers(handler http.HandlerFunc) { w.answer.Store(&handler) }

func (w *watched) launch(args ...string) *instance {
	return newInstance(w.T, append(args, "--name", w.Config.Name)...).start(w.Conn.Brokers)
}

// worker starts one worker on a topic of jobs.
func (w *watched) worker() (worker *instance, jobs string) {
	jobs = w.Name("jobs")
	w.CreateTopic(jobs, 1, nil)
	worker = newInstance(w.T, command(w.T, "orderly"), "work", "--name", w.Config.Name, "--source", jobs, "--group", jobs, "--sink", w.endpoint+"/jobs")
	worker.dir = ""
	worker.start(w.Conn.Brokers)
	w.feed(func(n int) *kgo.Record { return &kgo.Record{Topic: jobs, Value: fmt.Appendf(nil, `{"job":%d}`, n)} })
	testenv.Eventually(w.T, "a job is acknowledged", func() bool {
		return slices.ContainsFunc(w.served().Parts, func(p tooltest.HealthPart) bool { return p.Jobs != nil && p.Jobs.Acknowledged > 0 })
	})
	return worker, jobs
}

// feed produces ten records a second until the test ends.
func (w *watched) feed(record func(n int) *kgo.Record) {
	ctx, ended := w.T.Context(), make(chan struct{})
	w.T.Cleanup(func() { <-ended })
	go func() {
		defer close(ended)
		for n := 0; wait.Sleep(ctx, 100*time.Millisecond) == nil; n++ {
			w.Client.Produce(ctx, record(n), nil)
		}
	}()
}

func (w *watched) get(path string) []byte {
	w.T.Helper()
	resp, err := http.Get(w.server + path)
	if err != nil {
		w.T.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		w.T.Fatalf("%s: %s, %v", path, resp.Status, err)
	}
	return body
}

func (w *watched) decode(text []byte) (v tooltest.HealthVerdict) {
	w.T.Helper()
	if err := json.Unmarshal(text, &v); err != nil {
		w.T.Fatalf("%v in %s", err, text)
	}
	return v
}

func (w *watched) served() tooltest.HealthVerdict { return w.decode(w.get("/api/health")) }

// orderly runs a command, and returns its output and exit status.
func (w *watched) orderly(args ...string) (string, int) {
	w.T.Helper()
	cmd := exec.CommandContext(w.T.Context(), command(w.T, "orderly"), append(args, w.Flags()...)...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		w.T.Fatal(err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

// await polls the server, more slowly than Eventually would, and says what it last answered.
func (w *watched) await(what string, cond func(tooltest.HealthVerdict) bool) tooltest.HealthVerdict {
	w.T.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(250 * time.Millisecond) {
		if v := w.served(); cond(v) {
			return v
		} else if time.Now().After(deadline) {
			w.T.Fatalf("gave up waiting until %s: %+v", what, v.Findings)
		}
	}
}

func (w *watched) awaitWell(parts int) {
	w.T.Helper()
	w.await("it is well", func(v tooltest.HealthVerdict) bool { return v.State == "well" && len(v.Parts) == parts })
}

// page opens the status page of a pipeline that is well. It returns nil without -in-chromium.
func (w *watched) page(t *testing.T) *browsertest.Browser {
	if !*inChromium {
		return nil
	}
	page := browsertest.New(t, browsertest.Wide)
	page.Open(w.server)
	page.See("#headline strong", "Well")
	return page
}

// trouble is planted in a pipeline that is well, and must be named with its cause, its part and its evidence.
type trouble struct {
	name, cause, group, evidence string
	// prepare, if set, adds a part, and plant returns the cure if there is one.
	prepare func(w *watched) *instance
	plant   func(w *watched, part *instance) (cure func())
}

func refuse(path, phrase string, status int, answer string) http.HandlerFunc {
	return func(out http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == path && bytes.Contains(body, []byte(phrase)) {
			http.Error(out, answer, status)
		}
	}
}

func (w *watched) answersUntilCured(handler http.HandlerFunc) (cure func()) {
	w.answers(handler)
	return func() { w.answers(func(http.ResponseWriter, *http.Request) {}) }
}

func (w *watched) must(args ...string) {
	w.T.Helper()
	if out, status := w.orderly(args...); status != 0 {
		w.T.Fatalf("%v: exit %d: %s", args, status, out)
	}
}

func addWorker(w *watched) *instance {
	worker, _ := w.worker()
	return worker
}

// awkward is an order id that a shell or a flag parser would act on.
const awkward = `-o'1 $(false)`

var troubles = []trouble{
	{name: "sink down", cause: "sink_down", group: ".apply.main", evidence: "closed for stocktaking", plant: func(w *watched, _ *instance) func() {
		return w.answersUntilCured(refuse("/", "", http.StatusServiceUnavailable, "closed for stocktaking"))
	}},
	{name: "sink slow", cause: "sink_slow", group: ".apply.main", evidence: "a call takes", plant: func(w *watched, _ *instance) func() {
		return w.answersUntilCured(func(_ http.ResponseWriter, r *http.Request) { _ = wait.Sleep(r.Context(), 3*time.Second) })
	}},
	{name: "stage dead", cause: "stage_down", group: ".apply.main", evidence: "is down", plant: func(w *watched, _ *instance) func() {
		w.apply.kill()
		return func() { w.apply.start(w.Conn.Brokers) }
	}},
	{name: "broker throttling", cause: "throttled", group: ".rekey", evidence: "Kafka quota", plant: func(w *watched, _ *instance) func() {
		w.Quota(w.Config.Name, "producer_byte_rate", 32<<10)
		for i, text := range noise(600, 4<<10) {
			w.Client.Produce(w.T.Context(), w.Raw("acme", fmt.Sprintf(`{"tenant_id":"acme","order_id":"large-%d","version":1,"noise":%q}`, i, text)), nil)
		}
		return nil
	}},
	{name: "a gap", cause: "gap", group: ".sequence", evidence: awkward, plant: func(w *watched, _ *instance) func() {
		w.Produce(w.Event("acme", awkward, 1), w.Event("acme", awkward, 3))
		return func() { w.Produce(w.Event("acme", awkward, 2)) }
	}},
	{name: "a parked order", cause: "parked", group: ".apply.main", evidence: "no such customer", plant: func(w *watched, _ *instance) func() {
		mend := w.answersUntilCured(refuse("/", "bad-order", http.StatusBadRequest, "no such customer"))
		w.Produce(w.Event("acme", "bad-order", 1), w.Event("acme", "bad-order", 2))
		return func() {
			mend()
			w.must("resume", "bad-order", "--tenant", "acme")
		}
	}},
	{name: "a quota", cause: "quota", group: ".apply.main", evidence: `"acme" is over its quota`, plant: func(w *watched, _ *instance) func() {
		w.must("admit", "--quota", "acme=1")
		return func() { w.must("admit", "--quota", "acme=off") }
	}},
	{name: "dead workers", cause: "workers_down", group: ".work.", evidence: "Waiting jobs", prepare: addWorker, plant: func(_ *watched, worker *instance) func() {
		worker.kill()
		return nil
	}},
	{name: "workers that fail every job", cause: "workers_failing", group: ".work.", evidence: "no mail today", prepare: addWorker, plant: func(w *watched, _ *instance) func() {
		return w.answersUntilCured(refuse("/jobs", "", http.StatusInternalServerError, "no mail today"))
	}},
	{name: "a stuck processor", cause: "stalled", group: ".count", evidence: "has not moved",
		prepare: func(w *watched) *instance {
			w.CreateTopic(w.Source+"-counted", 1, nil)
			return w.launch(os.Args[0], "counter", "--source", w.Source+"-counted", "--output", w.Output, "--hang-at", "0")
		},
		plant: func(w *watched, _ *instance) func() {
			w.Produce(&kgo.Record{Topic: w.Source + "-counted", Key: []byte("k"), Value: []byte("1")})
			return nil
		}},
	{name: "retention about to bite", cause: "retention", group: ".rekey", evidence: "retention.ms is 10m0s", plant: func(w *watched, _ *instance) func() {
		if _, err := w.Admin.AlterTopicConfigs(w.T.Context(), []kadm.AlterConfig{{Name: "retention.ms", Value: new("600000")}}, w.Source); err != nil {
			w.T.Fatal(err)
		}
		w.rekey.stop()
		return func() { w.rekey.start(w.Conn.Brokers) }
	}},
}

func TestHealthNamesEachTrouble(t *testing.T) {
	t.Parallel()
	for _, c := range troubles {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			w, parts := newWatched(t, 4), 3
			w.feed(func(n int) *kgo.Record { return w.Event("acme", fmt.Sprint("o-", n/2), n%2+1) })
			var part *instance
			if c.prepare != nil {
				part, parts = c.prepare(w), 4
			}
			w.awaitWell(parts)
			page := w.page(t)

			cure, planted := c.plant(w, part), time.Now()
			names := func(v tooltest.HealthVerdict) bool {
				return v.State == "unwell" && slices.ContainsFunc(v.Findings[:1], func(f tooltest.HealthFinding) bool {
					return string(f.Cause) == c.cause && strings.HasPrefix(f.Group, w.Config.Name+c.group) && strings.Contains(f.Summary+f.Detail, c.evidence)
				})
			}
			finding := w.await("the trouble is named first", names).Findings[0]
			served := time.Since(planted)
			if page != nil {
				page.See("#verdict", "Not well", finding.Cause.Words(), c.evidence)
				t.Logf("on the page after %v", time.Since(planted).Round(time.Second))
			}
			out, status := w.orderly("status")
			t.Logf("served after %v, and printed after %v:\n%s", served.Round(time.Second), time.Since(planted).Round(time.Second), out)
			if status != 3 || !strings.Contains(out, finding.Cause.Words()+": ") || !strings.Contains(out, c.evidence) {
				t.Errorf("status exited %d, or does not name the trouble", status)
			}
			if took := time.Since(planted); took > noticeWithin {
				t.Errorf("it took %v", took)
			}
			if series := fmt.Sprintf(`orderly_health_finding{cause=%q,group=%q`, c.cause, finding.Group); !bytes.Contains(w.get("/metrics"), []byte(series)) {
				t.Errorf("no metric %s", series)
			}
			if answer := w.follow(finding.Command); c.cause == "gap" && !strings.Contains(answer, "missing  2") {
				t.Errorf("%s does not explain the order:\n%s", finding.Command, answer)
			}
			if cure != nil {
				cure()
				w.awaitWell(parts)
			}
		})
	}
}

// follow pastes a finding's next command into a shell.
func (w *watched) follow(next string) (answer string) {
	w.T.Helper()
	if next == "" {
		return ""
	}
	shell := exec.CommandContext(w.T.Context(), "sh", "-c", `PATH="$0:$PATH" ORDERLY_WINDOW=1s; export ORDERLY_WINDOW; `+next, binDir)
	out, err := shell.CombinedOutput()
	if err != nil && shell.ProcessState.ExitCode() != 3 || len(out) == 0 {
		w.T.Errorf("%s: %v\n%s", next, err, out)
	}
	return string(out)
}

// The workload has reordering, duplicates and a hot tenant, and none of them is a trouble.
func TestHealthRaisesNothingOnAHealthyPipeline(t *testing.T) {
	t.Parallel()
	w := newWatched(t, 64)
	w.worker()
	newCounter(w.Pipeline, "--session-timeout", "10s").start(w.Conn.Brokers)
	w.awaitWell(5)
	page := w.page(t)

	watch := exec.Command(command(t, "orderly"), append([]string{"status", "--watch", "--json"}, w.Flags()...)...)
	var lines bytes.Buffer
	watch.Stdout, watch.SysProcAttr = &lines, diesWithTheTest()
	if err := watch.Start(); err != nil {
		t.Fatal(err)
	}
	spec := load.Default()
	spec.Rate, spec.Events, spec.Live, spec.Disorder = *healthyRate, int64(healthyFor.Seconds())*int64(*healthyRate), *healthyRate/5, 0.2
	produced := make(chan error, 1)
	go func() {
		_, err := spec.Produce(t.Context(), w.Client, w.Source)
		produced <- err
	}()
	var verdicts []tooltest.HealthVerdict
	for loaded := true; loaded; {
		select {
		case err := <-produced:
			if err != nil {
				t.Error(err)
			}
			loaded = false
		case <-time.After(time.Second):
			verdicts = append(verdicts, w.served())
			if page != nil {
				page.Assert(`$("#headline strong").innerText === "Well" || $("#headline").innerText`)
			}
		}
	}
	served := len(verdicts)
	_ = watch.Process.Signal(syscall.SIGTERM) // Wait has the result
	if err := watch.Wait(); err != nil {
		t.Errorf("status --watch: %v", err)
	}
	for line := range bytes.Lines(lines.Bytes()) {
		verdicts = append(verdicts, w.decode(line))
	}
	var longest float64
	var held int64
	for _, v := range verdicts {
		if v.State != "well" {
			t.Errorf("at %v: %+v", v.At, v.Findings)
			continue
		}
		for _, p := range v.Parts {
			longest, held = max(longest, p.Lag.Seconds), max(held, p.Waiting.Held)
		}
	}
	t.Logf("%d events, %d verdicts of the server and %d of status; lag up to %.1f s, and up to %d events held", spec.Events, served, len(verdicts)-served, longest, held)
	if len(verdicts) == served || held == 0 {
		t.Error("status printed nothing, or no event was ever seen to wait")
	}
}
