package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/state/store"
)

const (
	// writeBytes of records are sent ahead of their commit, while they are still in the processor's cache.
	// commitBytes of rows and turns end a transaction under a backlog. Lanes stop at twice as much of either.
	writeBytes, commitBytes = 2 << 20, 16 << 20
	// maxLinger bounds how long a transaction stays open under a backlog.
	maxLinger = 500 * time.Millisecond
	// minRest lets the broker write a transaction's markers. It backs off for 20 ms if the next comes sooner.
	minRest, maxRest = 5 * time.Millisecond, 250 * time.Millisecond
	// slowCommit is the length from which commits get at most a third of the time.
	slowCommit = 20 * time.Millisecond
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
}

// loop commits as soon as there is work, so latency is low when little comes. A transaction costs the broker the
// same at any size, so it waits for more while the stage is behind, and rests longer when commits are slow.
func (c *committer) loop(stop <-chan struct{}) error {
	var pace pace
	for rested := time.Now(); ; {
		select {
		case <-stop:
			return nil
		case <-c.harvestable:
		}
		err := c.linger(stop, rested)
		began := time.Now()
		if err == nil {
			err = c.commit()
		}
		if err != nil {
			c.tally("aborts", 1)
			return err
		}
		rested = time.Now().Add(pace.restAfter(time.Since(began)))
	}
}

// pace is how long the last commits took. The shortest counts, so that one pause of the broker does not
// delay the next commit too.
type pace [3]time.Duration

func (p *pace) restAfter(took time.Duration) time.Duration {
	*p = pace{p[1], p[2], took}
	usual := slices.Min(p[:])
	return min(max(2*usual*min(usual, slowCommit)/slowCommit, minRest), maxRest)
}

func (c *committer) linger(stop <-chan struct{}, rested time.Time) error {
	rest, limit := time.After(time.Until(rested)), time.After(maxLinger)
	for (rest != nil || c.lanesBehind.Load() > 0) && c.uncommitted.Load() < commitBytes {
		if c.unsent.Load() >= writeBytes {
			if err := c.writeAhead(); err != nil {
				return err
			}
		}
		select {
		case <-c.harvestable:
		case <-rest:
			rest = nil
		case <-limit:
			return nil
		case <-stop:
			return nil
		}
	}
	return nil
}

// writeAhead sends the records that are behind the watermarks. Their rows and offsets follow in the commit.
func (c *committer) writeAhead() error {
	var outboxes []*kafka.Outbox
	for _, l := range c.lanes {
		cut := c.cuts[l.number]
		l.mu.Lock()
		cut.out, l.ready.out = l.ready.out, kafka.Outbox{}
		l.unsent.Add(-l.ready.outBytes.take())
		l.mu.Unlock()
		outboxes = append(outboxes, &cut.out)
	}
	return c.write(outboxes)
}

func (c *committer) write(outboxes []*kafka.Outbox) error {
	for _, l := range c.lanes {
		l.nudge()
	}
	// A stop does not interrupt a write or a commit, which have their own time limit.
	return c.writer.Write(context.Background(), outboxes)
}

func (c *committer) commit() error {
	began := time.Now()
	var taken []*lane
	var row kafka.Packed
	var outboxes []*kafka.Outbox
	offsets := kafka.Offsets{}
	for _, l := range c.lanes {
		cut := c.cuts[l.number]
		if !l.cut(cut) {
			continue
		}
		taken, outboxes = append(taken, l), append(outboxes, &cut.out)
		for i := range cut.changes {
			if change := &cut.changes[i]; change.Needed {
				row.Reset()
				row.Add(tableOutput, l.number, []byte(change.Key), change.Value, nil)
				cut.out.Append(&row)
			}
		}
		// Unchanged offsets go too: a timer writes without consuming, and only offsets are fenced.
		for input, next := range cut.next {
			if next >= 0 {
				offsets.Set(c.inputs[input].Topic, l.number, next)
			}
		}
	}
	if len(taken) == 0 {
		return nil
	}
	if err := c.write(outboxes); err != nil {
		return err
	}
	c.writer.Note = c.report(c.writer.Instance())
	if err := c.writer.Commit(context.Background(), offsets); err != nil {
		return err
	}
	c.tally("commits", 1)
	for _, l := range taken {
		if err := c.acknowledge(l, c.cuts[l.number], began); err != nil {
			return err
		}
	}
	return nil
}

// cut swaps the lane's harvest with an empty one, if it has any.
func (l *lane) cut(into *cut) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.ready.some {
		return false
	}
	into.harvest, l.ready = l.ready, harvest{next: slices.Clone(l.ready.next), stride: l.ready.records / latencySamples}
	if l.table != nil {
		into.changes = l.table.Take(into.changes[:0])
	}
	l.unsent.Add(-into.outBytes.take())
	l.uncommitted.Add(-into.turnBytes.take())
	l.committing = true
	return true
}

// acknowledge lets the disk and the counters see what Kafka has committed.
func (c *committer) acknowledge(l *lane, cut *cut, began time.Time) (err error) {
	if len(cut.changes) > 0 {
		err = l.table.Committed(cut.changes, c.writer.Next(tableOutput, l.number), began)
	}
	c.track(l.number, cut.next, c.writer)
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
	clear(cut.changes)
	cut.changes = cut.changes[:0]
	return err
}
