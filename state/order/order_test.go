package order

import (
	"bytes"
	"errors"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/orderly/orderly/internal/versions"
)

// sent is an event as the model sees it. An id of zero is none.
type sent struct{ version, id, content uint64 }

// identity is what duplicates share.
func (e sent) identity() sent {
	if e.id != 0 {
		e.content = 0
	}
	return e
}

func (e sent) event(mode Mode) Event {
	same := e.identity()
	event := Event{Fingerprint: same.version<<32 | same.id<<16 | same.content + 1}
	if e.id != 0 {
		event.Digest = uint32(e.content + 1)
	}
	if mode != Arrival {
		event.Version = strconv.AppendUint(nil, e.version, 10)
	} else if e.id == 0 {
		event.Fingerprint = 0
	}
	return event
}

// model keeps every event for ever, and states the rules as the manual does.
type model struct {
	Rules
	released []sent
	byNumber map[uint64]sent // dense: released or held
	next     uint64
	doubt    bool
}

func (m *model) repeat(first, e sent) Verdict {
	if first == e || m.ByID {
		return Duplicate
	}
	return ContentConflict
}

func (m *model) step(e sent) Verdict {
	if m.Mode == Dense {
		return m.stepDense(e)
	}
	at := slices.IndexFunc(m.released, func(r sent) bool { return r.identity() == e.identity() })
	last := len(m.released) - 1
	switch {
	case at >= 0 && e.id != 0:
		return m.repeat(m.released[at], e)
	case m.Mode == Arrival || last < 0:
	case at >= 0 && e.version == m.released[last].version && (at != last || m.doubt):
		m.doubt = true
		return Unproven
	case at >= 0:
		return Duplicate
	case e.version < m.released[last].version:
		return Stale
	}
	m.released, m.doubt = append(m.released, e), false
	return Release
}

func (m *model) stepDense(e sent) Verdict {
	switch first, known := m.byNumber[e.version]; {
	case e.version < m.First:
		return BelowFirst
	case known && first.identity() == e.identity():
		return m.repeat(first, e)
	case known:
		return Conflict
	case e.version < m.next:
		return Skipped
	}
	m.byNumber[e.version] = e
	if e.version > m.next {
		return Hold
	}
	m.drain()
	return Release
}

func (m *model) drain() {
	for e, ok := m.byNumber[m.next]; ok; e, ok = m.byNumber[m.next] {
		m.released, m.next = append(m.released, e), m.next+1
	}
}

// driver uses the rules as a stage does, with the state stored between events.
type driver struct {
	Rules
	t        *testing.T
	row      []byte
	held     map[uint64]sent
	spilled  map[uint64]uint32
	released []sent
	tie      int64
}

func (d *driver) turn(do func(*State)) {
	var s State
	if err := s.Decode(d.row); err != nil {
		d.t.Fatal(err)
	}
	do(&s)
	for e, ok := d.held[d.Next(&s)]; ok; e, ok = d.held[d.Next(&s)] {
		delete(d.held, e.version)
		d.Unhold(&s, e.event(d.Mode), 0)
		d.released = append(d.released, e)
	}
	if s.Held != len(d.held) {
		d.t.Fatalf("the state counts %d held events of %d", s.Held, len(d.held))
	}
	d.row = s.Append(nil)
}

func (d *driver) step(e sent, now int64) (verdict Verdict) {
	d.turn(func(s *State) {
		event, before := e.event(d.Mode), s.Append(nil)
		if rival, ok := d.held[e.version]; ok {
			event.Rival, event.RivalDigest = rival.event(d.Mode).Fingerprint, rival.event(d.Mode).Digest
		} else if digest, ok := d.spilled[event.Fingerprint]; ok && s.Spilled {
			event.Rival, event.RivalDigest = event.Fingerprint, digest
		}
		verdict = d.Step(s, event, now)
		switch verdict {
		case Hold:
			d.held[e.version] = e
		case Release:
			d.released = append(d.released, e)
			if d.Mode != Dense && s.Tie <= d.tie || d.Mode == Arrival && versions.Number(s.Version) != uint64(len(d.released)) {
				d.t.Fatalf("release %d has version %s and tie %d, after tie %d", len(d.released), s.Version, s.Tie, d.tie)
			}
			d.tie = s.Tie
			if spill, ok := s.Spill(); ok {
				d.spilled[spill.Fingerprint] = spill.Digest
			}
		case Unproven:
		default:
			if !bytes.Equal(before, s.Append(nil)) {
				d.t.Fatalf("%s changed the state", verdict)
			}
		}
	})
	return verdict
}

