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
	// The flow's allowance lowers both on a cluster that takes less.
	writeBytes, commitBytes = 2 << 20, 16 << 20
	// maxLinger bounds how long a transaction stays open under a backlog.
	maxLinger = 500 * time.Millisecond
	// maxFlush bounds how long a stop or a rebalance waits for a throttle.
	maxFlush = 15 * time.Second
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
	// order has the lanes, first those that the last transaction had no room for.
	order []*lane
}

func newCommitter(s *session, writer *kafka.Writer) *committer {
	c := &committer{session: s, writer: writer, cuts: map[int32]*cut{}}
	for _, l := range s.lanes {
		c.cuts[l.number] = &cut{}
		c.order = append(c.order, l)
	}
	return c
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
		if c.awaitThrottle(stop) {
			return nil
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

// awaitThrottle waits out a quota between transactions, where it costs none of their time.
func (c *committer) awaitThrottle(stop <-chan struct{}) (stopped bool) {
	throttle := c.flow.Throttle()
	if throttle == 0 {
		return false
	}
	select {
	case <-stop:
		return true
	case <-time.After(throttle):
		return false
	}
}

func (c *committer) linger(stop <-chan struct{}, rested time.Time) error {
	rest, limit := time.After(time.Until(rested)), time.After(maxLinger)
	for (rest != nil || c.lanesBehind.Load() > 0) && !c.commitDue() {
		if c.writeDue() {
			if !c.flow.Ample() {
				return nil
			}
			if err := c.writeAhead(); err != nil || !c.flow.Ample() {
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

// writeDue reports whether enough records wait for a write.
func (s *session) writeDue() bool { return s.unsent.Load() >= min(writeBytes, s.flow.Allowance()/2) }

// commitDue reports whether enough rows and turns wait for a commit.
func (s *session) commitDue() bool {
	return s.uncommitted.Load() >= commitBytes || s.unsentRows.Load() >= s.flow.Allowance()/2
}

// backedUp reports whether the lanes must wait for the committer.
func (s *session) backedUp() bool {
	unsent := s.unsent.Load()
	return unsent >= 2*writeBytes || s.uncommitted.Load() >= 2*commitBytes || unsent+s.unsentRows.Load() >= s.flow.Allowance()
}

// writeAhead sends the records that are behind the watermarks. Their rows and offsets follow in the commit.
func (c *committer) writeAhead() error {
	var outboxes []*kafka.Outbox
	var size int64
	for _, l := range c.lanes {
		cut := c.cuts[l.number]
		l.mu.Lock()
		size += l.ready.outBytes.total()
		cut.out, l.ready.out = l.ready.out, kafka.Outbox{}
		l.unsent.Add(-l.ready.outBytes.take())
		l.advance()
		l.mu.Unlock()
		outboxes = append(outboxes, &cut.out)
	}
	return c.write(outboxes, size)
}

func (c *committer) write(outboxes []*kafka.Outbox, size int64) error {
	c.nudgeLanes()
	began, allowance := time.Now(), c.flow.Allowance()
	// A stop does not interrupt a write or a commit, which have their own time limit.
	if err := c.writer.Write(context.Background(), outboxes); err != nil {
		return err
	}
	c.flow.Wrote(size, time.Since(began))
	if c.flow.Allowance() > allowance {
		c.nudgeLanes()
	}
	return nil
}

func (c *committer) nudgeLanes() {
	for _, l := range c.lanes {
		l.nudge()
	}
}

// take cuts the lanes that fit in a transaction. The others go first in the next. Once records are sent ahead,
// every lane must come, since its offsets belong with them.
func (c *committer) take() (taken []*lane, size int64) {
	var left []*lane
	for _, l := range c.order {
		if !c.writer.Open() && size >= 2*c.flow.Allowance() {
			left = append(left, l)
		} else if cutSize, ok := l.cut(c.cuts[l.number]); ok {
			taken, size = append(taken, l), size+cutSize
		}
	}
	if len(left) > 0 {
		c.order = append(left, c.order[:len(c.order)-len(left)]...)
		signal(c.harvestable)
	}
	return taken, size
}

// flush commits what is finished at the end of a session, as far as the cluster takes it in time.
func (c *committer) flush() error {
	deadline := time.Now().Add(min(c.config.DrainTimeout, maxFlush))
	for first := true; ; first = false {
		size, some := c.waiting()
		if !some {
			return nil
		}
		var throttle time.Duration
		if size > 0 {
			throttle = c.flow.Throttle()
		}
		if (throttle > 0 || !first) && throttle > time.Until(deadline) {
			c.log.Warn("Kafka is throttled or slow; finished records that are not committed will be read again", "group", c.group)
			return nil
		}
		time.Sleep(throttle)
		if err := c.commit(); err != nil {
			return err
		}
	}
}

// waiting returns the bytes that the next commits must write, and whether there is anything to commit.
func (c *committer) waiting() (size int64, some bool) {
	for _, l := range c.lanes {
		l.mu.Lock()
		size, some = size+l.ready.size(), some || l.ready.some
		l.mu.Unlock()
	}
	return size, some
}

func (c *committer) commit() error {
	began := time.Now()
	taken, size := c.take()
	var row kafka.Packed
	var outboxes []*kafka.Outbox
	offsets := kafka.Offsets{}
	for _, l := range taken {
		cut := c.cuts[l.number]
		outboxes = append(outboxes, &cut.out)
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
	if err := c.write(outboxes, size); err != nil {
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

// cut swaps the lane's harvest with an empty one, if it has any, and returns the bytes to write.
func (l *lane) cut(into *cut) (size int64, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.ready.some {
		return 0, false
	}
	size = l.ready.size()
	into.harvest, l.ready = l.ready, harvest{next: slices.Clone(l.ready.next), stride: l.ready.records / latencySamples}
	if l.table != nil {
		into.changes = l.table.Take(into.changes[:0])
	}
	l.unsent.Add(-into.outBytes.take())
	l.uncommitted.Add(-into.turnBytes.take())
	l.unsentRows.Add(-into.rowBytes.take())
	l.committing = true
	l.advance() // finished turns may have waited for room
	return size, true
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
