package query_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func TestGetExplainsWithNoStageRunning(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 3)
	produce(p, "acme", "250", 1, 2, 5, 7)
	produce(p, "zeta", "250", 1)
	produce(p, "acme", "2500", 1)
	for version := 2; version < 300; version += 100 {
		var records []*kgo.Record
		for i := range 100 {
			records = append(records, p.Event("acme", "long", version+i))
		}
		p.Produce(records...)
	}
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	produce(p, "acme", "unread", 1, 2)
	db := open(t, query.Config{Address: p.Config.Address})

	o := expect(t, p, db, "250", "acme/250 v2 held [main:applied]; zeta/250 v1 ok [main:applied]").Orders[0]
	if got := fmt.Sprint(o.Held, o.Missing); got != "[5 7] [{3 4} {6 6}]" || o.StuckSince.IsZero() {
		t.Errorf("held and missing are %s, since %v", got, o.StuckSince)
	}
	if from, held := o.Origin, o.HeldEvents[1].Origin; from.Topic != p.Source || from.Offset != 1 || held.Topic != p.Source || held.Offset != 3 {
		t.Errorf("origins are %v and %v", from, held)
	}
	o = expect(t, p, db, "long", "acme/long v held [main:pending]").Orders[0]
	if o.HeldCount != 300 || len(o.Held) != query.MaxListed {
		t.Errorf("lists %d of %d held", len(o.Held), o.HeldCount)
	}
	if f := expect(t, p, db, "unread", "").Freshness; f.SourceUnread != 2 || f.Unsequenced != 0 {
		t.Errorf("freshness is %+v", f)
	}
	if got := brief(must(db.Get(t.Context(), query.Lookup{Order: "250", Tenant: "zeta"}))(t)); got != "zeta/250 v1 ok [main:applied]" {
		t.Errorf("one tenant: %s", got)
	}
}

// The orders are released in one commit, so only their offsets tell them apart.
func TestAppliedIsExactAtEveryOffset(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	db := follow(t, query.Config{Address: p.Config.Address})
	p.Produce(p.Event("t", "a", 1), p.Event("t", "b", 1), p.Event("t", "a", 2), p.Event("t", "c", 1))
	p.Start(p.Rekey()).Drain().Stop()
	topic := topology.SequencedTopic(p.Config.Name)
	last, records := map[string]*kgo.Record{}, p.Read(topic)
	for _, r := range records {
		last[string(r.Key)] = r
	}
	at := func(offset int64) kadm.Offsets { return kafka.Offsets{topic: {0: offset}}.Admin() }
	for committed := range records[3].Offset + 2 {
		if err := p.Admin.CommitAllOffsets(t.Context(), topology.ApplyGroup(p.Config.Name, "main"), at(committed)); err != nil {
			t.Fatal(err)
		}
		if committed == 2 {
			must(p.Admin.DeleteRecords(t.Context(), at(2)))(t) // as trimming would
		}
		for id, r := range last {
			status, state, record := query.StatusPending, query.Pending, formats.FromKafka(r)
			if r.Offset < committed {
				status, state = query.OK, query.Applied
			}
			expect(t, p, db, id, fmt.Sprintf("t/%s v%s %s [main:%s]", id, record.Header(codecs.HeaderVersion), status, state))
			listed := must(db.Orders(t.Context(), query.Filter{Prefix: id, Status: status}))(t).Orders
			if len(listed) != 1 {
				t.Errorf("at offset %d, a scan does not list %s as %s", committed, id, status)
			}
		}
	}
}

func TestParkedRetryingAndDiscarded(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	produce(p, "t", "bad", 1)
	running := p.Start(p.Rekey(), p.Apply()).Drain()
	db := follow(t, query.Config{Address: p.Config.Address})
	p.Start(pickyApplier(p)).Drain() // an applier that starts later
	running.Drain()
	block := expect(t, p, db, "bad", "t/bad v1 parked [db:parked main:applied]").Orders[0].Blocked[0]
	entry := p.Quarantine()[0]
	if block.Stage != entry.Stage || block.QuarantineID != entry.ID || block.Reason != "rejected" || block.Message != "no such account" {
		t.Errorf("block is %+v", block)
	}

	repair := formats.Repair{Action: formats.Discard, ID: entry.ID, Row: entry.Row, Record: entry.Record}
	p.ProduceTo(0, &kgo.Record{Topic: catalog.RepairTopic(entry.Stage), Value: repair.Encode()})
	await(t, db, "bad", "t/bad v1 ok [db:discarded main:applied]")
	expect(t, p, db, "bad", "t/bad v1 ok [db:discarded main:applied]")

	produce(p, "t", "flaky", 1)
	var o query.Order
	version := 0
	testenv.Eventually(t, "the order waits for a retry", func() bool {
		version++
		produce(p, "t", "fine", version) // others succeed, so the sink is not down
		orders := must(db.Get(t.Context(), query.Lookup{Order: "flaky"}))(t).Orders
		if len(orders) == 1 {
			o = orders[0]
		}
		return o.Status == query.Parked
	})
	if b := o.Blocked[0]; o.Appliers["db"] != query.Pending || b.Reason != "retrying" || b.Message != "row is locked" || b.RetryAt.IsZero() {
		t.Errorf("order is %+v", o)
	}
}

