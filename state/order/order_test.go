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
)

// sent is an event as the model sees it: equal values are duplicates.
type sent struct{ version, content uint64 }

func (e sent) event() Event {
	return Event{Version: strconv.AppendUint(nil, e.version, 10), Fingerprint: e.version<<8 | e.content + 1}
}

// model keeps every event for ever, and states the rules as the manual does.
type model struct {
	Rules
	released []sent
	byNumber map[uint64]sent // dense: released or held
	next     uint64
}

func (m *model) step(e sent) Verdict {
	recent := m.released[max(len(m.released)-Remembered, 0):]
	if m.Mode != Dense {
		if slices.Contains(recent, e) {
			return Duplicate
		} else if m.Mode == Increasing && len(recent) > 0 && e.version < recent[len(recent)-1].version {
			return Stale
		}
		m.released = append(m.released, e)
		return Release
	}
	switch first, known := m.byNumber[e.version]; {
	case e.version < m.First:
		return BelowFirst
	case e.version+Remembered < m.next:
		return TooOld
	case known && first == e:
		return Duplicate
	case known:
		return Conflict
	case e.version < m.next:
		return Skipped
	}
	if m.byNumber[e.version] = e; e.version > m.next {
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
		d.Unhold(&s, e.event(), 0)
		d.released = append(d.released, e)
	}
	if s.Held != len(d.held) {
		d.t.Fatalf("the state counts %d held events of %d", s.Held, len(d.held))
	}
	d.row = s.Append(nil)
}

func (d *driver) step(e sent, now int64) (verdict Verdict) {
	d.turn(func(s *State) {
		event, before := e.event(), s.Append(nil)
		if rival, ok := d.held[e.version]; ok {
			event.Rival = rival.event().Fingerprint
		}
		if d.Mode == Arrival {
			event.Version = nil
		}
		switch verdict = d.Step(s, event, now); verdict {
		case Hold:
			d.held[e.version] = e
		case Release:
			d.released = append(d.released, e)
			if d.Mode != Dense && s.Tie <= d.tie || d.Mode == Arrival && Number(s.Version) != uint64(len(d.released)) {
				d.t.Fatalf("release %d has version %s and tie %d, after tie %d", len(d.released), s.Version, s.Tie, d.tie)
			}
			d.tie = s.Tie
		default:
			if !bytes.Equal(before, s.Append(nil)) {
				d.t.Fatalf("%s changed the state", verdict)
			}
		}
	})
	return verdict
}

func TestRulesAgreeWithTheModel(t *testing.T) {
	seen := map[Verdict]bool{}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		rules := Rules{Mode: []Mode{Dense, Increasing, Arrival}[seed%3], First: seed / 3 % 2}
		m := &model{Rules: rules, byNumber: map[uint64]sent{}, next: rules.First}
		d := &driver{Rules: rules, t: t, held: map[uint64]sent{}}
		for i := range 600 {
			e := sent{uint64(max(i/3+random.IntN(8)-4, 0)), uint64(random.IntN(10) / 9)}
			if random.IntN(10) == 0 {
				e.version = random.Uint64N(e.version + 1)
			}
			got, want := d.step(e, random.Int64N(100)), m.step(e) // the clock even runs backwards
			if seen[got] = true; got != want {
				t.Fatalf("seed %d, event %d %v: %s, want %s", seed, i, e, got, want)
			}
			if len(d.held) > 3 && random.IntN(4) == 0 {
				for _, ok := m.byNumber[m.next]; !ok; _, ok = m.byNumber[m.next] {
					m.next++
				}
				d.turn(func(s *State) { d.Skip(s, m.next) })
				m.drain()
			}
		}
		if !slices.Equal(d.released, m.released) {
			t.Fatalf("seed %d released %v, want %v", seed, d.released, m.released)
		}
	}
	for _, verdict := range []Verdict{Release, Hold, Duplicate, Conflict, BelowFirst, TooOld, Skipped, Stale} {
		if !seen[verdict] {
			t.Errorf("no event got %s, so the test is too weak", verdict)
		}
	}
}

func TestVerdictsOutsideTheModel(t *testing.T) {
	at := []byte("2026-01-01T00:00:00.000000000Z")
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
	} {
		if got := (Rules{c.mode, 1}).Step(&c.state, c.event, 0); got != c.want {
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
		if errX != nil || errY != nil || isTime(x) != isTime(y) {
			return
		}
		if again, _ := Increasing.Canonical(x); !bytes.Equal(again, x) {
			t.Errorf("%q became %q and then %q", a, x, again)
		}
		if strings.Compare(Increasing.Rank(x), Increasing.Rank(y)) != Compare(x, y) {
			t.Errorf("the ranks of %q and %q sort otherwise than they do", x, y)
		}
		if exact, ok := new(big.Rat).SetString(a); ok && exact.RatString() != string(x) {
			t.Errorf("%q is %s, not %s", a, exact.RatString(), x)
		}
	})
}

func FuzzDecode(f *testing.F) {
	s := State{Version: []byte("7"), Held: 2, Final: true}
	s.remember(5)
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
		if err := second.Decode(first.Append(nil)); err != nil || fmt.Sprint(first) != fmt.Sprint(second) {
			t.Errorf("%+v became %+v, %v", first, second, err)
		}
	})
}
