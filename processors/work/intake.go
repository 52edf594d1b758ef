package work

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/outage"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/processors/work/internal/share"
)

// runnable is the last delivery of a record on which its job is run. A later one shows that its workers went
// without a word, and serves only to copy the job to the repair topic.
const runnable = 2

// intake turns one member's records into jobs.
type intake struct {
	*Worker
	subscription *subscription
}

func (in intake) Reserve() int                 { return in.dispatcher.reserve(in.sideOf(in.subscription)) }
func (in intake) Unreserve(n int)              { in.dispatcher.add(nil, n) }
func (in intake) Settled(ack share.Ack, n int) { in.metrics.confirmed(ack, n) }
func (in intake) Lost(n int)                   { in.metrics.count(in.metrics.timeouts, n) }

func (in intake) Finished(partition int32, spans []receipts.Span) {
	in.receipts.Note(in.subscription.page(partition), spans...)
}

func (in intake) Take(records []*share.Record, reserved int) {
	defer in.dispatcher.change(func() { in.dispatcher.fetching-- })
	var repairs []formats.Repair
	var repairLocks []*share.Record
	jobs, now := make([]*job, 0, len(records)), time.Now()
	all := make([]job, len(records))
	for i, r := range records {
		j := &all[i]
		j.Record, j.lock, j.acquired = original(r.Record), r, now
		j.subscription, j.partition, j.offset = in.subscription, r.Partition, r.Offset
		err := r.Err
		if err == nil && in.subscription.topic == in.repairs {
			var repair formats.Repair
			repair, err = readRequeued(r.Value, j)
			if err == nil && repair.Action != formats.Command {
				repairs, repairLocks = append(repairs, repair), append(repairLocks, r)
				continue
			}
		}
		if in.admit(j, err) {
			jobs = append(jobs, j)
		}
	}
	if len(repairs) > 0 {
		in.save(func() {
			if in.repair(in.writes, repairs) == nil {
				for _, r := range repairLocks {
					r.Settle(share.Accept)
				}
			}
		})
	}
	in.metrics.count(in.metrics.acquired, len(records))
	in.dispatcher.markProbes(in.sideOf(in.subscription), jobs)
	if !in.dispatcher.add(jobs, reserved) {
		for _, j := range jobs {
			in.background(func() { in.giveBack(j) })
		}
	}
}

func (w *Worker) sideOf(f *subscription) side {
	if f == w.subscriptions[repairSide] {
		return repairSide
	}
	return sourceSide
}

// admit reports whether a job may run, and otherwise starts saving it.
func (w *Worker) admit(j *job, unreadable error) bool {
	earlier := j.lock.Delivery - 1
	j.Deliveries += j.lock.Delivery
	j.Attempts += earlier
	refusal := w.identify(w.running, j)
	switch {
	case unreadable != nil:
		w.save(func() {
			w.reject(j, reasons.Unreadable, fmt.Sprintf("%v; produce the job again and discard this entry", unreadable))
		})
	case refusal != nil && refusal.Transient:
		w.background(func() { w.giveBack(j) })
	case refusal != nil:
		w.save(func() { w.reject(j, refusal.Reason, refusal.Message) })
	case j.lock.Delivery > runnable:
		// Its last worker went without a word. Whether this job was the cause shows when it runs alone.
		j.Suspect = true
		w.save(func() {
			if !w.requeue(j) {
				w.reject(j, reasons.Crash, "its workers keep stopping, and it is too large for "+w.repairs.Name)
			}
		})
	default:
		j.Strikes += earlier
		if j.Attempts > 0 {
			j.rejections = w.health.recall(j.id(w.Stage()))
		}
		return true
	}
	return false
}

// save runs a write while no job starts.
func (w *Worker) save(write func()) { w.spawn(&w.dispatcher.saving, write) }

// background runs something for a job that is held but needs no worker.
func (w *Worker) background(wait func()) { w.spawn(&w.dispatcher.waiting, wait) }

func (w *Worker) spawn(count *int, task func()) {
	w.dispatcher.change(func() { *count++ })
	go func() {
		defer w.dispatcher.change(func() { *count-- })
		task()
	}()
}

// reject archives a job once the quarantine has it.
func (w *Worker) reject(j *job, reason, message string) {
	if w.quarantineJob(w.writes, j, reason, message) == nil {
		j.lock.Settle(share.Reject)
	}
}

// requeue accepts a job's record once the repair topic has its copy. It reports false if the job is too large.
func (w *Worker) requeue(j *job) bool {
	w.rememberRejections(j)
	record := w.requeued(j)
	if record != nil && w.produce(w.writes, []*kgo.Record{record}) == nil {
		j.lock.Settle(share.Moved)
	}
	return record != nil
}

// giveBack lets any worker have a job: by a release while the next delivery can still run and tells the job's
// history, and otherwise by a copy. It reports false if the job is still held.
func (w *Worker) giveBack(j *job) bool {
	if j.retrial != nil {
		return true // the quarantine has it
	}
	if j.lock.Delivery < runnable && j.tries <= 1 {
		w.rememberRejections(j)
		j.lock.Settle(share.Release)
		return true
	}
	return !j.lock.Guard(nil) || w.requeue(j)
}

func (w *Worker) rememberRejections(j *job) {
	if j.rejections != (outage.Suspect{}) {
		w.health.remember(j.id(w.Stage()), j.rejections)
	}
}
