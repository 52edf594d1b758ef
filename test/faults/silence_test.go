package faults

import (
	"log/slog"
	"regexp"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/conn"
)

const wentSilent = "went silent"

var waitedField = regexp.MustCompile(wentSilent + `.* waited=(\S+)`)

// checkNoticedWithin checks the waits that the process itself has measured, which a busy machine skews least.
func (i *instance) checkNoticedWithin(limit time.Duration) {
	i.t.Helper()
	i.await(wentSilent)
	i.mu.Lock()
	defer i.mu.Unlock()
	first := waitedField.FindSubmatch(i.log.Bytes())
	if waited, err := time.ParseDuration(string(first[1])); err != nil || waited > limit {
		i.t.Errorf("the silence was noticed after %s, with %v allowed", first[1], limit)
	}
}

func TestAllOpenConnectionsGoSilent(t *testing.T) {
	p, proxy := setup(t, 3)
	c := newCounter(p, "--session-timeout", "10s").start(proxy.addrs)
	p.Feed(1, keys...)
	p.AwaitExact()
	proxy.silence()
	settle(p)
	p.Feed(1, keys...)
	p.AwaitExact()
	c.checkNoticedWithin(10 * time.Second)
	// The counter's process has one set of connections, so the first find must end them all.
	if found := c.logged(wentSilent); found > 1 {
		t.Errorf("the connections were found one by one, in %d steps", found)
	}
}

func TestOneConnectionGoesSilent(t *testing.T) {
	t.Parallel()
	for client, key := range map[string]kmsg.Key{
		"writer": kmsg.Produce, "committer": kmsg.EndTxn, "reader": kmsg.Fetch,
		"member": kmsg.Heartbeat, "joining member": kmsg.JoinGroup, "admin": kmsg.OffsetFetch,
	} {
		t.Run(client, func(t *testing.T) {
			p, proxy := setup(t, 1)
			trap := proxy.hold(key, "")
			c := newCounter(p, "--session-timeout", "6s").start(proxy.addrs)
			p.Feed(1, keys...)
			proxy.await(trap)
			c.checkNoticedWithin(8 * time.Second) // a join gets the whole session timeout, and the timer may be late
			settle(p)
		})
	}
}

func TestACommandOutlivesSilentConnections(t *testing.T) {
	p, proxy := setup(t, 1)
	p.Feed(1, keys...)
	monitor := kafka.NewMonitor(slog.New(slog.DiscardHandler), time.Second)
	cluster, err := monitor.Dial(t.Context(), conn.Config{Brokers: proxy.addrs})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	for range 2 {
		ends, err := cluster.Ends(t.Context(), p.Source)
		if err != nil || ends[p.Source][0] != int64(len(keys)) {
			t.Fatalf("got %v, %v", ends, err)
		}
		proxy.silence()
	}
}
