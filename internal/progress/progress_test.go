package progress

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// show plays a command on a simulated clock, and returns what its stream got.
func show(t *testing.T, terminal bool, command func(*testing.T, *Line)) string {
	var out strings.Builder
	synctest.Test(t, func(t *testing.T) {
		l := New(&out, terminal)
		defer l.Start()()
		time.Sleep(time.Millisecond) // so that nothing happens at the very time of a tick
		command(t, l)
	})
	return strings.NewReplacer(erase, "<", noWrap, "", wrap, "").Replace(out.String())
}

func TestALogGetsALineEveryFiveSeconds(t *testing.T) {
	got := show(t, false, func(t *testing.T, l *Line) {
		ctx := With(t.Context(), l)
		first, second := BeginRead(ctx, "a", 100), BeginRead(ctx, "b", 300)
		first.Add(100)
		time.Sleep(LogEvery)
		first.End()
		second.Add(150)
		l.Step("checking")
		time.Sleep(LogEvery)
		second.End()
		time.Sleep(LogEvery)
		l.Step("")
		time.Sleep(LogEvery)
	})
	if want := "reading a: 25% [5s]\nchecking: 50% [10s]\nchecking [15s]\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestShortWorkShowsNothing(t *testing.T) {
	got := show(t, false, func(t *testing.T, l *Line) {
		l.Step("checking")
		time.Sleep(LogEvery - brief/2)
		l.Step("")
		defer BeginRead(With(t.Context(), l), "a", 1).End()
		time.Sleep(brief)
	})
	if got != "" {
		t.Errorf("got %q", got)
	}
}

func TestATerminalsLineMakesWayForOutput(t *testing.T) {
	got := show(t, true, func(_ *testing.T, l *Line) {
		out := l.Around(l.out)
		l.Step("busy")
		time.Sleep(RedrawEvery)
		fmt.Fprint(out, "half a")
		time.Sleep(RedrawEvery)
		fmt.Fprint(out, " row\nGo on? ")
		time.Sleep(RedrawEvery)
		l.Answered()
		time.Sleep(RedrawEvery)
	})
	if want := "<busy<half a row\nGo on? <busy<"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
