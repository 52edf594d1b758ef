// Package parallel spreads work over the cores, and names goroutines in CPU profiles.
package parallel

import (
	"context"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync"
	"sync/atomic"
)

const (
	// bytesPerGoroutine is the least work that repays starting a goroutine.
	bytesPerGoroutine = 64 << 10
	// maxGoroutines bounds the buffers that are in use at once.
	maxGoroutines = 8
)

// Name labels the calling goroutine, and those that it starts, beside the labels that ctx has.
func Name(ctx context.Context, name string) {
	pprof.SetGoroutineLabels(pprof.WithLabels(ctx, pprof.Labels("goroutine", name)))
}

// Each calls do for every item, on as many goroutines as the items' total bytes are worth. Items begin in order.
// Once a call returns false no more begin, so those that were done are always a prefix, whose length Each returns.
func Each[T any](ctx context.Context, name string, items []T, bytes int, do func(T) (more bool)) int {
	var next atomic.Int64
	var stopped atomic.Bool
	work := func() {
		for !stopped.Load() {
			i := int(next.Add(1)) - 1
			if i >= len(items) || !do(items[i]) {
				stopped.Store(true)
			}
		}
	}
	var helpers sync.WaitGroup
	for i := 1; i < min(runtime.GOMAXPROCS(0), maxGoroutines, len(items), bytes/bytesPerGoroutine); i++ {
		helpers.Go(func() {
			Name(ctx, name+" "+strconv.Itoa(i))
			work()
		})
	}
	work()
	helpers.Wait()
	return min(int(next.Load()), len(items))
}
