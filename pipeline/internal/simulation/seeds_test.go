package simulation

import (
	"flag"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	seedFlag  = flag.Int64("seed", -1, "replay this seed alone, and print its trace")
	seedsFlag = flag.Int64("seeds", 10_000, "how many seeds to run")
)

var commitSteps = []string{"snapshot", "write", "offsets", "end", "reply"}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

// chaos is a run in which the seed decides everything.
type chaos struct {
	world *world
	// aimed is a process that has just stopped at a step of a commit, and is about to get a fault there.
	aimed   *process
	aimedAt string
}

// simulate runs one seed: some hundreds of steps with faults, and then without until all is done.
func simulate(seed int64, log func(string)) *world {
	w := newWorld(uint64(seed))
	w.log = log
	w.setUp(settings{
		partitions: pick(w, 1, 2, 3), workers: pick(w, 0, 0, 1, 2, 4), batch: pick(w, 0, 0, 0, 1, 4),
		gate: pick(w, 0, 0, 0, 50*time.Millisecond), window: pick[int64](w, 1, 4, 100), allowance: pick[int64](w, 20, 400, 1<<20),
	})
	w.event("settings %+v", w.settings)
	w.workload.repairAfter = pick(w, time.Millisecond, 3*time.Second)
	c := &chaos{world: w}
	w.atPoint = c.atPoint
	for _, name := range []string{"A", "B", "C"}[:pick(w, 1, 2, 2, 3)] {
		w.instance(name).start()
	}
	c.run(24, 300)
	c.heal()
	w.runFor(time.Hour)
	w.checkFinished()
	w.close()
	return w
}

// run takes some steps, and produces up to so many of the workload's events.
func (c *chaos) run(events, steps int) {
	w := c.world
	used, odd := keys[:pick(w, 1, 3, 6)], pick(w, 2, 4, 100)
	for ; steps > 0 && w.violation == nil; steps-- {
		idle := !w.step()
		switch {
		case c.aimed != nil:
			c.faultInCommit()
		case events > 0 && (w.oneIn(25) || idle && w.oneIn(3)):
			for n := min(1+w.random.IntN(5), events); n > 0; n-- {
				behaviour := plain
				if w.oneIn(odd) {
					behaviour = pick(w, slow, flaky, stubborn, poison, panics, postpone, hold, hold, async)
				}
				w.workload.produce(used[w.random.IntN(len(used))], behaviour)
				events--
			}
		case w.oneIn(100) || idle && w.oneIn(8):
			c.faultAnywhere()
		case idle || w.oneIn(50):
			if next, ok := w.nextDeadline(); ok && next.After(w.now) {
				w.now = next
			}
		}
	}
}

func (c *chaos) atPoint(p *process, point string) func() bool {
	if !c.world.workload.healed && !p.dead && slices.Contains(commitSteps, point) && c.world.oneIn(30) {
		c.aimed, c.aimedAt = p, point
	}
	return always
}

func (c *chaos) faultInCommit() {
	w, p := c.world, c.aimed
	c.aimed = nil
	switch w.random.IntN(3) {
	case 0:
		w.event("%s crashes at "+c.aimedAt, p)
		c.crash(p.instance)
	case 1:
		w.event("%s freezes at "+c.aimedAt, p)
		p.instance.freeze()
	default:
		w.event("%s loses its connection at "+c.aimedAt, p)
		p.session.writer.broken = true
	}
}

func (c *chaos) crash(in *instance) {
	w := c.world
	in.kill()
	if w.oneIn(4) {
		w.event("%s loses its disk", in.name)
		clear(in.disk)
	}
	if w.oneIn(2) {
		in.start()
	}
}

func (c *chaos) faultAnywhere() {
	w := c.world
	switch in := pick(w, w.instances...); {
	case in.process == nil:
		w.event("%s starts", in.name)
		in.start()
	case in.process.frozen:
		w.event("%s thaws", in.name)
		in.process.frozen = false
	case w.oneIn(4):
		w.event("%s crashes", in.name)
		c.crash(in)
	case w.oneIn(3):
		w.event("%s freezes", in.name)
		in.freeze()
	case w.settings.batch > 0 && w.oneIn(2):
		w.workload.sinkDown = !w.workload.sinkDown
	default:
		w.event("the group rebalances")
		w.kafka.rebalancing = true
	}
}

func (c *chaos) heal() {
	w := c.world
	w.event("the faults end")
	w.workload.healed, w.workload.sinkDown = true, false
	for _, in := range w.instances {
		if in.process == nil {
			in.start()
		}
		in.process.frozen = false
	}
}

func trace(seed int64) (string, error) {
	var lines strings.Builder
	w := simulate(seed, func(line string) { fmt.Fprintln(&lines, line) })
	return lines.String(), w.violation
}

func TestSimulationSeeds(t *testing.T) {
	if *seedFlag >= 0 {
		lines, err := trace(*seedFlag)
		fmt.Print(lines)
		if err != nil {
			t.Fatalf("seed %d: %v", *seedFlag, err)
		}
		return
	}
	seeds := *seedsFlag
	if testing.Short() {
		seeds = min(seeds, 1000)
	}
	var next atomic.Int64
	var mu sync.Mutex
	var running sync.WaitGroup
	seen := map[string]int{}
	for range runtime.GOMAXPROCS(0) {
		running.Go(func() {
			for seed := next.Add(1) - 1; seed < seeds && !t.Failed(); seed = next.Add(1) - 1 {
				w := simulate(seed, nil)
				if w.violation != nil {
					t.Errorf("seed %d: %v\nreplay it with: go test ./pipeline/internal/simulation -run TestSimulationSeeds -seed %[1]d", seed, w.violation)
				}
				mu.Lock()
				for event, n := range w.seen {
					seen[event] += n
				}
				mu.Unlock()
			}
		})
	}
	running.Wait()
	if !t.Failed() && seeds >= 1000 {
		checkCoverage(t, seen)
	}
}

// checkCoverage fails if the seeds have stopped reaching a situation that they are there for.
func checkCoverage(t *testing.T, seen map[string]int) {
	wanted := []string{
		"Kafka refuses the offsets of %s: its generation has ended", "the transaction of %s times out",
		"%s waits for the last owner's transaction", "%s cancels its handlers", "%s loses its disk", "the group rebalances",
		"%s is quarantined as %s", "the destination is down", "the destination rejects a batch of %d", "%s commits: %v",
	}
	for _, step := range commitSteps {
		wanted = append(wanted, "%s crashes at "+step, "%s freezes at "+step, "%s loses its connection at "+step)
	}
	for _, event := range wanted {
		t.Logf("%7d times: %s", seen[event], event)
		if seen[event] == 0 {
			t.Errorf("no seed reached %q", event)
		}
	}
}

func TestSimulationReplaysASeedExactly(t *testing.T) {
	for seed := range int64(100) {
		first, _ := trace(seed)
		if second, _ := trace(seed); second != first {
			t.Fatalf("seed %d gave\n%s\nand then\n%s", seed, first, second)
		}
	}
}
