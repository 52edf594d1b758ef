package replay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/progress"
	"github.com/orderly/orderly/internal/stages/replay"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
)

// Plan is what a replay would do.
type Plan struct {
	Applier     string      `json:"applier"`
	Destination string      `json:"destination"`
	Kind        replay.Kind `json:"kind"`
	Since       time.Time   `json:"since"`
	Until       time.Time   `json:"until,omitzero"`
	replay.Counts
	// Missing says why the range is, or may be, no longer all in Kafka.
	Missing []string `json:"missing"`

	live, omitsLater bool
}

// settleTime is how long a running applier gets to commit what it has just delivered.
const settleTime = 3 * time.Second

// plan counts a replay's events, and completes the request.
func (c *Command) plan(ctx context.Context, streams *cli.IO, t *target, source *topology.Source, request *topology.Replay) (*Plan, error) {
	if t.applier.Topic == "" && !t.applier.Journal {
		return nil, fmt.Errorf("applier %q does not list what it delivers, so nothing can be replayed. The list begins once it runs this release "+
			"and has the topic %s, which `orderly plan` describes", t.applier.ID, topology.JournalTopic(t.group))
	}
	history, err := replay.Open(ctx, t.Catalog, t.applier)
	if err != nil {
		return nil, err
	}
	if request.OmitLater && !history.Kind.Repeats() {
		return nil, cli.Usage(errors.New("--later omit would leave this destination older than it is; drop that flag"))
	}
	p := &Plan{
		Applier: t.applier.ID, Destination: t.applier.String(), Kind: history.Kind,
		Since: request.Since, Until: request.Until, Missing: []string{}, omitsLater: request.OmitLater,
	}
	if p.live, err = t.running(ctx); err != nil {
		return nil, err
	}
	spans, err := t.bound(ctx, history, request, p.live)
	if err != nil {
		return nil, err
	}
	parser, err := source.Schema.Parser()
	if err != nil {
		return nil, err
	}
	scan, err := history.Scan(request, parser)
	if err != nil {
		return nil, err
	}
	if err := count(ctx, streams, scan, spans); errors.Is(err, kafka.ErrGone) {
		return nil, fmt.Errorf("retention deleted events while they were counted, so run the command again: %w", err)
	} else if err != nil {
		return nil, err
	}
	p.Counts = scan.Counts
	return p, p.findMissing(ctx, t, history)
}

func (t *target) running(ctx context.Context) (bool, error) {
	err := t.Cluster.RequireStopped(ctx, t.group)
	if errors.Is(err, kafka.ErrMembers) {
		return true, nil
	}
	return false, err
}

// bound gives the request its partitions and its ends, and returns the spans to count.
func (t *target) bound(ctx context.Context, history *replay.History, request *topology.Replay, live bool) (map[int32]kafka.Span, error) {
	input, err := t.Cluster.Describe(ctx, history.Input())
	if err != nil {
		return nil, err
	}
	request.Partitions = input.Partitions
	if live {
		t.settle(ctx, input)
	}
	spans, err := history.Spans(ctx, request)
	request.Ends = map[int32]int64{}
	for partition, span := range spans {
		request.Ends[partition] = span.To
	}
	return spans, err
}

// settle waits a little for the applier to commit its present input, since only committed deliveries are listed.
func (t *target) settle(ctx context.Context, input *kafka.Topic) {
	ctx, cancel := context.WithTimeout(ctx, settleTime)
	defer cancel()
	ends, err := t.Cluster.StableEnds(ctx, input.Name)
	if err != nil {
		return // the next request reports it
	}
	_ = wait.Every(50*time.Millisecond).Until(ctx, func() (bool, error) { // what it has not delivered by then needs no replay
		committed, err := t.Cluster.CommittedIn(ctx, t.group, input)
		return !slices.ContainsFunc(input.All(), func(p int32) bool { return committed[p] < ends[input.Name][p] }), err
	})
}

func count(ctx context.Context, streams *cli.IO, scan *replay.Scan, spans map[int32]kafka.Span) error {
	defer streams.Progress("")
	var total, read, shown int64
	for _, span := range spans {
		total += max(span.To-span.From, 0)
	}
	scan.Read = func(offsets int64) {
		read += offsets
		if percent := 100 * read / total; percent > shown {
			shown = percent
			streams.Progress(fmt.Sprintf("counting: %d%%, %d events", percent, scan.Events))
		}
	}
	for _, partition := range slices.Sorted(maps.Keys(spans)) {
		if err := scan.Partition(progress.Without(ctx), partition, spans[partition], func(*replay.Selected) error { return nil }); err != nil {
			return err
		}
	}
	return nil
}

