package topics

import (
	"fmt"
)

// The commands in these errors name the pipeline, since without --name they would act on the default one.

func (l *Layout) seekCommand(flags string) string {
	return fmt.Sprintf("`orderly seek --group %s %s --name %s`", l.Group, flags, l.Pipeline)
}

func (l *Layout) resetAdvice() string {
	return fmt.Sprintf("`orderly reset --name %s` starts the pipeline over, or with --group %s this stage alone. What waits there is lost, "+
		"and all from the next --start on is processed again, so give that a new destination, or a point after what the old one has",
		l.Pipeline, l.Group)
}

// lostTopic explains what it means for the stage that a topic was deleted, or deleted and created again.
func (l *Layout) lostTopic(name string, recreated bool) error {
	what := fmt.Sprintf("topic %s was deleted", name)
	if recreated {
		what += " and created again"
	}
	switch {
	case l.Input(name) == l.repairs() || l.Owns(name):
		return fmt.Errorf("%s, so what stage %s kept in it is gone; %s", what, l.Group, l.resetAdvice())
	case l.writes(name):
		return fmt.Errorf("%s, so it lacks all that stage %s has written to it. To go on with only what comes next, run %s. To fill it anew, "+
			"run `orderly reset --group %[2]s --name %[4]s`, and start the stage with --start oldest. The sequence stage is reset only with "+
			"its whole pipeline, without --group, and then every applier delivers again", what, l.Group, l.seekCommand("--new-output "+name), l.Pipeline)
	case recreated:
		return fmt.Errorf("%s, so the offsets of stage %s mean nothing. If its records are all new, go on with %s. If it was filled again "+
			"with old ones, give --to time:TIME in place of oldest, with the time of the first new record", what, l.Group, l.seekCommand("--to oldest"))
	default:
		return fmt.Errorf("%s while stage %s read it", what, l.Group)
	}
}

// grownTopic explains why the stage cannot go on with more partitions of an input or of a topic of its own.
func (l *Layout) grownTopic(name string, had, has int32, own bool) error {
	what := fmt.Sprintf("topic %s has %d partitions, and had %d when stage %s first started; keys would move away from their state", name, has, had, l.Group)
	if own {
		return fmt.Errorf("%s; %s", what, l.resetAdvice())
	}
	return fmt.Errorf("%s. A pipeline of another --name can go on from this stage's offsets with --start group:%s, "+
		"but does not deliver what is held, parked or deferred in this one", what, l.Group)
}
