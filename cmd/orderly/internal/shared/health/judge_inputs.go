package health

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/lag"
)

// inputs sets a part's lag, and finds what threatens its backlog. It returns the input that has waited longest.
func (j judge) inputs(r *report, inputs []input, now time.Time) (worst input) {
	var sum lag.Backlog
	measured := len(inputs) > 0
	for _, in := range inputs {
		if in.err != nil {
			measured = false
			r.add(unchecked("", fmt.Sprintf("The lag of %s in %s could not be read.", r.part.Group, in.topic), in.err))
			continue
		}
		sum.Add(in.Backlog)
		if worst.topic == "" || in.Waited > worst.Waited {
			worst = in
		}
		j.losses(r, in)
		j.retention(r, in)
		r.doubtful = r.doubtful || in.mayBeOpen || in.Waited >= min(confirmAfter, j.MaxLag)
		if in.open != nil && now.Sub(in.open.since) >= max(j.MaxLag, openTransactionAfter) {
			r.doubtful = true
			r.add(Finding{
				Cause: Stalled, Since: in.open.since,
				Summary: fmt.Sprintf("%s cannot read on in %s/%d: a producer's transaction has been open there for %s.",
					r.part.Group, in.topic, in.open.partition, Span(now.Sub(in.open.since))),
				Advice: "Find the producer with `kafka-transactions.sh describe-producers`. The broker aborts the transaction at that producer's transaction.timeout.ms.",
			})
		}
	}
	if measured {
		r.part.Lag = &Lag{Events: sum.Events, Estimated: sum.Estimated, Seconds: sum.Waited.Round(time.Millisecond).Seconds()}
	}
	return worst
}

func (j judge) losses(r *report, in input) {
	advice := "The stage stops at the loss, and its log says how to go on. Have the producers send those events again."
	if r.part.Kind == Workers {
		advice = "A running worker lists them in the quarantine. Produce those jobs again, and raise the topic's retention."
	}
	if in.deleted > 0 {
		r.add(Finding{
			Cause: DataLost, Advice: advice,
			Summary: fmt.Sprintf("Kafka has deleted %s of %s that %s had not finished.", count(in.deleted, "offset"), in.topic, r.part.Group),
		})
	}
	if in.vanished > 0 {
		r.add(Finding{
			Cause: DataLost, Advice: advice,
			Summary: fmt.Sprintf("Topic %s ends %s before where %s had read to.", in.topic, count(in.vanished, "offset"), r.part.Group),
		})
	}
}

func (j judge) retention(r *report, in input) {
	limit := in.retention
	left := limit.time - in.Age
	f := Finding{Cause: Retention}
	switch {
	case limit.err != nil:
		r.add(unchecked("", fmt.Sprintf("The retention of %s could not be read, and %s is behind there.", in.topic, r.part.Group), limit.err))
		return
	case limit.time > 0 && (left < limit.time/2 || left < retentionNotice && in.Waited >= j.MaxLag):
		when := "at any moment"
		if left >= time.Second {
			when = "in " + Span(left)
		}
		f.Summary = fmt.Sprintf("Retention may delete events of %s %s, and %s has not finished them.", in.topic, when, r.part.Group)
		f.Detail = fmt.Sprintf("the oldest is %s old, and retention.ms is %s", Span(in.Age), Span(limit.time))
		f.Advice = raise(in.topic, "retention.ms")
	case limit.bytes > 0 && in.Bytes > limit.bytes/2:
		f.Summary = fmt.Sprintf("Retention by size may soon delete events of %s that %s has not finished.", in.topic, r.part.Group)
		f.Detail = fmt.Sprintf("a partition's backlog is about %s, and retention.bytes is %s", humanize.IBytes(uint64(in.Bytes)), humanize.IBytes(uint64(limit.bytes)))
		f.Advice = raise(in.topic, "retention.bytes")
	default:
		return
	}
	r.add(f)
}

func raise(topic, setting string) string {
	return fmt.Sprintf("Raise it now, as far as the brokers' disks allow: `kafka-configs.sh --bootstrap-server BROKER --alter --topic %s --add-config %s=MORE`. "+
		"Then cure the lag.", topic, setting)
}

func (j judge) throttled(r *report, share float64, noun string) bool {
	if share < throttledShare {
		return false
	}
	r.add(Finding{
		Cause:   Throttled,
		Summary: fmt.Sprintf("%s is throttled by a Kafka quota for %.0f%% of the time.%s", r.part.Group, 100*min(share, 1), behind(r.part.Lag, noun)),
		Advice: "Raise the byte rates of its user or --client-id; `kafka-configs.sh --bootstrap-server BROKER --describe --entity-type clients` " +
			"(or users) shows them. Nothing is lost meanwhile.",
	})
	return true
}

// quarantined adds the open entries that no parked order accounts for.
func (j judge) quarantined(r *report, reasons map[string]int64) {
	var details []string
	for _, reason := range slices.SortedFunc(maps.Keys(reasons), func(a, b string) int { return cmp.Or(cmp.Compare(reasons[b], reasons[a]), cmp.Compare(a, b)) }) {
		r.part.Waiting.Quarantined += reasons[reason]
		details = append(details, humanize.Comma(reasons[reason])+" "+reason)
	}
	if r.part.Waiting.Quarantined > r.parked {
		r.add(Finding{
			Cause: Quarantined, Summary: fmt.Sprintf("%s has %s in the quarantine.", r.part.Group, count(r.part.Waiting.Quarantined, "record")),
			Detail: strings.Join(details[:min(len(details), 10)], ", "), Command: j.command("quarantine list"),
			Advice: "Read each entry's reason. Replay it once the cause is fixed, or discard it if it is not needed.",
		})
	}
}
