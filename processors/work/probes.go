package work

import (
	"time"

	"github.com/orderly/orderly/internal/outage"
)

// side is one of a worker's two subscriptions.
type side int

const (
	sourceSide side = iota
	repairSide
)

// probeAfter is how long a dispatcher is full before its first probe, so that a short outage moves no job.
const probeAfter = time.Second

// probeEvery is longer for the repair topic, where the probes that have failed go round.
var probeEvery = [...]time.Duration{sourceSide: slotTick / 2, repairSide: time.Second}

// probes paces what a dispatcher does while its jobs fail. The dispatcher's mutex guards it.
type probes struct {
	// credit is how many jobs each side may bring to a full dispatcher, and granted is when time last gave it one.
	credit  [2]int
	granted [2]time.Time
	// fullSince is zero unless the dispatcher is full. quietUntil is the end of the destination's Retry-After.
	fullSince, quietUntil time.Time

	// paused is true while the destination rejects every job. A call then needs callAllowed, which tick sets.
	paused, callAllowed bool
	lastAllowed         time.Time
}

func (p *probes) mayCall(running int) bool { return !p.paused || p.callAllowed && running == 0 }

func (p *probes) called() { p.callAllowed = false }

func (p *probes) tick(now time.Time, full, down bool) {
	p.paused = down
	if now.Sub(p.lastAllowed) >= outage.ProbeEvery-slotTick/2 {
		p.callAllowed, p.lastAllowed = true, now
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

func (d *dispatcher) tick(now time.Time, down bool) {
	d.mu.Lock()
	was := d.probes.paused
	d.probes.tick(now, d.full(), down)
	changed := was || down || d.full()
	d.mu.Unlock()
	if changed {
		d.change(func() {})
	}
}

// markProbes has the jobs that come to a full dispatcher spend their side's credit.
func (d *dispatcher) markProbes(from side, jobs []*job) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.probes.credit[from] == 0 {
		return
	}
	d.probes.credit[from] = max(d.probes.credit[from]-len(jobs), 0)
	for _, j := range jobs {
		j.probe = true
	}
}

// reward gives two probes for one that has succeeded, so that good jobs soon flow at full speed past the failed ones.
func (d *dispatcher) reward(from side) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.probes.credit[from] = min(d.probes.credit[from]+2, d.limits.Workers*d.limits.Batch+maxAhead)
}

// slow follows a failure. It puts probes off for as long as the destination has asked, unless that is only
// the gap between two requests, and pauses ahead of the next tick.
func (d *dispatcher) slow(wait time.Duration, down bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.probes.paused = d.probes.paused || down
	if until := time.Now().Add(wait); wait >= time.Second && until.After(d.probes.quietUntil) {
		d.probes.quietUntil, d.probes.credit = until, [2]int{}
	}
}
