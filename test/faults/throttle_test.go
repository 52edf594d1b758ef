package faults

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

const startsOver = "starting over"

// noise returns n texts of size bytes that snappy cannot shrink.
func noise(n, size int) (texts []string) {
	random, raw := rand.NewChaCha8([32]byte{}), make([]byte, size*3/4)
	for range n {
		_, _ = random.Read(raw) // it never fails
		texts = append(texts, base64.RawURLEncoding.EncodeToString(raw))
	}
	return texts
}

// noisyKey is the size of a key that makes the counter write twice as much: an output and a row.
const noisyKey = 4 << 10

func awaitCommitted(p *stagetest.Pipeline, offsets int64) {
	p.T.Helper()
	testenv.Eventually(p.T, fmt.Sprint(offsets, " offsets are committed"), func() bool { return p.Committed(group(p), p.Source) >= offsets })
}

func TestABacklogMovesUnderAProduceQuota(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kib        int64
		partitions int32
		flags      []string
	}{
		"64 KiB/s":                    {64, 6, nil},
		"256 KiB/s with workers":      {256, 6, []string{"--workers", "8"}},
		"512 KiB/s on one partition":  {512, 1, nil},
		"256 KiB/s and a 5 s timeout": {256, 6, []string{"--transaction-timeout", "5s"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := stagetest.On(t, testenv.RealKafka(t), c.partitions)
			p.Feed(1, noise(1500, noisyKey)...)
			lift := p.Quota(p.Config.Name, "producer_byte_rate", float64(c.kib<<10))
			counter := newCounter(p, append(c.flags, "--client-id", p.Config.Name, "--session-timeout", "10s")...).start(p.Conn.Brokers)
			// The broker lets the first ten seconds' worth pass at once.
			awaitCommitted(p, 22*c.kib<<10/(2*noisyKey))
			counter.await("throttled")
			if counter.logged(startsOver) > 0 {
				t.Error("a transaction failed")
			}
			counter.stop()
			lift()
			counter.start(p.Conn.Brokers)
			awaitCommitted(p, 1500)
			p.AwaitExact()
		})
	}
}

func TestAQuotaThatBeginsAtFullSpeedIsSurvived(t *testing.T) {
	t.Parallel()
	p := stagetest.On(t, testenv.RealKafka(t), 1)
	backlog := noise(800, noisyKey)
	p.Feed(3, backlog...)
	counter := newCounter(p, "--client-id", p.Config.Name, "--session-timeout", "10s").start(p.Conn.Brokers)
	awaitCommitted(p, 2400)
	counter.signal(syscall.SIGSTOP)
	p.Quota(p.Config.Name, "producer_byte_rate", 768<<10)
	p.Feed(1, backlog...)
	counter.signal(syscall.SIGCONT)
	awaitCommitted(p, 3200)
	p.AwaitExact()
}

func TestABacklogMovesUnderAConsumerQuota(t *testing.T) {
	t.Parallel()
	p := stagetest.On(t, testenv.RealKafka(t), 6)
	p.Feed(1, noise(800, noisyKey)...)
	p.Quota(p.Config.Name, "consumer_byte_rate", 128<<10)
	p.Config.ClientID = p.Config.Name
	running := p.Start(p.Counter(0, nil))
	awaitCommitted(p, 800)
	p.AwaitExact()
	if status := running.Stages[0].Status(); status.Throttled == 0 {
		t.Errorf("no throttling was measured: %+v", status)
	}
}

func TestABacklogMovesOverASlowLink(t *testing.T) {
	p, proxy := setup(t, 6)
	p.Feed(1, noise(1500, noisyKey)...)
	proxy.limit(500_000)
	counter := newCounter(p, "--session-timeout", "10s").start(proxy.addrs)
	awaitCommitted(p, 900)
	proxy.limit(rate.Inf)
	awaitCommitted(p, 1500)
	p.AwaitExact()
	if counter.logged(startsOver)+counter.logged(wentSilent) > 0 {
		t.Error("a transaction failed, or a slow connection was taken for a silent one")
	}
}

// What one input record makes cannot be split, whatever the quota.
func TestLargeRecordsPassASmallQuota(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		inputs, emits, kib int
		overruns           bool
	}{
		"a record and a row of 14 seconds each": {inputs: 2, emits: 1, kib: 64},
		"four records from one":                 {inputs: 1, emits: 4, kib: 128, overruns: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := stagetest.On(t, testenv.RealKafka(t), 1)
			p.Quota(p.Config.Name, "producer_byte_rate", float64(c.kib<<10))
			p.Config.ClientID = p.Config.Name
			large := noise(1, 900_000)[0]
			p.Feed(c.inputs, "k")
			running := p.Start(stagetest.Graph{Config: p.Config, Graph: goka.DefineGroup(goka.Group(group(p)),
				pipeline.Input(goka.Stream(p.Source), new(codec.String), func(turn goka.Context, value any) {
					turn.SetValue(large)
					for i := range c.emits {
						turn.Emit(goka.Stream(p.Output), "k", fmt.Sprint(value, ".", i, " ", large))
					}
				}),
				goka.Persist(new(codec.String)), goka.Output(goka.Stream(p.Output), new(codec.String)))}).Drain()

			var outputs []*kgo.Record
			testenv.Eventually(t, "the outputs show", func() bool {
				outputs = p.Read(p.Output)
				return len(outputs) >= c.inputs*c.emits
			})
			for i, r := range outputs {
				if want := fmt.Sprint(i/c.emits+1, ".", i%c.emits, " "); !strings.HasPrefix(string(r.Value), want) || i >= c.inputs*c.emits {
					t.Errorf("output %d starts with %q", i, r.Value[:4])
				}
			}
			if aborts := running.Count("aborts"); !c.overruns && aborts > 0 || running.Stages[0].Status().Throttled == 0 {
				t.Errorf("%d aborts, and throttled for %v", aborts, running.Stages[0].Status().Throttled)
			}
		})
	}
}
