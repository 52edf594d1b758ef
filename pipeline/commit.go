package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/state/store"
)

const (
	// commitBytes is the size of a transaction under a backlog. Lanes stop at twice as much.
	commitBytes = 16 << 20
	// maxLinger bounds the wait for that size.
	maxLinger = 250 * time.Millisecond
	// commitGap and offsetGap are the least time between the starts of two commits, with records and without.
	commitGap, offsetGap = 5 * time.Millisecond, 25 * time.Millisecond
)

// committer takes what is behind every lane's watermark into one transaction at a time.
type committer struct {
	*session
	writer *kafka.Writer
	cuts   map[int32]*cut
}

// cut is one lane's part of a commit.
type cut struct {
	harvest
	changes []store.Change
	// lastRow is the index of its last table record among the commit's records, or -1.
	lastRow int
}

// loop commits whenever the last commit has ended and there is work, so latency is low when the stage keeps up.
// While it is behind, it waits for more, since a transaction costs the broker the same at any size.
func (c *committer) loop(stop <-chan struct{}) error {
	for {
		select {
		case <-stop:
			return nil
		case <-c.harvestable:
		}
		c.linger(stop)
		began := time.Now()
		wrote, err := c.commit()
		if err != nil {
			return err
		}
		gap := offsetGap
		if wrote {
			gap = commitGap
		}
		if c.uncommitted.Load() < commitBytes {
			_ = kafka.Sleep(c.admitting, gap-time.Since(began)) // a stop needs no gap
		}
	}
}

func (c *committer) linger(stop <-chan struct{}) {
	limit := time.NewTimer(maxLinger)
	defer limit.Stop()
	for c.lanesBehind.Load() > 0 && c.uncommitted.Load() < commitBytes {
		select {
		case <-c.harvestable:
		case <-limit.C:
			return
		case <-stop:
			return
		}
	}
}

// commit reports whether it wrote any records.
func (c *committer) commit() (bool, error) {
	began := time.Now()
	var taken []*lane
	var outboxes []*kafka.Outbox
	offsets, records := kafka.Offsets{}, 0
	for _, l := range c.lanes {
		cut := c.cuts[l.number]
		if !l.cut(cut) {
			continue
		}
		taken, outboxes = append(taken, l), append(outboxes, &cut.out)
		cut.lastRow = -1
		for i := range cut.changes {
			if change := &cut.changes[i]; change.Needed() {
				cut.lastRow = records + cut.out.Len()
				cut.out.Add(tableOutput, l.number, []byte(change.Key), change.Value, nil)
			}
		}
		records += cut.out.Len()
		// Unchanged offsets go too: a timer writes without consuming, and only offsets are fenced.
		for input, next := range cut.next {
			if next >= 0 {
				offsets.Set(c.inputs[input].Topic, l.number, next)
			}
		}
	}
	if len(taken) == 0 {
		return false, nil
	}
	for _, l := range c.lanes {
		l.nudge()
	}
	c.writer.Note = c.report(c.writer.Instance())
	// A stop does not interrupt a commit, which has its own time limit.
	if err := c.writer.Commit(context.Background(), outboxes, offsets); err != nil {
		c.tally("aborts", 1)
		return false, err
	}
	c.tally("commits", 1)
	for _, l := range taken {
		if err := c.acknowledge(l, c.cuts[l.number], began); err != nil {
			return false, err
		}
	}
	return records > 0, nil
}

// cut swaps the lane's harvest with an empty one, if it has any.
func (l *lane) cut(into *cut) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.ready.some {
		return false
	}
	into.harvest, l.ready = l.ready, harvest{out: into.out, next: slices.Clone(l.ready.next), stride: l.ready.records / latencySamples}
	if l.table != nil {
		into.changes = l.table.Take(into.changes[:0])
	}
	l.uncommitted.Add(-into.bytes)
	l.committing = true
	return true
}

// acknowledge lets the disk and the counters see what Kafka has committed.
func (c *committer) acknowledge(l *lane, cut *cut, began time.Time) (err error) {
	if len(cut.changes) > 0 {
		var next int64
		if cut.lastRow >= 0 {
			next = c.writer.Next(cut.lastRow)
		}
		err = l.table.Committed(cut.changes, next, began)
	}
	c.tallyLane(l.number, &cut.harvest)
	for _, born := range cut.born {
		c.config.Observer.Latency(c.group, time.Since(born))
	}
	for _, v := range cut.visits {
		v.committed()
	}
	l.mu.Lock()
	l.committed, l.committing = cut.next, false
	l.mu.Unlock()
	cut.out.Reset()
	clear(cut.changes)
	cut.changes = cut.changes[:0]
	return err
}
