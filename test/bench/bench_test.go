package main

import (
	"math"
	"os"
	"runtime"
	"strings"
	"testing"
)

func TestReport(t *testing.T) {
	var r report
	ours := r.add("2 hops", "Orderly", []figures{{perSecond: 9000, cpu: 3}, {perSecond: 1000, cpu: 1}, {perSecond: 3000, cpu: 2.345}})
	theirs := r.add("2 hops", "peer", []figures{{perSecond: 1000}, {perSecond: 3000}})
	skipped := r.add("2 hops", "skipped", nil)
	r.atLeast("speed", ours.of(perSecond)/theirs.of(perSecond), 2)
	r.atLeast("not measured", ours.of(perSecond)/skipped.of(perSecond), 2)
	r.atMost("CPU", ours.of(cpu), 10)

	var got strings.Builder
	r.write(&got, "drain")
	const want = `## drain

| case | contender | runs | events/s | CPU µs/event |
| --- | --- | --- | --- | --- |
| 2 hops | Orderly | 3 | 3,000 | 2.35 |
| 2 hops | peer | 2 | 2,000 |  |

| measure | result | target | verdict |
| --- | --- | --- | --- |
| speed | 1.5 | at least 2 | **missed** |
| CPU | 2.35 | at most 10 | met |

`
	if got.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &got, want)
	}
}

func TestSlope(t *testing.T) {
	if got := slope([]float64{1, 2, 3, 4}, []float64{510, 490, 530, 570}); math.Abs(got-22) > 1e-9 {
		t.Errorf("got %v, want 22", got)
	}
}

func TestUsageSeesMemoryAndCPU(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	ballast := strings.Repeat("x", 64<<20)
	for range 100_000 {
		u, err := readUsage([]int{os.Getpid()})
		if err != nil || u.peakMiB < 60 {
			t.Fatalf("read %+v, %v while holding %d bytes", u, err, len(ballast))
		}
		if u.cpu > 0 {
			return
		}
	}
	t.Error("the CPU time stays at zero")
}

func TestEveryScenarioIsListed(t *testing.T) {
	names := strings.Split(everyScenario, ",")
	for _, name := range names {
		if scenarios[name] == nil || len(names) != len(scenarios) {
			t.Fatalf("%s does not match the scenarios at %s", everyScenario, name)
		}
	}
}
