package lane

import "math"

// A timer can add to a window of any partition. So where a graph has both, each lane commits how far its timers have
// fired, and windows close only as far as those of all lanes have.

// Horizon is a [Time] without its keys.
type Horizon struct{ Complete, Asked int64 }

// NoHorizon lets no timer fire.
var NoHorizon = Horizon{noTime, noTime}

// Min returns the horizon that is beyond neither.
func (h Horizon) Min(other Horizon) Horizon {
	return Horizon{min(h.Complete, other.Complete), min(h.Asked, other.Asked)}
}

// fired follows the timers of a lane that are not those of windows. The lane's lock guards it.
type fired struct {
	// pass is the horizon of the last pass, which has not ended while passing is true.
	pass    Horizon
	passing bool
	// running counts the timers that were admitted, and are not behind the watermark yet.
	running int
	// owed is the earliest timer that the pass has left for a later one.
	owed int64
	// reached goes with the lane's committable, and committing with its last snapshot.
	reached, committing Horizon
}

func (f *fired) begin(pass Time) {
	f.pass, f.passing, f.owed = Horizon{pass.Complete, pass.Asked}, true, math.MaxInt64
}

// settleFired asks for a commit once the timers of a pass are all behind the watermark. The lane is locked.
func (l *Lane) settleFired() {
	f := &l.due.fired
	if f.passing || f.running > 0 || !l.graph.timing.AddsToWindows {
		return
	}
	f.reached = Horizon{min(f.pass.Complete, f.owed-1), f.pass.Asked}
	l.committable.Request()
}

// Fired returns how far the timers have fired whose effects are in the commit that is under way, or in earlier ones.
func (l *Lane) Fired() Horizon {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.due.fired.committing
}
