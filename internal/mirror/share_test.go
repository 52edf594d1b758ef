package mirror

import (
	"slices"
	"testing"

	"github.com/orderly/orderly/state/store"
)

func TestCachesFollowTheTrafficOnlyOnceTheDiskIsRead(t *testing.T) {
	t.Parallel()
	s := &CacheShares{even: 400, weights: make([]float64, 3)}
	for _, traffic := range [][]store.Traffic{make([]store.Traffic, 3), {{Written: 750}, {Written: 250}, {}}} {
		if got := s.sizes(traffic); got != nil {
			t.Errorf("with traffic %v and no read, the sizes become %v", traffic, got)
		}
	}
	s = &CacheShares{even: 400, weights: make([]float64, 3)}
	if got, want := s.sizes([]store.Traffic{{Written: 500, Read: 250}, {Written: 250}, {}}), []int{775, 325, 100}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	var got []int
	for range 100 {
		got = s.sizes([]store.Traffic{{}, {}, {Written: 500, Read: 500}})
		if sum := got[0] + got[1] + got[2]; sum > 1200 {
			t.Fatalf("%v is more than the three shares", got)
		}
	}
	if got[0] != 100 || got[2] < 999 {
		t.Errorf("after the load has moved to the last partition, the sizes are %v", got)
	}
}
