package main

import "testing"

func TestCommandGetsTheVariablesAndGivesItsStatus(t *testing.T) {
	for script, want := range map[string]int{"true": 0, "exit $WANTED": 7, "kill -s KILL $$": 137} {
		if got, err := runCommand(t.Context(), []string{"sh", "-c", script}, "WANTED=7"); got != want || err != nil {
			t.Errorf("%s: got status %d and error %v, want status %d", script, got, err, want)
		}
	}
	if _, err := runCommand(t.Context(), []string{t.TempDir() + "/missing"}); err == nil {
		t.Error("a missing command gave no error")
	}
}
