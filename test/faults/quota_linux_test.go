package faults

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/cmd/orderly/load"
	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/test/stagetest"
)

// BenchmarkQuota throttles a hot tenant to a tenth of its rate, and measures a small tenant on the same partition,
// from its producer to a committed read of the output. With -short it only shows that it runs.
func BenchmarkQuota(b *testing.B) {
	for _, layout := range []string{"in-place", "rekey"} {
		b.Run(layout, func(b *testing.B) { measureQuota(operator{stagetest.New(b, 1)}, b, layout == "in-place") })
	}
}

func measureQuota(o operator, b *testing.B, inPlace bool) {
	hotRate, phase := 10_000, 10*time.Second
	if testing.Short() {
		hotRate, phase = 1000, time.Second
	}
	applier := o.applier(inPlace, "--cache-mib", "8")
	hot := load.Spec{Events: int64(4 * phase.Seconds() * float64(hotRate)), Rate: hotRate, Tenants: 1, Hot: 1, Live: 1000}
	var quota string
	for e := range hot.All() {
		quota = fmt.Sprintf("admit --quota %s=", e.Tenant)
		break
	}
	o.do(quota + strconv.Itoa(hotRate/10))
	output, err := o.Conn.Franz(kgo.ConsumeTopics(o.Output), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	o.check(err)
	defer output.Close()
	small := smallTenant{operator: o, output: output}
	small.latencies(phase) // the quota arrives meanwhile
	before := p99(small.latencies(2 * phase))

	client, err := o.Conn.Franz()
	o.check(err)
	defer client.Close()
	var flood errgroup.Group
	flood.Go(func() error {
		_, err := hot.Produce(b.Context(), client, o.Source)
		return err
	})
	small.latencies(phase) // warms the broker
	var took []time.Duration
	for third := range 3 {
		took = append(took, small.latencies(phase)...)
		b.ReportMetric(anonymousMiB(o, applier), fmt.Sprintf("MiB-%d/3", third+1))
	}
	o.check(flood.Wait())
	b.ReportMetric(1-float64(len(o.Read(o.Output))-small.sent)/float64(hot.Events), "share-deferred")

	o.do(quota + "off")
	total := hot.Events + int64(small.sent)
	o.awaitCounts(tooltest.AuditCounts{Records: total, Delivered: total})

	// A cold broker raises the first unloaded figure and the drain's aftermath the second, so the lower one counts.
	loaded, unloaded := p99(took), min(before, p99(small.latencies(2*phase)))
	b.ReportMetric(unloaded.Seconds()*1000, "unloaded-p99-ms")
	b.ReportMetric(loaded.Seconds()*1000, "loaded-p99-ms")
	b.ReportMetric(loaded.Seconds()/unloaded.Seconds(), "p99-ratio")
}

func p99(took []time.Duration) time.Duration {
	slices.Sort(took)
	return took[len(took)*99/100]
}

type smallTenant struct {
	operator
	output *kgo.Client
	sent   int
}

// latencies sends 200 events a second for a while, and waits for them. Each carries the time at which it was due.
func (s *smallTenant) latencies(length time.Duration) []time.Duration {
	const every, dueHeader = 5 * time.Millisecond, "due"
	ctx, cancel := context.WithTimeout(s.T.Context(), length+time.Minute)
	defer cancel()
	n, first, began := int(length/every), s.sent, time.Now()
	client, err := s.Conn.Franz(kgo.ProducerLinger(0))
	s.check(err)
	defer client.Close()
	go func() {
		for i := 0; i < n && wait.Sleep(ctx, time.Until(began.Add(time.Duration(i)*every))) == nil; i++ {
			r := s.Event("small", fmt.Sprint("s", first+i), 1)
			r.Headers = []kgo.RecordHeader{{Key: dueHeader, Value: strconv.AppendInt(nil, int64(i), 10)}}
			client.Produce(ctx, r, nil) // one that fails is waited for in vain
		}
	}()
	var took []time.Duration
	for len(took) < n {
		fetches := s.output.PollFetches(ctx)
		s.check(fetches.Err())
		for r := range fetches.RecordsAll() {
			if r.Headers[0].Key == dueHeader {
				i, err := strconv.Atoi(string(r.Headers[0].Value))
				s.check(err)
				took = append(took, time.Since(began)-time.Duration(i)*every)
			}
		}
	}
	s.sent += n
	return took
}

func anonymousMiB(o operator, i *instance) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", i.cmd.Process.Pid))
	o.check(err)
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	o.check(err)
	return kib / 1024
}
