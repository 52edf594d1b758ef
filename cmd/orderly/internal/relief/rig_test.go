package relief_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/plan"
	"github.com/orderly/orderly/cmd/orderly/internal/relief"
	"github.com/orderly/orderly/cmd/orderly/internal/reset"
	"github.com/orderly/orderly/cmd/orderly/internal/seek"
	engine "github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/repair"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

type commands struct {
	Admit      relief.Admit      `cmd:""`
	Handback   relief.Handback   `cmd:""`
	Route      relief.Route      `cmd:""`
	Quarantine repair.Quarantine `cmd:""`
	Resume     repair.Resume     `cmd:""`
	Skip       repair.Skip       `cmd:""`
	Reset      reset.Command     `cmd:""`
	Seek       seek.Command      `cmd:""`
	Plan       plan.Command      `cmd:""`
}

// The ways to read a source.
const (
	rekeyed  = "rekey"
	inPlace  = "in place"
	noTopics = "no topics"
)

type rig struct {
	*stagetest.Pipeline
	layout string
	// events is how the stages read the source, and oldGroup the consumer that they replace.
	events   intake.Config
	oldGroup string
}

func newRig(t *testing.T, layout string, partitions int32) *rig {
	t.Parallel()
	p := stagetest.New(t, partitions)
	return &rig{p, layout, p.Rekey().Events, p.Config.Name + "-old"}
}

func inLayouts(t *testing.T, test func(*rig), layouts ...string) {
	t.Parallel()
	for _, layout := range layouts {
		t.Run(layout, func(t *testing.T) { test(newRig(t, layout, 2)) })
	}
}

func (r *rig) stages(to apply.Config) []stagetest.Opener {
	if r.layout == rekeyed {
		first := r.Rekey()
		first.Events = r.events
		return []stagetest.Opener{first, to}
	}
	to.InPlace.Config, to.InPlace.NoTopics = r.events, r.layout == noTopics
	return []stagetest.Opener{to}
}

func (r *rig) start(to apply.Config) *stagetest.Running { return r.Start(r.stages(to)...) }

func (r *rig) into(l *ledger) apply.Config {
	return apply.Config{Stage: r.Config, Custom: l, CustomName: "ledger"}
}

func (r *rig) check(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Fatal(err)
	}
}

func (r *rig) try(line string) stagetest.Result {
	return stagetest.Command[commands](r.T, "", append(strings.Fields(line), r.Flags()...)...)
}

// run runs a command line, and checks its exit status and phrases of what it wrote.
func (r *rig) run(status int, line string, phrases ...string) string {
	r.T.Helper()
	got := r.try(line)
	if got.Status != status || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(got.Out+got.Err, p) }) {
		r.T.Fatalf("%s: %+v; want status %d and %q", line, got, status, phrases)
	}
	return got.Out
}

func (r *rig) audit(want engine.Counts) {
	r.T.Helper()
	report, err := engine.Run(r.T.Context(), engine.Config{Address: r.Config.Address})
	r.check(err)
	if report.Counts != want {
		r.T.Fatalf("audit %+v, want %+v", report, want)
	}
}

func (r *rig) awaitVersions(want string) {
	r.T.Helper()
	testenv.Eventually(r.T, "the output "+want, func() bool { return fmt.Sprint(r.Versions(r.Output)) == want })
}

func (r *rig) typed(order string, version int, kind string) *kgo.Record {
	return r.Raw("t", fmt.Sprintf(`{"tenant_id":"t","order_id":%q,"version":%d,"event_id":"e%[2]d","type":%q}`, order, version, kind))
}

func (r *rig) offsets(offset int64) (offsets kadm.Offsets) {
	offsets.AddOffset(r.Source, 0, offset, -1)
	return offsets
}

// ledger is a sink that is not idempotent, so it shows every repeat.
type ledger struct {
	mu sync.Mutex
	// cost is how long an event takes, and refused the payloads that it will not take.
	cost    time.Duration
	refused string
	events  []entry
}

type entry struct {
	Order   string `json:"order_id"`
	Version int    `json:"version"`
}

func (*ledger) Open(context.Context, sink.Stream) (sink.Limits, error) {
	return sink.Limits{Batch: 1, Workers: 32}, nil
}

func (*ledger) Close() error { return nil }

func (l *ledger) Write(ctx context.Context, batch []sink.Event) error {
	return l.take(ctx, batch[0].Payload)
}

func (l *ledger) take(ctx context.Context, payload []byte) (err error) {
	var cost time.Duration
	l.change(func() {
		cost = l.cost
		if l.refused != "" && strings.Contains(string(payload), l.refused) {
			err = fault.Permanent("sink_rejected", errors.New("not this one"))
		}
	})
	var e entry
	if err := errors.Join(err, wait.Sleep(ctx, cost), json.Unmarshal(payload, &e)); err != nil {
		return err
	}
	l.change(func() { l.events = append(l.events, e) })
	return nil
}

func (l *ledger) change(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

func (l *ledger) taken() (events []entry) {
	l.change(func() { events = slices.Clone(l.events) })
	return events
}

func (l *ledger) await(t testing.TB, want string) {
	t.Helper()
	testenv.Eventually(t, "the sink has "+want, func() bool { return len(l.taken()) >= strings.Count(want, "{") })
	if got := fmt.Sprint(l.taken()); got != want {
		t.Fatalf("the sink has %s, want %s", got, want)
	}
}

// repeat calls step in the background until the returned function is called.
func repeat(t testing.TB, step func() error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			if err := step(); err != nil && ctx.Err() == nil {
				t.Error(err)
				return
			}
		}
	})
	t.Cleanup(running.Wait)
	return func() { cancel(); running.Wait() }
}
