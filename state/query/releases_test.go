package query

import (
	"math/rand/v2"
	"testing"
)

func TestReleasesNeverProveTooMuch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	r := newReleases(1)
	var times []int64 // by offset, on a clock that can step back
	proofs := 0
	release := func() {
		times = append(times, int64(len(times))+random.Int64N(20))
		r.add(0, times[len(times)-1])
	}
	for step := range 3000 {
		release()
		if random.IntN(2) == 0 {
			_ = r.cut(func() (map[int32]int64, error) {
				defer release()
				return map[int32]int64{0: int64(len(times))}, nil
			})
			r.merge(0, int64(step/10))
		}
		committed := random.IntN(len(times) + 1)
		for offset := max(committed-50, 0); offset < min(committed+50, len(times)); offset++ {
			if r.behind(0, times[offset], int64(committed)) {
				proofs++
				if offset >= committed {
					t.Fatalf("offset %d is said to be behind %d", offset, committed)
				}
			}
		}
	}
	if proofs == 0 || len(r.runs[0]) > maxRuns+1 {
		t.Errorf("%d proofs from %d runs", proofs, len(r.runs[0]))
	}
}