func TestInPlace(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 4)
	for i := range int32(4) {
		p.ProduceTo(i, p.Event(fmt.Sprint(i), "o", 1))
	}
	p.ProduceTo(2, p.Event("2", "o", 3), p.Event("2", "bad", 1))
	applier := pickyApplier(p)
	applier.InPlace.Config = p.Rekey().Events
	p.Start(applier).Drain().Stop()
	db := open(t, query.Config{Address: p.Config.Address})
	o := expect(t, p, db, "o", "0/o v1 ok [db:acknowledged]; 1/o v1 ok [db:acknowledged]; 2/o v1 held [db:acknowledged]; 3/o v1 ok [db:acknowledged]").Orders[2]
	if from := o.HeldEvents[0].Origin.String(); from != p.Source+"/2/1" {
		t.Errorf("the held event is from %s", from)
	}
	expect(t, p, db, "bad", "2/bad v parked [db:pending]")
}

func TestSeededVersionWasNeverSent(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	produce(p, "t", "old", 1)
	rekey := p.Rekey()
	rekey.Events.Start = "newest"
	p.Start(rekey, p.Apply()).Drain().Stop()
	expect(t, p, open(t, query.Config{Address: p.Config.Address}), "old", "t/old v1 before_start [main:before_start]")
}

func TestAbortedRowsAreUnseen(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	produce(p, "t", "o", 1)
	p.Start(p.Rekey()).Drain().Stop()
	db := follow(t, query.Config{Address: p.Config.Address})
	client := must(p.Conn.Franz(kgo.TransactionalID(p.Config.Name)))(t)
	defer client.Close()
	state := order.State{Version: []byte("9"), ReleasedAt: time.Now().UnixMilli()}
	row := &kgo.Record{
		Topic: catalog.TableTopic(topology.SequenceGroup(p.Config.Name)),
		Key:   codecs.AppendOrderKey(nil, []byte("o"), []byte("t")), Value: state.Append(nil),
	}
	for _, err := range []error{client.BeginTransaction(), client.ProduceSync(t.Context(), row).FirstErr(), client.EndTransaction(t.Context(), kgo.TryAbort)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	expect(t, p, db, "o", "t/o v1 ok []")
}

func TestJSONKeepsBytesAndDigits(t *testing.T) {
	in := query.Order{Tenant: "a\x00é", ID: "\xff\xfe", Held: []query.Version{"7", "9007199254740993", "2026-01-01T00:00:00.000000000Z"}}
	var out query.Order
	data := must(json.Marshal(in))(t)
	if err := json.Unmarshal(data, &out); err != nil || out.ID != in.ID || out.Tenant != in.Tenant || out.Version != "" || !slices.Equal(out.Held, in.Held) {
		t.Errorf("%s became %+v, %v", data, out, err)
	}
	if got := string(must(json.Marshal(in.Held[:2]))(t)); got != `[7,"9007199254740993"]` {
		t.Errorf("versions are %s", got)
	}
}

func TestDeferredAndPostponedArePending(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(p.Event("t", "postponed", 1), p.Event("t", "sent", 1), p.Event("t", "deferred", 1))
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	table := catalog.TableTopic(topology.ApplyGroup(p.Config.Name, "main"))
	entry := formats.Entry{Record: formats.FromKafka(p.Read(topology.SequencedTopic(p.Config.Name))[2]), Since: time.Now()}
	head := formats.Queue{Len: 1, Since: time.Now().UnixMilli(), Reason: "low_priority"}
	p.Produce(
		&kgo.Record{Topic: table, Key: formats.Deferred.AppendEntryKey(nil, []byte("t"), 0, 0), Value: entry.Encode(1 << 20)[0]},
		&kgo.Record{Topic: table, Key: formats.Deferred.AppendQueueKey(nil, []byte("t")), Value: (&formats.Queue{Len: 1}).Encode()},
		&kgo.Record{Topic: table, Key: formats.Blocked.AppendQueueKey(nil, codecs.AppendOrderKey(nil, []byte("postponed"), []byte("t"))), Value: head.Encode()},
	)
	db := open(t, query.Config{Address: p.Config.Address})
	expect(t, p, db, "deferred", "t/deferred v1 deferred [main:pending]")
	expect(t, p, db, "postponed", "t/postponed v1 deferred [main:pending]")
	expect(t, p, db, "sent", "t/sent v1 ok [main:applied]")
}
