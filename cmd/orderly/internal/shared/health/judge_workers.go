package health

import (
	"fmt"

	"github.com/orderly/orderly/internal/catalog"
)

func (j judge) workers(s subject, facts workerFacts) report {
	r := report{part: s.part()}
	if facts.err != nil {
		r.add(unchecked("", s.Group+" could not be checked.", facts.err))
		return r
	}
	r.part.Instances, r.part.Destination, r.part.Jobs = facts.Live, facts.Sink, &facts.Jobs
	worst := j.inputs(&r, facts.inputs, facts.at)
	var diagnose string
	for _, in := range facts.inputs {
		if in.topic != catalog.RepairTopic(s.Group) {
			r.part.Inputs = append(r.part.Inputs, in.topic)
			diagnose = j.command("diagnose", "--source", in.topic, "--group", s.shareGroup)
		}
	}
	name, backlog := "share group "+s.shareGroup, behind(r.part.Lag, "job")
	switch {
	case facts.Reported == 0 && facts.Members > 0:
		r.part.Instances, r.doubtful = facts.Members, true
		f := unchecked("", fmt.Sprintf("The workers of %s have not reported how they are.%s", name, backlog), nil)
		f.Advice = "They are starting, or of an older release, which does not report. Then only their members and backlog are known."
		r.add(f)
	case facts.Live == 0:
		f := Finding{
			Cause: WorkersDown, Summary: fmt.Sprintf("The workers of %s are down: none is running.%s", name, backlog),
			Advice: "Start them with their usual flags. Jobs that they held run again, with the same keys.",
		}
		if facts.Reported > 0 {
			f.Since = facts.at.Add(-facts.Silence)
		}
		if facts.Error != "" {
			f.Detail = "their last error: " + facts.Error
		}
		r.doubtful = r.doubtful || facts.Members > 0
		r.add(f)
	case facts.Failing > 0:
		r.add(Finding{
			Cause: WorkersFailing, Detail: facts.Error, Command: diagnose,
			Summary: fmt.Sprintf("Workers of %s are failing every job (%d of %d).%s", name, facts.Failing, facts.Live, backlog),
			Advice:  "Mend the sink or the handler. Jobs are tried again by themselves, and those in the quarantine can be replayed.",
		})
	case facts.Joining == facts.Live:
		r.doubtful = true
		r.add(unchecked("", fmt.Sprintf("The workers of %s are still joining it.%s", name, backlog), nil))
	case j.throttled(&r, facts.Throttled, "job"):
	case worst.Events > 0 && worst.Waited >= j.MaxJobAge:
		r.add(Finding{
			Cause: Lagging, Summary: fmt.Sprintf("The workers of %s are behind.%s", name, backlog), Detail: facts.Error, Command: diagnose,
			Advice: "The diagnosis says whether the backlog drains. If the sink has room, add workers.",
		})
	}
	return r
}
