package main

import (
	"fmt"
	"maps"
	"math"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/cmd/orderly/embedded"
)

func TestReport(t *testing.T) {
	var r report
	ours := r.add("2 hops", "Orderly", []figures{{perSecond: 9000, cpu: 3}, {perSecond: 1000, cpu: 1}, {perSecond: 3000, cpu: 2.345}})
	theirs := r.add("2 hops", "peer", []figures{{perSecond: 1000}, {perSecond: 3000}})
	skipped := r.add("2 hops", "skipped", nil)
	r.atLeast("speed", ours.of(perSecond)/theirs.of(perSecond), 2)
	r.atLeast("not measured", ours.of(perSecond)/skipped.of(perSecond), 2)
	r.atMost("CPU", ours.of(cpu), 10)

	var got strings.Builder
	r.write(&got, "drain")
	const want = `## drain

| case | contender | runs | events/s | CPU µs/event |
| --- | --- | --- | --- | --- |
| 2 hops | Orderly | 3 | 3,000 | 2.35 |
| 2 hops | peer | 2 | 2,000 |  |

| measure | result | target | verdict |
| --- | --- | --- | --- |
| speed | 1.5 | at least 2 | **missed** |
| CPU | 2.35 | at most 10 | met |

`
	if got.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &got, want)
	}
}

func TestSlope(t *testing.T) {
	if got := slope([]float64{1, 2, 3, 4}, []float64{510, 490, 530, 570}); math.Abs(got-22) > 1e-9 {
		t.Errorf("got %v, want 22", got)
	}
}

func TestUsageSeesMemoryAndCPU(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	ballast := strings.Repeat("x", 64<<20)
	for range 100_000 {
		u, err := readUsage([]int{os.Getpid()})
		if err != nil || u.peakMiB < 60 {
			t.Fatalf("read %+v, %v while holding %d bytes", u, err, len(ballast))
		}
		if u.cpu > 0 {
			return
		}
	}
	t.Error("the CPU time stays at zero")
}

func TestEveryScenarioIsListed(t *testing.T) {
	names := strings.Split(everyScenario, ",")
	for _, name := range names {
		if scenarios[name] == nil || len(names) != len(scenarios) {
			t.Fatalf("%s does not match the scenarios at %s", everyScenario, name)
		}
	}
}

