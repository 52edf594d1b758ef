package window

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// Tasks are numbered in the order of admission, and finish in any order that the window allows.
func TestKeysRunInOrderAndOnlyAFinishedPrefixLeaves(t *testing.T) {
	const tasks = 40
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var w Window[int]
		var slots [tasks]Slot[int]
		var keys [tasks]byte
		var finished [tasks]bool
		var running []int
		start := func(task int) {
			for earlier := range task {
				if keys[earlier] == keys[task] && !finished[earlier] {
					t.Fatalf("seed %d: task %d starts before %d of its key has finished", seed, task, earlier)
				}
			}
			running = append(running, task)
		}
		for admitted, left := 0, 0; left < tasks; {
			switch {
			case admitted < tasks && random.IntN(8) == 0:
				finished[admitted] = true
				w.AdmitFinished(&slots[admitted], admitted)
				admitted++
			case admitted < tasks && (len(running) == 0 || random.IntN(2) == 0):
				keys[admitted] = byte(1 + random.IntN(4))
				if w.Admit(&slots[admitted], admitted, keys[admitted:admitted+1]) {
					start(admitted)
				}
				admitted++
			default:
				i := random.IntN(len(running))
				task := running[i]
				running, finished[task] = slices.Delete(running, i, i+1), true
				if follower, ok := w.Finish(&slots[task]); ok {
					start(follower)
				}
			}
			for task, ok := w.PopCommittable(); ok; task, ok = w.PopCommittable() {
				if task != left || !finished[task] {
					t.Fatalf("seed %d: task %d has left, with %d next and finished=%v", seed, task, left, finished[task])
				}
				left++
			}
			if oldest, ok := w.Oldest(); ok != (left < admitted) || ok && (oldest != left || finished[oldest]) {
				t.Fatalf("seed %d: the watermark is at %d, %v, and %d have left", seed, oldest, ok, left)
			}
			if w.BusyKeys() != len(running) {
				t.Fatalf("seed %d: %d keys are busy, and %d tasks run", seed, w.BusyKeys(), len(running))
			}
		}
	}
}