// findMissing looks for signs that the range had more events than Kafka still has.
func (p *Plan) findMissing(ctx context.Context, t *target, history *replay.History) error {
	missing := func(format string, args ...any) { p.Missing = append(p.Missing, fmt.Sprintf(format, args...)) }
	if p.Gone > 0 {
		missing("the range is no longer all in Kafka: %s no longer has %d events that were delivered since then, of whichever tenants and orders", history.Input(), p.Gone)
	}
	if t.applier.Unlisted.After(p.Since) {
		missing("the range is not all in Kafka: the applier did not list its deliveries until %s", stamp(t.applier.Unlisted))
	}
	kept, err := t.Cluster.Spans(ctx, history.Topic)
	if err != nil {
		return err
	}
	// A partition that has lost records is whole for the range only if it still has one from before it.
	oldest := map[int32]time.Time{}
	cut := map[int32]kafka.Span{}
	for partition, span := range kept {
		if span.From > 0 {
			cut[partition] = kafka.Span{From: span.From, To: min(span.To, span.From+oldestWithin)}
		}
	}
	err = t.Cluster.Read(ctx, history.Topic, cut, func(r *formats.Record) error {
		if oldest[r.Partition].IsZero() {
			oldest[r.Partition] = r.Timestamp
		}
		return nil
	})
	maps.DeleteFunc(cut, func(partition int32, _ kafka.Span) bool {
		return !oldest[partition].IsZero() && oldest[partition].Before(p.Since)
	})
	if len(cut) > 0 {
		missing("the range is no longer all in Kafka, unless its start had no events: retention has deleted the start of %s, "+
			"and %d of its %d partitions have nothing left from before %s", history.Topic, len(cut), len(kept), stamp(p.Since))
	}
	return err
}

// oldestWithin is how many offsets are read to find a partition's oldest record behind transaction markers.
const oldestWithin = 1000

func stamp(at time.Time) string { return at.UTC().Format(time.RFC3339) }

var effects = map[replay.Kind]string{
	replay.Topic:     "Each is written to the topic a second time, with the header orderly.redelivery. Its consumers will see it again.",
	replay.Compacted: "Each order's last event is written to the topic a second time, with the header orderly.redelivery.",
	replay.Latest:    "Each order's row is written again from its last event. No row gets an older version.",
	replay.Columns:   "The columns that these events set are written again. No row gets an older version.",
	replay.Events:    "Each event's row is deleted and inserted again, with a new seq. Columns that you have added get their defaults.",
	replay.Statement: "The SQL statement runs a second time for each, under a new idempotency key. What it adds or inserts is added again.",
	replay.Calls:     "The HTTP endpoint or custom sink is called a second time for each, under a new idempotency key, and will take it for a new event.",
}

// needsConsent is false only where a replay restores a state, and has all the events for it.
func (p *Plan) needsConsent() bool {
	return p.Kind != replay.Latest && p.Kind != replay.Columns || len(p.Missing) > 0
}

func (p *Plan) write(w io.Writer) {
	line := func(format string, args ...any) { fmt.Fprintln(w, cli.Text(fmt.Sprintf(format, args...))) }
	period := "since " + stamp(p.Since)
	if !p.Until.IsZero() {
		period = fmt.Sprintf("from %s until %s", stamp(p.Since), stamp(p.Until))
	}
	line("Applier %s, %s: %d events of %d orders to deliver again to %s.", p.Applier, period, p.Events, p.Orders, p.Destination)
	if p.Later > 0 && p.omitsLater {
		line("%d later events of these orders are omitted, so the destination gets an older event of each such order last.", p.Later)
	} else if p.Later > 0 {
		line("%d of them are from --until on. With those, each order ends at its newest state.", p.Later)
	}
	if p.Erased > 0 {
		line("%d events of erased orders are left out.", p.Erased)
	}
	for _, why := range p.Missing {
		line("Warning: %s.", why)
	}
	if p.Events == 0 {
		return
	}
	line("%s", effects[p.Kind])
	if p.live {
		line("Events of these orders that are delivered before the replay begins are replayed too. After that, live events wait for its end.")
	} else {
		line("The applier is not running, and will replay before it delivers anything new. If it was killed and not stopped, start it first.")
	}
}
