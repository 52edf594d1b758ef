package committer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/internal/stats"
	"github.com/orderly/orderly/state/store"
)

// recorder is a writer and a flow that notes its calls.
type recorder struct {
	calls   []string
	open    bool
	refusal error
}

func (r *recorder) Write(_ context.Context, outboxes []*kafka.Outbox) error {
	for _, o := range outboxes {
		o.Drain(func(_ int, _ int32, record formats.Record) {
			r.calls, r.open = append(r.calls, string(record.Key)), true
		})
	}
	return nil
}

func (r *recorder) Commit(_ context.Context, offsets kafka.Offsets) error {
	r.calls, r.open = append(r.calls, fmt.Sprint(offsets["in"])), false
	return r.refusal
}

func (r *recorder) Open() bool            { return r.open }
func (*recorder) Next(int, int32) int64   { return 9 }
func (*recorder) Allowance() int64        { return 100 }
func (*recorder) Throttle() time.Duration { return 0 }
func (*recorder) Ample() bool             { return true }

type testLane struct {
	partition    int32
	table        *store.Table
	committable  Committable
	acknowledged int
}

func (l *testLane) Partition() int32        { return l.partition }
func (l *testLane) Waiting() (int64, bool)  { return l.committable.Size(), l.committable.Needed() }
func (l *testLane) TakeRecords(s *Snapshot) { l.committable.TakeRecords(s) }
func (l *testLane) Acknowledge(*Snapshot)   { l.acknowledged++ }
func (*testLane) Nudge()                    {}

func (l *testLane) Snapshot(s *Snapshot) bool {
	needed := l.committable.Needed()
	if needed {
		l.committable.TakeAll(s)
	}
	return needed
}

// setUp returns two lanes at offset 5. Each has a record and a row that fill a transaction, and has consumed nothing.
func setUp(t *testing.T) (*Committer, *recorder, []*testLane) {
	r := new(recorder)
	config := Config{Writer: r, Flow: r, Backlog: NewBacklog(r.Allowance()), Inputs: []string{"in"}, Counters: new(stats.Counters), Now: time.Now}
	var lanes []*testLane
	for p := range int32(2) {
		table, err := store.Open(store.Options{CacheBytes: 1 << 20})
		if err != nil {
			t.Fatal(err)
		}
		l := &testLane{partition: p, table: table, committable: NewCommittable(config.Backlog, table, []int64{5})}
		var out kafka.Packed
		out.Add(2, p, fmt.Append(nil, "record", p), nil, nil)
		l.committable.Add(&out, table.Ready(table.Put(fmt.Append(nil, "row", p), []byte("v")), []byte("v")))
		lanes, config.Lanes = append(lanes, l), append(config.Lanes, l)
	}
	return New(config), r, lanes
}

func TestLanesThatDoNotFitFollowInTheNextTransaction(t *testing.T) {
	c, r, _ := setUp(t)
	wasFull := c.config.Backlog.Full()
	complete, err := c.Flush(time.Minute)
	if want := []string{"record0", "row0", "map[0:5]", "record1", "row1", "map[1:5]"}; err != nil || !complete || !slices.Equal(r.calls, want) {
		t.Errorf("got %v, %v; want %v", r.calls, err, want)
	}
	if !wasFull || c.config.Backlog.Full() {
		t.Error("the backlog should be full before the commits, and not after")
	}
}

func TestRecordsWrittenAheadCommitWithAllTheirOffsets(t *testing.T) {
	c, r, _ := setUp(t)
	err := errors.Join(c.WriteAhead(), c.Commit())
	if want := []string{"record0", "record1", "row0", "row1", "map[0:5 1:5]"}; err != nil || !slices.Equal(r.calls, want) {
		t.Errorf("got %v, %v; want %v", r.calls, err, want)
	}
}

func TestOnlyACommitThatSucceedsReachesTheTable(t *testing.T) {
	for _, refusal := range []error{nil, errors.New("fenced")} {
		c, r, lanes := setUp(t)
		r.refusal = refusal
		err := c.Commit()
		lanes[0].table.Rollback()
		row, _ := lanes[0].table.Get([]byte("row0"))
		if committed := refusal == nil; !errors.Is(err, refusal) || (row != nil) != committed || (lanes[0].acknowledged == 1) != committed {
			t.Errorf("refusal %v: got %v, row %q, %d acknowledgements", refusal, err, row, lanes[0].acknowledged)
		}
	}
}
