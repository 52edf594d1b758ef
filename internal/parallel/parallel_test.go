package parallel

import (
	"sync/atomic"
	"testing"
)

func TestEachDoesAPrefixOnce(t *testing.T) {
	for _, stopAt := range []int{0, 7, 999, 1000} {
		items, calls := make([]int, 1000), make([]atomic.Int32, 1000)
		for i := range items {
			items[i] = i
		}
		done := Each(t.Context(), "test", items, 1<<30, func(i int) bool {
			calls[i].Add(1)
			return i < stopAt
		})
		if done < min(stopAt+1, len(items)) || done > stopAt+maxGoroutines {
			t.Errorf("did %d items, with a stop at %d", done, stopAt)
		}
		for i := range calls {
			if n := calls[i].Load(); n > 1 || (n == 1) != (i < done) {
				t.Fatalf("item %d was done %d times, of a prefix of %d", i, n, done)
			}
		}
	}
}