// randomEvent returns about the i-th event of an order, or now and then a far older one.
func randomEvent(random *rand.Rand, mode Mode, i, perVersion int) sent {
	n := uint64(max(i/3+random.IntN(8)-4, 0))
	if random.IntN(10) == 0 {
		n = random.Uint64N(n + 1)
	}
	e := sent{version: n / uint64(perVersion), id: n + 1, content: uint64(random.IntN(10) / 9)}
	if mode == Arrival {
		e.version = 0
	}
	if n%4 == 0 {
		e.id, e.content = 0, e.content+2*n
	}
	return e
}

func TestRulesAgreeWithTheModel(t *testing.T) {
	seen := map[Verdict]bool{}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		rules := Rules{Mode: []Mode{Dense, Increasing, Arrival}[seed%3], First: seed / 3 % 2, ByID: random.IntN(3) == 0}
		perVersion, expires := 1, random.IntN(2) == 0
		if rules.Mode == Increasing {
			perVersion = []int{1, 3, 150}[random.IntN(3)]
		}
		m := &model{Rules: rules, byNumber: map[uint64]sent{}, next: rules.First}
		d := &driver{Rules: rules, t: t, held: map[uint64]sent{}, spilled: map[uint64]uint32{}}
		for i := range 600 {
			e := randomEvent(random, rules.Mode, i, perVersion)
			recent := slices.Contains(m.released[max(len(m.released)-Remembered, 0):], e)
			below := rules.Mode == Dense && e.version < m.next || len(m.released) > 0 && e.version < m.released[len(m.released)-1].version
			if rules.Mode == Dense {
				recent = e.version+Remembered >= m.next
			}
			got, want := d.step(e, random.Int64N(100)), m.step(e) // the clock even runs backwards
			seen[got] = true
			// An event that the version alone refuses may be forgotten, and is then quarantined.
			forgotten := below && (!recent || expires) && (got == TooOld || got == Stale)
			if got != want && !forgotten {
				t.Fatalf("seed %d, event %d %v: %s, want %s", seed, i, e, got, want)
			}
			if len(d.held) > 3 && random.IntN(4) == 0 {
				for _, ok := m.byNumber[m.next]; !ok; _, ok = m.byNumber[m.next] {
					m.next++
				}
				d.turn(func(s *State) { d.Skip(s, m.next) })
				m.drain()
			}
			if expires && len(d.held) == 0 && random.IntN(40) == 0 {
				d.turn(d.Expire)
			}
		}
		if !slices.Equal(d.released, m.released) {
			t.Fatalf("seed %d released %v, want %v", seed, d.released, m.released)
		}
	}
	for _, verdict := range []Verdict{Release, Hold, Duplicate, Conflict, ContentConflict, Unproven, BelowFirst, TooOld, Skipped, Stale} {
		if !seen[verdict] {
			t.Errorf("no event got %s, so the test is too weak", verdict)
		}
	}
}

