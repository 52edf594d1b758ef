package work

import (
	"time"

	"github.com/orderly/orderly/internal/outage"
)

// side is one of a worker's two feeds.
type side int

const (
	sourceSide side = iota
	repairSide
)

// probeAfter is how long a line is full before its first probe, so that a short outage moves no job.
const probeAfter = time.Second

// probeEvery is longer for the repair topic, where the probes that have failed go round.
var probeEvery = [...]time.Duration{sourceSide: handTick / 2, repairSide: time.Second}

// probes paces what a line does while its jobs fail. The line's mutex guards it.
type probes struct {
	// credit is how many jobs each side may bring to a full line, and granted is when time last gave it one.
	credit  [2]int
	granted [2]time.Time
	// fullSince is zero unless the line is full. quietUntil is the end of the destination's Retry-After.
	fullSince, quietUntil time.Time

	// paused is true while the destination rejects every job. A call then needs a turn.
	paused, turn bool
	lastTurn     time.Time
}

func (p *probes) mayCall(running int) bool { return !p.paused || p.turn && running == 0 }

func (p *probes) called() { p.turn = false }

func (p *probes) tick(now time.Time, full, down bool) {
	p.paused = down
	if now.Sub(p.lastTurn) >= outage.ProbeEvery-handTick/2 {
		p.turn, p.lastTurn = true, now
	}
	if !full {
		p.fullSince, p.credit = time.Time{}, [2]int{}
		return
	}
	if p.fullSince.IsZero() {
		p.fullSince = now
	}
	if now.Sub(p.fullSince) < probeAfter || now.Before(p.quietUntil) {
		return
	}
	for from, every := range probeEvery {
		if p.credit[from] == 0 && now.Sub(p.granted[from]) >= every {
			p.credit[from], p.granted[from] = 1, now
		}
	}
}

func (l *line) tick(now time.Time, down bool) {
	l.mu.Lock()
	was := l.probes.paused
	l.probes.tick(now, l.full(), down)
	changed := was || down || l.full()
	l.mu.Unlock()
	if changed {
		l.change(func() {})
	}
}

// markProbes has the jobs that come to a full line spend their side's credit.
func (l *line) markProbes(from side, jobs []*job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.probes.credit[from] == 0 {
		return
	}
	l.probes.credit[from] = max(l.probes.credit[from]-len(jobs), 0)
	for _, j := range jobs {
		j.probe = true
	}
}

// reward gives two probes for one that has succeeded, so that good jobs soon flow at full speed past the failed ones.
func (l *line) reward(from side) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.probes.credit[from] = min(l.probes.credit[from]+2, l.limits.Workers*l.limits.Batch+maxAhead)
}

// slow follows a failure. It puts probes off for as long as the destination has asked, and pauses ahead of the next tick.
func (l *line) slow(wait time.Duration, down bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.probes.paused = l.probes.paused || down
	if until := time.Now().Add(wait); wait > 0 && until.After(l.probes.quietUntil) {
		l.probes.quietUntil, l.probes.credit = until, [2]int{}
	}
}
