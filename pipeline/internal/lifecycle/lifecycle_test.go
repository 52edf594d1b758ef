package lifecycle

import (
	"context"
	"errors"
	"testing"
)

func TestAStartShowsTheTextsThatUsersKnow(t *testing.T) {
	var m Machine
	for _, step := range []struct {
		state        State
		detail, text string
	}{
		{WaitingForTopic, "in", "waiting for topic in"},
		{Joining, "", "joining the group"},
		{Fencing, "", "waiting for the transactions of the partitions' last owners"},
		{CheckingDestination, "", "checking the destination"},
		{Restoring, "", "restoring state"},
		{Running, "", "running"},
		{StartingOver, "fenced", "starting over: fenced"},
		{StandingBy, "", "standing by, for a handback"},
		{Stopped, "", "stopped"},
	} {
		err := m.Enter(step.state, step.detail)
		if state, text := m.Current(); err != nil || state != step.state || text != step.text {
			t.Errorf("got %q, %v; want %q", text, err, step.text)
		}
	}
}

func TestOnlyARestoredInstanceRunsAndAStoppedOneStaysSo(t *testing.T) {
	for state := range State(len(states)) {
		if state.Allows(Running) != (state == Restoring) || !state.Allows(Stopped) || Stopped.Allows(state) != (state == Stopped) {
			t.Errorf("the table is wrong for %q", state)
		}
	}
	var m Machine
	err := m.Enter(Running, "")
	if state, _ := m.Current(); err == nil || state != Starting {
		t.Errorf("an illegal change gave %v, and state %q", err, state)
	}
}

func TestHandlersOutliveTheirGenerationUntilCancelled(t *testing.T) {
	generation, end := context.WithCancel(t.Context())
	s := NewShutdown(generation)
	first := errors.New("first")
	for ended, step := range []func(){func() {}, end, s.StopStarting, func() { s.Fail(first) }} {
		step()
		for i, ctx := range []context.Context{s.Admitting, s.Starting, s.Handlers} {
			if (ctx.Err() != nil) != (i < ended) {
				t.Errorf("after %d steps, context %d has error %v", ended, i, ctx.Err())
			}
		}
	}
	s.Stop(errors.New("second"))
	if !errors.Is(s.Cause(), first) {
		t.Errorf("the cause is %v", s.Cause())
	}
}