func TestARowOfTheFirstFormat(t *testing.T) {
	// Version 7 with tie 5, and the fingerprints 1 and 2.
	row := []byte{firstFormat, 0, 10, 0, 0, 0, 0, 0, 0, 2, '7', 1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0}
	seven := []byte("7")
	for _, mode := range []Mode{Dense, Increasing, Arrival} {
		var s State
		rules := Rules{Mode: mode}
		step := func(e Event, want Verdict) {
			t.Helper()
			s = State{}
			if err := s.Decode(row); err != nil {
				t.Fatal(err)
			}
			if got := rules.Step(&s, e, 0); got != want {
				t.Errorf("%s with %+v: %s, want %s", mode, e, got, want)
			}
		}
		old := row
		step(Event{Version: seven, Fingerprint: 2, Digest: 9}, Duplicate)
		if mode == Increasing {
			step(Event{Version: seven, Fingerprint: 1}, Unproven)
			step(Event{Version: seven, Fingerprint: 3}, Release)
		}
		step(Event{Version: []byte("8"), Fingerprint: 3, Digest: 9}, Release)
		row = s.Append(nil)
		step(Event{Version: seven, Fingerprint: 2, Digest: 9}, Duplicate)
		step(Event{Version: []byte("8"), Fingerprint: 3, Digest: 8}, ContentConflict)
		row = old
	}
}

func TestALoweredOrderGoesOnInALaterEra(t *testing.T) {
	rules, s := Rules{Mode: Increasing}, new(State)
	step := func(version string, fingerprint uint64, want Verdict) {
		t.Helper()
		if got := rules.Step(s, Event{Version: []byte(version), Fingerprint: fingerprint, Digest: 1}, 0); got != want {
			t.Fatalf("version %s: %s, want %s", version, got, want)
		}
	}
	step("10", 1, Release)
	step("11000", 2, Release)
	step("12", 3, Stale)
	poisoned := Increasing.RankIn(s.Era, s.Version)
	if rules.Lower(s, []byte("11"), []byte("10"), 7) || !rules.Lower(s, []byte("11000"), []byte("10"), 7) {
		t.Fatal("Lower must name the order's version")
	}
	step("10", 4, Stale)
	step("12", 3, Release)
	step("11000", 2, Duplicate)
	if rank := Increasing.RankIn(s.Era, s.Version); rank <= poisoned || versions.EraOf(rank) != 7 || versions.EraOf(poisoned) != 0 || rank >= Increasing.RankIn(10, nil) {
		t.Errorf("the rank after %s is %s", poisoned, rank)
	}
}

func TestVerdictsOutsideTheModel(t *testing.T) {
	at := []byte("2026-01-01T00:00:00.000000000Z")
	last := State{Version: []byte("5"), Source: Source{0, 5, 100}, ReleasedAt: 200, tied: 1}
	for _, c := range []struct {
		mode  Mode
		state State
		event Event
		want  Verdict
	}{
		{Dense, State{Held: MaxHeld - 1}, Event{Version: []byte("9")}, Hold},
		{Dense, State{Held: MaxHeld}, Event{Version: []byte("9")}, Overflow},
		{Dense, State{Held: MaxHeld}, Event{Version: []byte("1")}, Release},
		{Increasing, State{Version: []byte("5")}, Event{Version: at, Fingerprint: 1}, MixedKinds},
		{Arrival, State{Version: []byte("1")}, Event{}, Release},
		{Dense, State{Held: 1}, Event{Version: []byte("1"), NewRoute: true}, RouteConflict},
		{Dense, State{Held: 1}, Event{Version: []byte("1"), NewRoute: true, Handover: true}, Release},
		{Dense, State{Held: 1, NewRoute: true, HandedOver: true}, Event{Version: []byte("1")}, Release},
		{Increasing, State{Version: []byte("5"), NewRoute: true, HandedOver: true}, Event{Version: []byte("6")}, RouteConflict},
		{Arrival, State{Version: []byte("1"), Source: Source{Millis: 9}}, Event{Source: Source{Millis: 8}}, Release},
		{Arrival, State{Version: []byte("1"), Source: Source{Millis: 9}}, Event{Source: Source{Partition: 1, Millis: 8}}, PartitionChanged},
		{Arrival, last, Event{Source: Source{1, 9, 100}}, PartitionChanged},
		{Arrival, last, Event{Source: Source{1, 0, 101}}, Release},
		{Arrival, last, Event{Source: Source{0, 4, 150}}, Overtaken},
		{Arrival, last, Event{Source: Source{0, 4, 900}, Replayed: true}, Overtaken},
		{Arrival, last, Event{Source: Source{0, 6, 50}, Replayed: true}, Release},
		{Arrival, last, Event{Source: Source{0, 4, 900}}, Release}, // the source was created anew
		{Arrival, last, Event{Source: last.Source}, Duplicate},
		{Arrival, last, Event{Source: Source{0, 9, 99}, NewRoute: true, Handover: true, Replayed: true}, Overtaken},
		{Increasing, last, Event{Version: last.Version, Fingerprint: 1, Source: Source{0, 4, 90}}, Overtaken},
		{Increasing, last, Event{Version: last.Version, Fingerprint: 1, Source: Source{1, 9, 90}}, PartitionChanged},
		{Increasing, last, Event{Version: []byte("6"), Fingerprint: 1, Source: Source{1, 0, 90}}, Release},
	} {
		if got := (Rules{Mode: c.mode, First: 1}).Step(&c.state, c.event, 0); got != c.want {
			t.Errorf("%s with %+v: %s, want %s", c.mode, c.event, got, c.want)
		}
	}
}

