package kafka

import (
	"testing"
	"time"
)

func grown(f *Flow) *Flow {
	for range 100 {
		f.Wrote(min(f.Allowance(), 4<<20), time.Millisecond)
	}
	return f
}

func TestTheAllowanceGrowsOnlyByWritesThatFillIt(t *testing.T) {
	f := NewFlow(0)
	for range 10_000 {
		f.Wrote(1000, time.Millisecond)
	}
	if f.Allowance() != firstAllowance || f.Ample() {
		t.Errorf("a trickle grew the allowance to %d", f.Allowance())
	}
	if grown(f).Allowance() != maxAllowance || !f.Ample() {
		t.Errorf("a fast cluster got only %d", f.Allowance())
	}
}

func TestTheAllowanceFallsToASecondsWorth(t *testing.T) {
	slow := grown(NewFlow(0))
	slow.Wrote(100, 3*time.Second)
	if slow.Allowance() != maxAllowance {
		t.Errorf("one pause of the broker left %d", slow.Allowance())
	}
	slow.Wrote(2_000_000, 4*time.Second+time.Millisecond)
	if slow.Allowance() != 500_000 {
		t.Errorf("a link of 500 kB/s got %d", slow.Allowance())
	}
	throttled := grown(NewFlow(0))
	throttled.throttled(time.Minute)
	throttled.Wrote(2_000_000, time.Millisecond)
	if throttled.Allowance() != firstAllowance || throttled.Throttle() == 0 || throttled.Ample() {
		t.Errorf("a long throttle left %d", throttled.Allowance())
	}
}

func TestADistantBrokerGetsLargeWrites(t *testing.T) {
	f := grown(NewFlow(0))
	for range 100 {
		f.Wrote(min(f.Allowance(), 4<<20), 1500*time.Millisecond)
	}
	if !f.Ample() {
		t.Errorf("a latency of 1.5 s left %d", f.Allowance())
	}
}

func TestATransactionGetsLongerOnlyIfItCannotGetSmaller(t *testing.T) {
	f := grown(NewFlow(0))
	f.overran(4 << 20)
	f.overran(100) // an outage
	if f.Allowance() != minAllowance || f.transactionTimeout() != DefaultTransactionTimeout {
		t.Fatalf("got %d bytes in %v", f.Allowance(), f.transactionTimeout())
	}
	if !f.overran(4<<20) || f.transactionTimeout() != 40*time.Second {
		t.Fatalf("got %v", f.transactionTimeout())
	}
	f.slowAt = f.slowAt.Add(-2 * calmAfter)
	f.Wrote(100, time.Millisecond)
	if f.transactionTimeout() != DefaultTransactionTimeout {
		t.Errorf("the timeout stays at %v", f.transactionTimeout())
	}
	if chosen := NewFlow(time.Second); chosen.overran(4<<20) || chosen.shorten() || chosen.transactionTimeout() != time.Second {
		t.Errorf("the user's timeout became %v", chosen.transactionTimeout())
	}
}

func TestTheTimeoutStaysWithinTheBrokersLimit(t *testing.T) {
	f := NewFlow(0)
	if !f.shorten() || f.overran(4<<20) || f.transactionTimeout() != 5*time.Second {
		t.Errorf("got %v after the broker refused 10s", f.transactionTimeout())
	}
}
