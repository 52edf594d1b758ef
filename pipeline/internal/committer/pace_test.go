package committer

import (
	"testing"
	"time"
)

func TestOnlyCommitsThatStaySlowEarnALongRest(t *testing.T) {
	var p pace
	for i, step := range []struct{ took, rest time.Duration }{
		{3, 5}, {3, 5}, {3, 5}, {60, 5}, {3, 5}, {10, 5}, {10, 5}, {10, 10}, {40, 10}, {40, 10}, {40, 80}, {900, 80}, {900, 80}, {900, 250},
	} {
		if rest := p.restAfter(step.took*time.Millisecond, 1); rest != step.rest*time.Millisecond {
			t.Errorf("after commit %d the rest is %v, want %d ms", i, rest, step.rest)
		}
	}
}

func TestAWideCommitEarnsALongerRest(t *testing.T) {
	for partitions, want := range map[int]time.Duration{0: minRest, 8: minRest, 20: 12 * time.Millisecond, 500: wideRest} {
		if rest := new(pace).restAfter(time.Millisecond, partitions); rest != want {
			t.Errorf("after a commit to %d partitions the rest is %v, want %v", partitions, rest, want)
		}
	}
}