func TestCanonical(t *testing.T) {
	const noon = "2026-05-01T12:00:00.000000000Z"
	for text, want := range map[string]string{
		"2": "2", "2.0": "2", "002": "2", "0": "0", "000": "0", "2e0": "2", "0.2E+1": "2", "20e-1": "2", "1e3": "1000", "0e-9": "0",
		"1234567890123456789012345": "1234567890123456789012345",
		"2026-05-01T12:00:00Z":      noon, "2026-05-01t14:00:00+02:00": noon, "2026-05-01 12:00:00": noon,
		"2026-05-01 09:00:00.000-03": noon, "2026-05-01 12:00:00 UTC": noon,
		"2.5": "", "-1": "", "x": "", "": "", "1e999999999": "", "1e1024": "", ".5": "", "1e": "", "2026-05-01": "", "1_000": "", "9999-12-31T23:00:00-05:00": "",
	} {
		if got, err := Increasing.Canonical([]byte(text)); string(got) != want || (err == nil) != (want != "") {
			t.Errorf("%q is %q, %v; want %q", text, got, err, want)
		}
	}
	for _, text := range []string{"1234567890123456789", noon} {
		if _, err := Dense.Canonical([]byte(text)); err == nil || !strings.Contains(err.Error(), "--versions increasing") {
			t.Errorf("dense %s: %v", text, err)
		}
	}
}

func FuzzCanonical(f *testing.F) {
	f.Add("12.50e1", "0099")
	f.Add("2026-05-01 12:00:00.5", "2026-05-01T12:00:00+01:00")
	f.Fuzz(func(t *testing.T, a, b string) {
		x, errX := Increasing.Canonical([]byte(a))
		y, errY := Increasing.Canonical([]byte(b))
		if errX != nil || errY != nil || !versions.SameKind(x, y) {
			return
		}
		if again, _ := Increasing.Canonical(x); !bytes.Equal(again, x) {
			t.Errorf("%q became %q and then %q", a, x, again)
		}
		if strings.Compare(Increasing.Rank(x), Increasing.Rank(y)) != versions.Compare(x, y) {
			t.Errorf("the ranks of %q and %q sort otherwise than they do", x, y)
		}
		if exact, ok := new(big.Rat).SetString(a); ok && exact.RatString() != string(x) {
			t.Errorf("%q is %s, not %s", a, exact.RatString(), x)
		}
	})
}

func FuzzDecode(f *testing.F) {
	s := State{Version: []byte("7"), Held: 2, Final: true}
	s.seen.add(Print{5, 6})
	f.Add(s.Append(nil))
	f.Add([]byte{format + 1, 0})
	f.Fuzz(func(t *testing.T, row []byte) {
		var first, second State
		if err := first.Decode(row); err != nil {
			if !errors.Is(err, ErrFormat) {
				t.Fatal(err)
			}
			return
		}
		err := second.Decode(first.Append(nil))
		first.seen.fold() // a row can have room for digests that it does not need
		if err != nil || fmt.Sprint(first) != fmt.Sprint(second) {
			t.Errorf("%+v became %+v, %v", first, second, err)
		}
	})
}
