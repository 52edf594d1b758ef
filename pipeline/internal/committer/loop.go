package committer

import (
	"slices"
	"time"
)

const (
	// maxLinger bounds how long a transaction stays open under a backlog.
	maxLinger = 500 * time.Millisecond
	// maxFlush bounds how long a stop or a rebalance waits for a throttle.
	maxFlush = 15 * time.Second
	// minRest lets the broker write a transaction's markers. It backs off for 20 ms if the next comes sooner.
	minRest, maxRest = 5 * time.Millisecond, 250 * time.Millisecond
	// A transaction costs the broker a write and a marker in each of its partitions, however few records it has.
	// So a wide one earns a longer rest, up to wideRest.
	restPerPartition, wideRest = 600 * time.Microsecond, 15 * time.Millisecond
	// slowCommit is the length from which commits get at most a third of the time.
	slowCommit = 20 * time.Millisecond
)

// Run commits until stop is closed. It commits as soon as there is work, so latency is low when little comes.
// A transaction costs the broker the same at any size, so it waits for more while the stage is behind, and rests
// longer when commits are wide or slow.
func (c *Committer) Run(stop <-chan struct{}) error {
	var pace pace
	for rested := time.Now(); ; {
		select {
		case <-stop:
			return nil
		case <-c.config.Backlog.Woken():
		}
		stopped := c.awaitThrottle(stop)
		if stopped {
			return nil
		}
		err := c.linger(stop, rested)
		began := time.Now()
		if err == nil {
			err = c.Commit()
		}
		if err != nil {
			c.config.Counters.Add("aborts")
			return err
		}
		rested = time.Now().Add(pace.restAfter(time.Since(began), c.config.Width()))
	}
}

// pace is how long the last commits took. The shortest counts, so that one pause of the broker does not
// delay the next commit too.
type pace [3]time.Duration

func (p *pace) restAfter(took time.Duration, partitions int) time.Duration {
	*p = pace{p[1], p[2], took}
	usual := slices.Min(p[:])
	forWidth := min(time.Duration(partitions)*restPerPartition, wideRest)
	return min(max(2*usual*min(usual, slowCommit)/slowCommit, forWidth, minRest), maxRest)
}

// awaitThrottle waits out a quota between transactions, where it costs none of their time.
func (c *Committer) awaitThrottle(stop <-chan struct{}) (stopped bool) {
	throttle := c.config.Flow.Throttle()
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

// linger waits until it is time to commit, and meanwhile writes records ahead.
func (c *Committer) linger(stop <-chan struct{}, rested time.Time) error {
	backlog, flow := c.config.Backlog, c.config.Flow
	rest, limit := time.After(time.Until(rested)), time.After(maxLinger)
	for (rest != nil || backlog.Behind()) && !backlog.commitDue() {
		if backlog.writeDue() {
			if !flow.Ample() {
				return nil
			}
			if err := c.WriteAhead(); err != nil || !flow.Ample() {
				return err
			}
		}
		select {
		case <-backlog.Woken():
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

// Flush commits what has finished at the end of a session. It reports false if the cluster did not take it all
// within the limit.
func (c *Committer) Flush(limit time.Duration) (complete bool, err error) {
	deadline := c.config.Now().Add(min(limit, maxFlush))
	for first := true; ; first = false {
		size, needed := c.waiting()
		if !needed {
			return true, nil
		}
		var throttle time.Duration
		if size > 0 {
			throttle = c.config.Flow.Throttle()
		}
		if (throttle > 0 || !first) && throttle > deadline.Sub(c.config.Now()) {
			return false, nil
		}
		time.Sleep(throttle)
		if err := c.Commit(); err != nil {
			return false, err
		}
	}
}

// waiting returns the bytes that the next commits must write, and whether there is anything to commit.
func (c *Committer) waiting() (size int64, needed bool) {
	for _, p := range c.parts {
		laneSize, laneNeeds := p.lane.Waiting()
		size, needed = size+laneSize, needed || laneNeeds
	}
	return size, needed
}
