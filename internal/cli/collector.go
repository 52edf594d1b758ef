package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// paceCollector sets the collector's target after each collection, unless the operator has set GOGC.
var paceCollector = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		repace([]metrics.Sample{{Name: "/gc/heap/live:bytes"}})
	}
})

func repace(live []metrics.Sample) {
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*int), repace, live) // the next collection finds it unreachable
}

// gcPercent says how far the heap may outgrow its live part. A small heap would be collected too often at a fixed
// share. A large one is mostly bytes, which cost the collector nothing, so it needs less room.
func gcPercent(live uint64) int {
	const least, most = 64 << 20, 100 << 20
	room := min(max(live*6/10, least), most)
	return int(min(max(100*room/max(live, 1), 25), 200))
}