func TestOnlyAndTryChooseContenders(t *testing.T) {
	for _, c := range []struct {
		flags flags
		want  string
	}{
		{flags{}, "in-place flink"},
		{flags{Only: []string{"orderly"}}, "in-place"},
		{flags{Only: []string{"peers", "to-topic"}}, "to-topic flink"},
		{flags{Only: []string{"flink"}, Try: []string{"flink", "streams a=1", "flink a=2"}}, "flink flink+a=2"},
	} {
		var got []string
		for _, one := range []contender{inPlace(), toTopic().onRequest(), flink()} {
			for _, variant := range c.flags.variants(one) {
				got = append(got, strings.Join(append([]string{variant.name}, variant.tuning[len(one.tuning):]...), "+"))
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v runs %v, want %s", c.flags, got, c.want)
		}
	}
}

func TestSharesCountOnlyTheStagesSamples(t *testing.T) {
	sample := func(stage, goroutine string, n int64) *profile.Sample {
		return &profile.Sample{Value: []int64{n}, Label: map[string][]string{stageLabel: {stage}, goroutineLabel: {goroutine}}}
	}
	got := shares([]*profile.Sample{
		sample("a", "fetcher", 1), sample("a", "lane 1", 2), sample("b", "fetcher", 50), sample("a", "lane 1", 1), {Value: []int64{9}},
	}, "a")
	if want := []goroutineShare{{"lane 1", 75}, {"fetcher", 25}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestARecordLagsFromWhenItIsDueUntilItIsCommitted(t *testing.T) {
	var samples []sample
	for i, committed := range []int64{0, 0, 1, 3} {
		samples = append(samples, sample{at: time.UnixMicro(int64(10 * i)), offsets: []int64{committed}})
	}
	got := lagChanges(samples, [][]stamp{{{offset: 0, due: 3}, {offset: 2, due: 8}}})
	if want := []float64{0, 2, -1, -1, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func embeddedRig(t *testing.T, use func(*rig) error) error {
	t.Helper()
	broker, err := embedded.Start()
	if err != nil {
		t.Fatal(err)
	}
	defer broker.Close()
	return (&rig{prefix: "test", dir: t.TempDir()}).on(t.Context(), broker.ListenAddrs()[0], nil, use)
}

func TestTheLinkDelaysRequestsAndNamesItselfAsTheBroker(t *testing.T) {
	const roundTrip = 40 * time.Millisecond
	err := embeddedRig(t, func(r *rig) error {
		via, err := startLink(t.Context(), netip.MustParseAddrPort(r.Brokers), roundTrip)
		if err != nil {
			return err
		}
		client, err := kgo.NewClient(kgo.SeedBrokers(via))
		if err != nil {
			return err
		}
		defer client.Close()
		for range 2 { // the first also opens the connection
			began := time.Now()
			answer, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), client.SeedBrokers()[0])
			if err != nil {
				return err
			}
			took := time.Since(began)
			if named := fmt.Sprintf("%s:%d", answer.Brokers[0].Host, answer.Brokers[0].Port); named != via || took < roundTrip {
				t.Errorf("after %v the answer names %s; the link is %s", took, named, via)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestAWrongOutputGivesNoFigure(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	for fault, duplicates := range map[string]float64{"": 0, "was repeated": 0.1} {
		err := embeddedRig(t, func(r *rig) error {
			w := r.paced(2000, time.Second/2)
			w.KeyByOrder, w.Disorder, w.Duplicates = true, 0, duplicates
			// Its output is its source, so it passes every duplicate on.
			nothing := contender{output: ".source", commands: stages()}
			f, err := r.measure(t.Context(), "case", 1, entry{nothing, w, live, timeLatency})
			if measured := f[0].of(p99) > 0; measured != (fault == "") {
				t.Errorf("with the fault %q the figures are %v", fault, f[0])
			}
			return err
		})
		if (err == nil) != (fault == "") || err != nil && !strings.Contains(err.Error(), fault) {
			t.Errorf("got %v, want the fault %q", err, fault)
		}
	}
}

func TestCPUGoesToTheInnermostCodeOutsideGosLibrary(t *testing.T) {
	const own = "github.com/orderly/orderly/internal/kafka.(*Writer).seal"
	stack := func(count int64, innermostFirst ...string) *profile.Sample {
		s := &profile.Sample{Value: []int64{count}}
		for _, name := range innermostFirst {
			s.Location = append(s.Location, &profile.Location{Line: []profile.Line{{Function: &profile.Function{Name: name}}}})
		}
		return s
	}
	f := figures{cpu: 10, brokerCPU: 3, harnessCPU: 1}
	f.split([]*profile.Sample{
		stack(5, "runtime.memmove", own),
		stack(3, "slices.SortFunc[[]github.com/twmb/franz-go/pkg/kgo.Record]", "internal/runtime/maps.(*Map).Get", own),
		stack(6, "runtime.memmove", "github.com/klauspost/compress/s2.EncodeSnappy", own),
		stack(2, "github.com/syndtr/goleveldb/leveldb.(*DB).Get", own),
		stack(3, "internal/runtime/syscall/linux.Syscall6", "syscall.write", "github.com/twmb/franz-go/pkg/kgo.(*brokerCxn).writeConn"),
		stack(1, "runtime.gcBgMarkWorker"),
	}, 2)
	want := figures{cpu: 10, brokerCPU: 3, harnessCPU: 1, ownCPU: 4, compressionCPU: 3, libraryCPU: 1, systemCPU: 2, ceiling: 200_000}
	if !maps.Equal(f, want) {
		t.Errorf("got %v, want %v", f, want)
	}
}
