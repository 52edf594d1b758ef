package work

import (
	"context"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
)

// histogram counts durations in steps of 9%, from a millisecond up.
type histogram map[int]int64

const stepsPerDoubling = 8

func (h *histogram) add(d time.Duration) {
	h.put(int(math.Ceil(stepsPerDoubling*math.Log2(max(d.Seconds()*1000, 1)))), 1)
}

func (h *histogram) put(step int, n int64) {
	if *h == nil {
		*h = histogram{}
	}
	(*h)[step] += n
}

func (h *histogram) p99() time.Duration {
	var total, below int64
	for _, n := range *h {
		total += n
	}
	for _, step := range slices.Sorted(maps.Keys(*h)) {
		below += (*h)[step]
		if below*100 >= total*99 {
			return time.Duration(math.Exp2(float64(step)/stepsPerDoubling) * float64(time.Millisecond))
		}
	}
	return 0
}

// Path is one of a migration's two ways to run a job.
type Path string

// The paths.
const (
	// Direct is the consumer group's.
	Direct Path = "direct"
	// Shared is the share group's.
	Shared Path = "shared"
)

// Tally is what one path has done.
type Tally struct {
	Attempts    int64 `json:"attempts"`
	Errors      int64 `json:"errors"`
	Done        int64 `json:"done"`
	Duplicates  int64 `json:"duplicates"`
	Quarantined int64 `json:"quarantined"`

	latency histogram
}

// P99 returns the 99th percentile of the time from a job's timestamp until it was done, rounded up by at most 9%.
func (t *Tally) P99() time.Duration { return t.latency.p99() }

func (t *Tally) note(outcome string, age time.Duration) {
	t.Attempts++
	switch outcome {
	case done:
		t.Done++
		t.latency.add(age)
	case duplicate:
		t.Duplicates++
	default:
		t.Errors++
	}
}

// report is a record of the tally topic: what a process has done since its last one.
type report struct {
	Format int  `json:"format"`
	Path   Path `json:"path"`
	Tally
	Latency histogram `json:"latency"`
	// Unready is true if the process has stopped, or fails every job.
	Unready bool `json:"unready,omitempty"`
}

const reportFormat = 1

func (t *Tally) merge(r *report) {
	t.Attempts, t.Errors, t.Done = t.Attempts+r.Attempts, t.Errors+r.Errors, t.Done+r.Done
	t.Duplicates, t.Quarantined = t.Duplicates+r.Duplicates, t.Quarantined+r.Quarantined
	for step, n := range r.Latency {
		t.latency.put(step, n)
	}
}

type tallier struct {
	mu    sync.Mutex
	tally Tally
}

func (t *tallier) add(edit func(*Tally)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	edit(&t.tally)
}

func (t Team) tallyTopic() string { return t.Stage() + "-tally" }

// publish reports to the tally topic each second, and once more when ctx ends. A worker does so even when it is idle,
// to show that it lives.
func (r *runner) publish(ctx context.Context, path Path, status func() pipeline.Status) {
	for last := false; !last; {
		last = wait.Sleep(ctx, time.Second) != nil
		var taken Tally
		r.metrics.tally.add(func(t *Tally) { taken, *t = *t, Tally{} })
		if taken.Attempts+taken.Quarantined == 0 && (last || path == Direct) {
			continue
		}
		state := status().State
		unready := last || state != running && state != joining
		value, _ := json.Marshal(report{Format: reportFormat, Path: path, Tally: taken, Latency: taken.latency, Unready: unready}) // plain fields
		send, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWrites)
		r.cluster.Client.Produce(send, &kgo.Record{Topic: r.tallyTopic(), Value: value}, func(_ *kgo.Record, err error) {
			if err != nil {
				r.warn("the migration's gates will miss some jobs", "topic", r.tallyTopic(), "error", err)
			}
			cancel()
		})
		<-send.Done()
	}
}
