package eventtime

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// scene is a clock's world. Its times are in seconds, and zero is none.
type scene struct {
	now, newest int64
	set         lane.Time
}

func (s *scene) SetTime(now lane.Time) { s.set = now }

func (s *scene) TakeNewest() (time.Time, bool) {
	newest := s.newest
	s.newest = 0
	return time.Unix(newest, 0), newest != 0
}

func TestHowCompleteTheInputIs(t *testing.T) {
	// A round begins at a time and ends at another. It sees an event before its wait, and one during it.
	type round struct{ begins, ends, before, during, complete int64 }
	for name, rounds := range map[string][]round{
		"live input follows the clock, less the delay": {{9000, 9000, 9000, 0, 8999}, {9002, 9002, 0, 0, 9001}},
		"silence is waited out after a start":          {{9000, 9000, 0, 0, 0}, {9004, 9004, 0, 0, 0}, {9005, 9005, 0, 0, 9004}},
		"an outage counts only up to its start":        {{9000, 9000, 9000, 0, 8999}, {9001, 9900, 0, 9900, 9000}, {9901, 9901, 0, 0, 9900}},
		"old events hold the time until a silence": {
			{9000, 9000, 0, 100, 0}, {9001, 9001, 200, 300, 199}, {9003, 9003, 0, 0, 299}, {9006, 9006, 0, 0, 9005},
		},
		"a replay takes the time back after a silence": {{9000, 9000, 9000, 0, 8999}, {9010, 9010, 0, 0, 9009}, {9020, 9020, 0, 100, 0}, {9021, 9021, 0, 0, 99}},
		"a straggler does not hold live input":         {{9000, 9000, 9000, 0, 8999}, {9003, 9003, 100, 0, 9002}, {9004, 9004, 100, 0, 9003}},
		"a slow replay is not overtaken":               {{9000, 9000, 100, 0, 99}, {9004, 9004, 101, 0, 100}, {9008, 9008, 102, 0, 101}},
		"a producer that falls behind holds the time":  {{9000, 9000, 9000, 0, 8999}, {9004, 9004, 9001, 0, 9003}, {9008, 9008, 9002, 0, 9001}},
		"an event from the future moves nothing":       {{9000, 9000, 99999, 0, 8999}},
	} {
		s := new(scene)
		clock := Clock{Delay: time.Second, Idle: 5 * time.Second, Lanes: s, Now: func() time.Time { return time.Unix(s.now, 0) }}
		for i, r := range rounds {
			s.now, s.newest, s.set = r.begins, r.before, lane.Time{}
			clock.Await = func() (map[string]bool, error) {
				s.now, s.newest = r.ends, r.during
				return nil, nil
			}
			if _, err := clock.Round(); err != nil || s.set.Complete != r.complete*1000 {
				t.Errorf("%s: round %d sets %d ms (%v); want %d s", name, i, s.set.Complete, err, r.complete)
			}
		}
		s.now, s.set = 1e6, lane.Time{}
		clock.Await = func() (map[string]bool, error) { return nil, errors.New("down") }
		if _, err := clock.Round(); err == nil || s.set.Complete != 0 {
			t.Errorf("%s: a round that failed sets %+v (%v)", name, s.set, err)
		}
	}
}

func TestTheHopsThatLeadToAStage(t *testing.T) {
	read, written, own, loop := catalog.Topic{Read: true}, catalog.Topic{}, catalog.Topic{Own: true}, catalog.Topic{Read: true, Own: true}
	stages := []*catalog.Stage{
		{Group: "apply", Topics: map[string]catalog.Topic{"sequenced": read, "out": written}},
		{Group: "first", Topics: map[string]catalog.Topic{"sequenced": read, "a-regroup": loop, "first-repair": loop, "sums": written, "back": read}},
		{Group: "rekey", Topics: map[string]catalog.Topic{"source": read, "by-order": own}},
		{Group: "second", Topics: map[string]catalog.Topic{"sums": read, "back": written}},
		{Group: "sequence", Topics: map[string]catalog.Topic{"by-order": read, "sequenced": own}},
	}
	var got []string
	for _, stage := range leadingTo("second", stages, map[string]bool{}) {
		for _, hop := range hopsOf(stage) {
			got = append(got, hop.Group+"<"+hop.Topic)
		}
	}
	if want := []string{"rekey<source", "sequence<by-order", "first<back", "first<sequenced", "first<a-regroup", "second<sums"}; !slices.Equal(got, want) {
		t.Errorf("the hops are %q", got)
	}
}
