package pipeline

import "fmt"

// The commands in these errors name the pipeline, since without --name they would act on the default one.

func (st *Stage) seekCommand(flags string) string {
	return fmt.Sprintf("`orderly seek --group %s %s --name %s`", st.group, flags, st.config.Name)
}

func (st *Stage) resetAdvice() string {
	return fmt.Sprintf("`orderly reset --name %s` starts the pipeline over, or with --group %s this stage alone. What waits there is lost, "+
		"and all from the next --start on is processed again, so give that a new destination, or a point after what the old one has",
		st.config.Name, st.group)
}

// lostTopic explains what it means for the stage that a topic was deleted, or deleted and created again.
func (st *Stage) lostTopic(name string, recreated bool) error {
	what := fmt.Sprintf("topic %s was deleted", name)
	if recreated {
		what += " and created again"
	}
	switch {
	case st.input(name) == st.repairs() || st.owns(name):
		return fmt.Errorf("%s, so what stage %s kept in it is gone; %s", what, st.group, st.resetAdvice())
	case st.writes(name):
		return fmt.Errorf("%s, so it lacks all that stage %s has written to it. To go on with only what comes next, run %s. To fill it anew, "+
			"run `orderly reset --group %[2]s --name %[4]s`, and start the stage with --start oldest", what, st.group, st.seekCommand("--new-output "+name), st.config.Name)
	case recreated:
		return fmt.Errorf("%s, so the offsets of stage %s mean nothing. If its records are all new, go on with %s. If it was filled again "+
			"with old ones, give --to time:TIME in place of oldest, with the time of the first new record", what, st.group, st.seekCommand("--to oldest"))
	default:
		return fmt.Errorf("%s while stage %s read it", what, st.group)
	}
}

// grownTopic explains why the stage cannot go on with more partitions of an input or of a topic of its own.
func (st *Stage) grownTopic(name string, had, has int32, own bool) error {
	what := fmt.Sprintf("topic %s has %d partitions, and had %d when stage %s first started; keys would move away from their state", name, has, had, st.group)
	if own {
		return fmt.Errorf("%s; %s", what, st.resetAdvice())
	}
	return fmt.Errorf("%s. A pipeline of another --name can go on from this stage's offsets with --start group:%s, "+
		"but does not deliver what is held, parked or deferred in this one", what, st.group)
}
