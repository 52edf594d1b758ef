package load_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/load"
)

// sequenced is what a correct pipeline makes of the workload.
func sequenced(spec load.Spec) []load.Event {
	events := slices.DeleteFunc(slices.Collect(spec.All()), func(e load.Event) bool { return e.Duplicate })
	slices.SortStableFunc(events, func(a, b load.Event) int { return cmp.Compare(a.Version, b.Version) })
	return events
}

func check(spec load.Spec, events []load.Event) error {
	checker := load.NewChecker(spec)
	for _, e := range events {
		checker.See([]byte(e.Order), e.Value)
	}
	return checker.Err()
}

func TestShapes(t *testing.T) {
	for name, spec := range map[string]load.Spec{
		"empty":                {},
		"short last order":     {Events: 1003, Live: 7, Disorder: 0.3, Duplicates: 0.3},
		"one giant order":      {Events: 3000, PerOrder: 3000, Disorder: 0.01, Duplicates: 0.01},
		"shuffled giant order": {Events: 3000, PerOrder: 5000, Disorder: 1},
		"one event per order":  {Events: 1000, PerOrder: 1, Live: 10, Disorder: 1, Duplicates: 1},
		"shuffled":             {Events: 1000, Disorder: 1, Tenants: 1},
		"large":                {Events: 20, Size: 20 << 10},
		"UUIDs":                {Events: 1000, Size: 1000, UUIDs: true, VersionLast: true, Disorder: 0.1},
	} {
		t.Run(name, func(t *testing.T) {
			if err := check(spec, sequenced(spec)); err != nil {
				t.Error(err)
			}
			if spec.Disorder > 0 && spec.PerOrder != 1 && check(spec, slices.Collect(spec.All())) == nil {
				t.Error("the input is already in sequence")
			}
			sent := map[string]bool{}
			for e := range spec.All() {
				if sent[string(e.Value)] != e.Duplicate {
					t.Fatalf("Duplicate is %t for %s", e.Duplicate, e.Value)
				}
				sent[string(e.Value)] = true
			}
		})
	}
}

func TestPayloadsAreJSONOfTheGivenSize(t *testing.T) {
	for size := 100; size < 400; size++ {
		for e := range (load.Spec{Events: 20, Size: size, Seed: uint64(size)}).All() {
			var got struct {
				Tenant  string `json:"tenant_id"`
				Order   string `json:"order_id"`
				Version int64  `json:"version"`
			}
			if err := json.Unmarshal(e.Value, &got); err != nil || got.Tenant != e.Tenant || got.Order != e.Order || got.Version != e.Version {
				t.Fatalf("%s reads as %+v, %v", e.Value, got, err)
			}
			if n := len(e.Value); n != size && (size > 160 || n < 95 || n > 110) {
				t.Fatalf("size %d gave %d bytes: %s", size, n, e.Value)
			}
		}
	}
}

func TestUUIDsAndTheVersionLast(t *testing.T) {
	for size := 240; size <= 1000; size++ {
		spec := load.Spec{Events: 3, Size: size, UUIDs: true, VersionLast: true}
		for e := range spec.All() {
			var got struct {
				Event uuid.UUID `json:"event_id"`
				Order uuid.UUID `json:"order_id"`
			}
			err := json.Unmarshal(e.Value, &got)
			if err != nil || got.Order.String() != e.Order || got.Event == got.Order || got.Event.Version() != 4 {
				t.Fatalf("%s reads as %+v, %v", e.Value, got, err)
			}
			if len(e.Value) != size || !bytes.HasSuffix(e.Value, fmt.Appendf(nil, `},"version":%d}`, e.Version)) {
				t.Fatalf("size %d gave %d bytes: %s", size, len(e.Value), e.Value)
			}
			if spec.LastVersion(e.Order) != 3 || spec.LastVersion("x"+e.Order[1:]) != 0 {
				t.Fatalf("order %s is not told from another id", e.Order)
			}
		}
	}
}

