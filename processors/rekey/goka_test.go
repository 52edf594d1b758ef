package rekey_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/tester"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/stages/sequencer"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/rekey"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func TestTheRekeyGraphRunsUnderGokasTester(t *testing.T) {
	t.Parallel()
	graph, err := rekey.Config{Events: intake.Config{Source: "events"}}.Graph()
	if err != nil {
		t.Fatal(err)
	}
	gkt := tester.New(t)
	stagetest.RunGoka(t, nil, graph, goka.WithTester(gkt))
	byOrder := gkt.NewQueueTracker("orders.by-order")
	const payload = `{"tenant_id":"acme","order_id":"o-17","version":3}`
	for i, headers := range []goka.Headers{nil, {"trace": []byte("t1")}} {
		gkt.Consume("events", "acme", []byte(payload), tester.WithHeaders(headers))
		sent, key, value, _ := byOrder.NextRawWithHeaders()
		r := codecs.Record{Key: []byte(key), Value: value}
		for name, value := range sent {
			r.Headers = append(r.Headers, codecs.Header{Key: name, Value: value})
		}
		var e codecs.Event
		if !e.Read(&r) || fmt.Sprintf("%s %s %s %s", e.Tenant, e.Order, e.Version, e.Payload) != "acme o-17 3 "+payload || len(e.Headers) != i {
			t.Errorf("record %d is %q", i, r)
		}
	}
}

func TestAGraphWithoutABrokerRefusesWhatMustBeRecorded(t *testing.T) {
	t.Parallel()
	_, err := rekey.Config{Events: intake.Config{Source: "events", Start: "newest"}}.Graph()
	stagetest.Refused(t, err, "--start")
	_, err = rekey.Config{Events: intake.Config{Source: "events"}, RouteTo: "new"}.Graph()
	stagetest.Refused(t, err, "--route-to")
}

func TestTheSequencerReadsWhatGokasProcessorRekeyed(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	name := p.Config.Name
	p.CreateTopic(topology.ByOrderTopic(name), 2, nil)
	graph, err := p.Rekey().Graph()
	if err != nil {
		t.Fatal(err)
	}
	// goka's producer would shuffle these, and keep one of the two with the same name.
	theirs := []codecs.Header{{Key: "z", Value: []byte("1")}, {Key: "a", Value: []byte("2")}, {Key: "z", Value: []byte("3")}}
	for _, version := range []int{2, 1, 1, 3} {
		for _, tenant := range []string{"acme", "bolt"} {
			r := p.Event(tenant, "o-1", version)
			r.Headers = theirs
			p.Produce(r)
		}
	}
	processor := p.StartGoka(graph)
	testenv.Eventually(t, "goka rekeys the events", func() bool { return len(p.Read(topology.ByOrderTopic(name))) == 8 })

	p.Start(stagetest.Graph{Config: p.Config, Graph: sequencer.Graph(name, new(topology.Source), sequence.Timeouts{}, nil)}).Drain()
	versions := map[string][]string{}
	for _, sequenced := range p.Read(topology.SequencedTopic(name)) {
		r := formats.FromKafka(sequenced)
		var e codecs.Event
		if !e.Read(&r) || fmt.Sprint(e.Headers) != fmt.Sprint(theirs) {
			t.Errorf("an event has the headers %q", r.Headers)
		}
		versions[string(e.Tenant)] = append(versions[string(e.Tenant)], string(e.Version))
	}
	if want := []string{"1", "2", "3"}; !slices.Equal(versions["acme"], want) || !slices.Equal(versions["bolt"], want) {
		t.Errorf("released %v", versions)
	}

	p.Produce(p.Raw("acme", "not JSON"))
	<-processor.Done()
	stagetest.Refused(t, processor.Error(), "the value is not JSON", p.Source)
}
