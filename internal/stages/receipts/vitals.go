package receipts

import (
	"context"
	"maps"
	"slices"
	"time"
)

const (
	// keptWorkers is how many workers' last reports outlast a shortening. It is above a share group's default size.
	keptWorkers = 256
	// errorLife is how long an error outlasts its report's record, since it can quote a job.
	errorLife = time.Minute
)

// Vitals is how a worker is. It travels with the receipts, which every worker may write and which are trimmed.
type Vitals struct {
	Worker string `json:"worker"`
	// Sequence numbers a worker's reports, since a summary repeats old ones.
	Sequence int64     `json:"sequence"`
	At       time.Time `json:"at"`
	Stopped  bool      `json:"stopped,omitempty"`
	// Joining is true until the broker has answered a fetch.
	Joining bool  `json:"joining,omitempty"`
	Locks   int64 `json:"locks"`
	Totals
	// Error is the last failure, unless a job has succeeded since, or what stopped the worker. Failing is true if every job fails.
	Error   string `json:"error,omitempty"`
	Failing bool   `json:"failing,omitempty"`
	// Erasures counts those whose jobs the worker drops.
	Erasures int `json:"erasures,omitempty"`
	// Throttled is for how long a quota has delayed the worker in the Window before At.
	Window    time.Duration `json:"window"`
	Throttled time.Duration `json:"throttled,omitempty"`
}

// Totals count from a worker's start.
type Totals struct {
	// Executions counts attempts, and the next three count what the broker has confirmed.
	Executions   int64 `json:"executions"`
	Acknowledged int64 `json:"acknowledged"`
	Released     int64 `json:"released"`
	Rejected     int64 `json:"rejected"`
	// Attempts counts finished jobs by the attempts that they took: one, two, and so on. The last also has all above.
	Attempts [6]int64 `json:"attempts"`
}

// Finished counts a job that is done or given up.
func (t *Totals) Finished(attempts int) { t.Attempts[min(max(attempts, 1), len(t.Attempts))-1]++ }

// Add adds another worker's totals.
func (t *Totals) Add(other Totals) {
	t.Executions, t.Acknowledged = t.Executions+other.Executions, t.Acknowledged+other.Acknowledged
	t.Released, t.Rejected = t.Released+other.Released, t.Rejected+other.Rejected
	for i, n := range other.Attempts {
		t.Attempts[i] += n
	}
}

// Report writes a worker's vitals.
func (l *Log) Report(ctx context.Context, v Vitals) error {
	return l.produce(ctx, []receipt{{Vitals: &v}})
}

// Vitals returns each worker's last report that has been read, the newest first.
func (l *Log) Vitals() []Vitals {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.newestVitals()
}

func (l *Log) newestVitals() []Vitals {
	newest := slices.SortedFunc(maps.Values(l.vitals), func(a, b Vitals) int { return b.At.Compare(a.At) })
	for _, v := range newest[min(len(newest), keptWorkers):] {
		delete(l.vitals, v.Worker)
	}
	return newest[:min(len(newest), keptWorkers)]
}

func (l *Log) storeVitals(v *Vitals, offset int64) {
	if v.Sequence >= l.vitals[v.Worker].Sequence {
		l.vitals[v.Worker] = *v
	}
	if v.Error != "" {
		l.lastErrors[v.Erasures] = offset
	}
}

// erasures returns the most that any worker knows of.
func (l *Log) erasures() (most int) {
	for _, v := range l.vitals {
		most = max(most, v.Erasures)
	}
	return most
}

// HasErrorsBefore reports whether the topic, as last read, has an error from before that many erasures. It can quote an
// erased job.
func (l *Log) HasErrorsBefore(erasures int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hasErrorsBefore(erasures)
}

func (l *Log) hasErrorsBefore(erasures int) bool {
	for known, offset := range l.lastErrors {
		if known < erasures && offset >= l.start {
			return true
		}
	}
	return false
}

// keptVitals returns the reports for a summary.
func (l *Log) keptVitals() (kept []receipt) {
	erasures := l.erasures()
	for _, v := range l.newestVitals() {
		if time.Since(v.At) > errorLife || v.Erasures < erasures {
			v.Error = ""
		}
		kept = append(kept, receipt{Vitals: &v})
	}
	return kept
}