func TestDefaultShares(t *testing.T) {
	spec := load.Default()
	spec.Events = 200_000
	var hot, late, duplicates float64
	highest := map[string]int64{}
	for e := range spec.All() {
		switch {
		case e.Duplicate:
			duplicates++
			continue
		case e.Version < highest[e.Order]:
			late++
		}
		highest[e.Order] = max(highest[e.Order], e.Version)
		if e.Tenant == load.HotTenant {
			hot++
		}
	}
	for name, share := range map[string][2]float64{"hot": {hot, spec.Hot}, "late": {late, spec.Disorder}, "duplicate": {duplicates, spec.Duplicates}} {
		if got := share[0] / float64(spec.Events); math.Abs(got/share[1]-1) > 0.2 {
			t.Errorf("the %s share is %.4f, want about %v", name, got, share[1])
		}
	}
	for order, version := range highest {
		if got := spec.LastVersion(order); got != version {
			t.Fatalf("LastVersion(%s) = %d, want %d", order, got, version)
		}
	}
	if int64(len(highest)) != spec.Orders() || spec.LastVersion(spec.OrderID(spec.Orders())) != 0 {
		t.Errorf("%d orders were sent, want exactly %d", len(highest), spec.Orders())
	}
}

func TestSeedDecidesTheLines(t *testing.T) {
	lines := func(seed uint64) string {
		var out strings.Builder
		if n, err := (load.Spec{Events: 50, Seed: seed}).WriteLines(&out); n != 50 || err != nil {
			t.Fatalf("wrote %d lines: %v", n, err)
		}
		return out.String()
	}
	if first := lines(1); first != lines(1) || first == lines(2) || strings.Count(first, "}\n") != 50 {
		t.Errorf("want 50 lines that depend on the seed alone, got\n%s", first)
	}
}

func TestCheckerFails(t *testing.T) {
	spec := load.Spec{Events: 3}
	good := sequenced(spec)
	altered, stranger := good[2], good[2]
	altered.Value = bytes.Replace(altered.Value, []byte("cents"), []byte("euros"), 1)
	stranger.Order = "o-17"
	for want, events := range map[string][]load.Event{
		"1 of 3 events are missing":       good[:2],
		"version 2 came before version 1": {good[1], good[0], good[2]},
		"version 3 came before version 2": {good[0], good[2]},
		"version 3 was repeated":          {good[0], good[1], good[2], good[2]},
		"version 3 was altered":           {good[0], good[1], altered},
		"is not an order":                 {good[0], good[1], stranger},
		"has no such event":               {{Order: good[0].Order}},
	} {
		if err := check(spec, events); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFlags(t *testing.T) {
	var spec load.Spec
	parser := kong.Must(&spec)
	if _, err := parser.Parse(nil); err != nil || !reflect.DeepEqual(spec, load.Default()) {
		t.Errorf("the flags default to %+v, %v", spec, err)
	}
	for _, flag := range []string{"--hot=45", "--size=10", "--events=-1", "--disorder=NaN"} {
		name, _, _ := strings.Cut(flag, "=")
		if _, err := parser.Parse([]string{flag}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s gave %v", flag, err)
		}
	}
}

func TestProduce(t *testing.T) {
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "source"))
	defer cluster.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.ConsumeTopics("source"), kgo.UnknownTopicRetries(0))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	spec := load.Spec{Events: 101, Rate: 2000, Tenants: 1}
	start := time.Now().Truncate(time.Microsecond)
	if sent, err := spec.Produce(ctx, client, "source"); sent != spec.Events || err != nil {
		t.Fatalf("sent %d: %v", sent, err)
	}
	end := time.Now()
	var times []time.Time
	for int64(len(times)) < spec.Events && ctx.Err() == nil {
		for _, r := range client.PollFetches(ctx).Records() {
			if string(r.Key) != load.HotTenant {
				t.Fatalf("the key is %q", r.Key)
			}
			times = append(times, load.SentAt(r.Value))
		}
	}
	if first, last := times[0], times[100]; first.Before(start) || last.After(end) || last.Sub(first) != 50*time.Millisecond {
		t.Errorf("stamped %v to %v while sending from %v to %v", first, last, start, end)
	}

	if _, err := spec.Produce(ctx, client, "missing"); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		t.Errorf("a missing topic gave %v", err)
	}
}

func BenchmarkAll(b *testing.B) {
	spec := load.Default()
	spec.Events = int64(b.N)
	for e := range spec.All() {
		b.SetBytes(int64(len(e.Value)))
	}
}
