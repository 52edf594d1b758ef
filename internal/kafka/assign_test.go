package kafka

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestLanesAreSharedEvenlyAndMoveLittle(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, lanes := range []int{1, 5, 24} {
		preferences := map[string]Preferences{"first": {}}
		for step := range 200 {
			if id := fmt.Sprint(random.IntN(6)); step%2 == 0 {
				preferences[id] = Preferences{Owned: preferences[id].Owned}
			} else {
				delete(preferences, id)
			}
			now := map[string][]int32{}
			for lane, id := range shareOut(preferences, lanes) {
				now[id] = append(now[id], int32(lane))
			}
			for id, w := range preferences {
				kept := len(slices.DeleteFunc(slices.Clone(w.Owned), func(lane int32) bool { return !slices.Contains(now[id], lane) }))
				if n := len(now[id]); now[""] != nil || n < lanes/len(preferences) || n > lanes/len(preferences)+1 || kept != min(n, len(w.Owned)) {
					t.Fatalf("%v became %v", preferences, now)
				}
			}
			for id := range preferences {
				preferences[id] = Preferences{Owned: now[id]}
			}
		}
	}
}

func TestPreferences(t *testing.T) {
	for want, preferences := range map[string]map[string]Preferences{
		"[b b a b]": {"a": {Only: []int32{2}, Owned: []int32{0, 1}}, "b": {}},
		"[a a a a]": {"a": {Only: []int32{2, 9}}},
		"[b b a a]": {"a": {Cached: []int32{2, 3}}, "b": {}},
	} {
		if got := fmt.Sprint(shareOut(preferences, 4)); got != want {
			t.Errorf("%v gave %s, want %s", preferences, got, want)
		}
	}
}

// The expected partitions are what the Java client and plain goka give.
func TestPlacement(t *testing.T) {
	if got := Murmur2.Partition([]byte("abc"), 1<<31-1); got != 479470107 {
		t.Errorf("murmur2 of abc is %d", got)
	}
	if got := FNV.Partition([]byte("a"), 1<<31-1); got != 468965076 {
		t.Errorf("FNV of a is %d", got)
	}
}
