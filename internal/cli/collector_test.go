package cli

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestTheHeapsRoomIsBounded(t *testing.T) {
	t.Parallel()
	for liveMiB, want := range map[uint64]int{0: 200, 16: 200, 64: 100, 125: 60, 250: 40, 400: 25, 8000: 25} {
		if got := gcPercent(liveMiB << 20); got != want {
			t.Errorf("with %d MiB live the target is %d%%, want %d%%", liveMiB, got, want)
		}
	}
}

func TestTheCollectorsTargetFollowsTheHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	paceCollector()
	target := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	collectUntil := func(want uint64) {
		t.Helper()
		deadline := time.Now().Add(time.Minute)
		for metrics.Read(target); target[0].Value.Uint64() != want; metrics.Read(target) {
			if time.Now().After(deadline) {
				t.Fatalf("the target is %d%%, want %d%%", target[0].Value.Uint64(), want)
			}
			runtime.GC()
		}
	}
	large := make([]byte, 400<<20)
	collectUntil(25)
	runtime.KeepAlive(large)
	collectUntil(200)
}
