package health

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/lag"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/sharegroup"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
)

var defaults = judge{Limits: Limits{}.withDefaults()}

func causes(r report) (found []Cause) {
	for _, f := range conclude("", nil, r.findings).Findings {
		found = append(found, f.Cause)
	}
	return found
}

func TestWhatIsFoundInAStage(t *testing.T) {
	now := time.Now()
	ago := func(seconds time.Duration) time.Time { return now.Add(-seconds * time.Second) }
	old := lag.Backlog{Events: 5, Age: time.Minute, Waited: time.Minute}
	waits := func(kind formats.QueueKind, reason string, seconds time.Duration) []catalog.Wait {
		return []catalog.Wait{{WaitClass: catalog.WaitClass{Kind: kind, Reason: reason}, Keys: 1, Since: ago(seconds)}}
	}
	type scene struct {
		*subject
		*stageFacts
		one *instance
		in  *input
	}
	for name, c := range map[string]struct {
		change func(scene)
		want   []Cause
	}{
		"all is well":                {func(scene) {}, nil},
		"ordinary reordering":        {func(s scene) { s.one.Waits = waits(formats.Held, reasons.Gap, 3) }, nil},
		"a delay that is meant":      {func(s scene) { s.one.Waits = waits(formats.Blocked, reasons.LowPriority, 600) }, nil},
		"a processor's own holding":  {func(s scene) { s.one.Waits = waits(formats.Held, "delay", 600) }, nil},
		"one refused call":           {func(s scene) { s.in.failure = &catalog.Failure{Since: ago(2), At: now} }, nil},
		"a failure that is over":     {func(s scene) { s.in.failure = &catalog.Failure{Since: ago(90), At: ago(60)} }, nil},
		"one restart":                {func(s scene) { s.one.Restarts = &catalog.Failure{Since: now, At: now} }, nil},
		"a brief throttle at start":  {func(s scene) { s.one.Window, s.one.Throttled = 2*time.Second, time.Second }, nil},
		"a standstill over markers":  {func(s scene) { s.one.Stuck = &catalog.Stuck{Since: ago(60)} }, nil},
		"an unreadable group":        {func(s scene) { s.err = errors.New("denied") }, []Cause{Unchecked}},
		"an unreadable input":        {func(s scene) { s.in.err = errors.New("denied") }, []Cause{Unchecked}},
		"an unreadable retention":    {func(s scene) { s.in.retention.err = errors.New("denied") }, []Cause{Unchecked}},
		"an older release":           {func(s scene) { s.instances = nil }, []Cause{Unchecked}},
		"a partition with no report": {func(s scene) { s.one.Partitions = 1 }, []Cause{Unchecked}},
		"a rebalance":                {func(s scene) { s.rebalancing = true }, []Cause{Unchecked}},
		"a frozen member":            {func(s scene) { s.one.silence = time.Minute }, []Cause{StageDown}},
		"a handback":                 {func(s scene) { s.standsBy, s.members = true, 0 }, []Cause{StandingBy}},
		"a long restore":             {func(s scene) { s.one.Starting, s.one.Joined = "restoring state", ago(60) }, []Cause{Stalled, Unchecked}},
		"restart after restart":      {func(s scene) { s.one.Restarts = &catalog.Failure{Since: ago(30), At: now} }, []Cause{Stalled}},
		"one order that keeps failing": {
			func(s scene) { s.one.Waits = waits(formats.Blocked, pipeline.ReasonRetrying, 60) }, []Cause{Retrying}},
		"a sink that never answers": {func(s scene) { s.one.Stuck = &catalog.Stuck{Since: ago(60), Unfinished: true} }, []Cause{SinkSlow}},
		"lag with an idle sink":     {func(s scene) { s.in.Backlog = old }, []Cause{Lagging}},
		"a replay":                  {func(s scene) { s.in.Backlog, s.replay = old, &topology.Replay{Partitions: 2} }, []Cause{Replaying}},
		"deleted input":             {func(s scene) { s.in.deleted = 3 }, []Cause{DataLost}},
		"a truncated input":         {func(s scene) { s.in.vanished = 3 }, []Cause{DataLost}},
		"a week of retention":       {func(s scene) { s.in.Backlog, s.in.retention.time = old, 168*time.Hour }, []Cause{Lagging}},
		"retention by size": {
			func(s scene) { s.in.Backlog, s.in.Bytes, s.in.retention.bytes = old, 600, 1000 }, []Cause{Retention, Lagging}},
		"a hanging transaction": {func(s scene) { s.in.open = &openTransaction{since: ago(600)} }, []Cause{Stalled}},
	} {
		s := subject{
			Stage: &catalog.Stage{Group: "g", Table: "t", Topics: map[string]catalog.Topic{"t": {Partitions: 2}}},
			kind:  Apply, applier: topology.Applier{ID: "main", Sink: "http://sink"},
		}
		facts := stageFacts{at: now, members: 1, instances: []instance{{Vitals: catalog.Vitals{At: now, Partitions: 2}}}, inputs: []input{{topic: "in"}}}
		c.change(scene{&s, &facts, &facts.instances[0], &facts.inputs[0]})
		r := defaults.stage(s, facts)
		if got := causes(r); !slices.Equal(got, c.want) || (r.conclude().State == Well) != (c.want == nil) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestWhatIsFoundInWorkers(t *testing.T) {
	for name, c := range map[string]struct {
		snapshot sharegroup.Snapshot
		waited   time.Duration
		want     []Cause
	}{
		"a long job":       {sharegroup.Snapshot{Members: 1, Reported: 1, Live: 1}, time.Minute, nil},
		"an old backlog":   {sharegroup.Snapshot{Members: 1, Reported: 1, Live: 1}, time.Hour, []Cause{Lagging}},
		"an older release": {sharegroup.Snapshot{Members: 1}, 0, []Cause{Unchecked}},
		"killed":           {sharegroup.Snapshot{Members: 1, Reported: 1}, 0, []Cause{WorkersDown}},
		"throttled":        {sharegroup.Snapshot{Members: 1, Reported: 1, Live: 1, Throttled: 0.9}, 0, []Cause{Throttled}},
	} {
		facts := workerFacts{Snapshot: &c.snapshot, inputs: []input{{topic: "jobs", Backlog: lag.Backlog{Events: 1, Waited: c.waited}}}}
		if got := causes(defaults.workers(subject{Stage: &catalog.Stage{Group: "g"}, kind: Workers}, facts)); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAVerdictThatHasGoneStaleIsUnknown(t *testing.T) {
	m := NewMonitor(nil, pipeline.Address{}, Limits{})
	first := m.Latest()
	m.latest.Store(&Verdict{State: Well, At: time.Now().Add(-time.Minute)})
	if first.State != Unknown || m.Latest().State != Unknown {
		t.Errorf("before the first check %+v, and long after the last %+v", first, m.Latest())
	}
}

func TestTheAlertsAndTheManualNameOnlyWhatExists(t *testing.T) {
	m := NewMonitor(nil, pipeline.Address{}, Limits{})
	twice := Finding{Cause: Stalled, State: Unwell, Group: "g"}
	m.latest.Store(new(conclude("orders", []Part{{Group: "g", Lag: new(Lag), Jobs: new(Jobs)}}, []Finding{twice, twice})))
	scrape := httptest.NewRecorder()
	m.Metrics().ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	read := func(path string) string {
		text, err := os.ReadFile("../../../../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	rules, manual := read("deploy/monitoring/health.yaml"), read("docs/status.md")
	for _, metric := range regexp.MustCompile(`orderly_\w+`).FindAllString(rules+manual, -1) {
		if !strings.Contains(scrape.Body.String(), "\n"+metric+"{") {
			t.Errorf("%s is not exported:\n%s", metric, scrape.Body)
		}
	}
	for _, match := range regexp.MustCompile(`cause[=!]~"(.*?)"`).FindAllStringSubmatch(rules, -1) {
		for cause := range strings.SplitSeq(match[1], "|") {
			if !slices.Contains(Causes, Cause(cause)) {
				t.Errorf("an alert matches the unknown cause %s", cause)
			}
		}
	}
	for _, cause := range Causes {
		if !strings.Contains(manual, "| `"+string(cause)+"` |") {
			t.Errorf("the manual lacks the cause %s", cause)
		}
	}
}
