package faults

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

const (
	unpaidAfter   = 3 * time.Second
	revenueWindow = 2 * time.Second
)

// shopModel makes source records, and works out what examples/unpaid and examples/revenue must make of them.
type shopModel struct {
	p *stagetest.Pipeline
	// unpaid has the creation time of each TENANT/ORDER that is not paid in time, and revenue the cents of each window.
	unpaid  map[string]time.Time
	revenue map[string]int64
}

func windowName(tenant string, start time.Time) string {
	return fmt.Sprint(tenant, "@", start.UnixMilli())
}

func (m *shopModel) event(tenant, order string, version int, kind string, at time.Time) *kgo.Record {
	at = at.Truncate(time.Millisecond)
	cents := 1 + at.UnixMilli()%9973
	switch name := tenant + "/" + order; kind {
	case "created":
		m.unpaid[name] = at
	case "paid":
		m.revenue[windowName(tenant, at.Truncate(revenueWindow))] += cents
		if at.Sub(m.unpaid[name]) <= unpaidAfter {
			delete(m.unpaid, name)
		}
	}
	r := m.p.Raw(tenant, fmt.Sprintf(`{"tenant_id":%q,"order_id":%q,"version":%d,"type":%q,"data":{"cents":%d}}`, tenant, order, version, kind, cents))
	r.Timestamp = at
	return r
}

// backlog returns a minute of orders from an hour ago. Most are one tenant's, and some events come twice.
func (m *shopModel) backlog() (records []*kgo.Record) {
	random, began := rand.New(rand.NewPCG(17, 0)), time.Now().Add(-time.Hour)
	for i := range 6000 {
		tenant, order := []string{"hot", "hot", "hot", "birch", "cedar"}[i%5], fmt.Sprint("o-", i/5*3+i%5%3)
		created := began.Add(time.Duration(random.Int64N(int64(time.Minute))))
		records = append(records, m.event(tenant, order, 1, "created", created))
		if wait := []time.Duration{0, time.Second, unpaidAfter, unpaidAfter + time.Millisecond, time.Minute}[random.IntN(5)]; wait > 0 {
			records = append(records, m.event(tenant, order, 2, "paid", created.Add(wait)))
		}
		if random.IntN(20) == 0 {
			records = append(records, new(*records[len(records)-1]))
		}
	}
	slices.SortStableFunc(records, func(a, b *kgo.Record) int { return a.Timestamp.Compare(b.Timestamp) })
	return records
}

// reported returns the orders in NAME.unpaid, sorted.
func (m *shopModel) reported() (orders []string) {
	for _, r := range m.p.Read(m.p.Config.Name + ".unpaid") {
		var report struct {
			Tenant string `json:"tenant_id"`
		}
		if err := json.Unmarshal(r.Value, &report); err != nil {
			m.p.T.Fatal(err)
		}
		orders = append(orders, report.Tenant+"/"+string(r.Key))
	}
	slices.Sort(orders)
	return orders
}

// windows returns the cents in NAME.revenue and in its late topic, where only tenant "gap" may be.
func (m *shopModel) windows() map[string]int64 {
	cents := map[string]int64{}
	for i, suffix := range []string{".revenue", ".revenue-late"} {
		for _, r := range m.p.Read(m.p.Config.Name + suffix) {
			var w pipeline.Result[int64]
			err := json.Unmarshal(r.Value, &w)
			name := windowName(w.Key, w.Start)
			if late := i == 1; err != nil || late && w.Key != "gap" || !late && cents[name] != 0 {
				m.p.T.Fatalf("%s has %s, which is late or comes twice (%v)", suffix, r.Value, err)
			}
			cents[name] += w.Value
		}
	}
	return cents
}

// await waits for as many results as the model has, and compares them.
func (m *shopModel) await() {
	t := m.p.T
	t.Helper()
	want := slices.Sorted(maps.Keys(m.unpaid))
	testenv.Eventually(t, "every timer and window", func() bool { return len(m.reported()) >= len(want) && len(m.windows()) >= len(m.revenue) })
	if got := m.reported(); !slices.Equal(got, want) {
		extra := slices.DeleteFunc(slices.Clone(got), func(order string) bool { return !m.unpaid[order].IsZero() })
		t.Fatalf("%d orders are unpaid, and %d were reported; these are paid: %.20q", len(want), len(got), extra)
	}
	if got := m.windows(); !maps.Equal(got, m.revenue) {
		t.Fatalf("the revenue is %v, and %v was reported", m.revenue, got)
	}
}

func TestTimersAndWindowsMatchAModelThroughKillsAndBacklogs(t *testing.T) {
	t.Parallel()
	const examples = "github.com/orderly/orderly/examples/"
	dir := t.TempDir()
	if out, err := exec.Command("go", "build", "-o", dir+"/", examples+"unpaid", examples+"revenue").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	p := stagetest.New(t, 4)
	name, brokers := p.Config.Name, p.Conn.Brokers
	m := &shopModel{p: p, unpaid: map[string]time.Time{}, revenue: map[string]int64{}}
	shared := []string{"--name", name, "--session-timeout", "2s", "--transaction-timeout", "4s"}
	rekey := newInstance(t, append([]string{command(t, "rekey"), "--source", p.Source, "--start", "oldest"}, shared...)...)
	var processors []*instance
	for _, workers := range []string{"0", "4"} {
		for _, args := range [][]string{
			{filepath.Join(dir, "unpaid"), "--wait", unpaidAfter.String()},
			{filepath.Join(dir, "revenue"), "--window", revenueWindow.String(), "--grace", "1s"},
		} {
			processors = append(processors, newInstance(t, slices.Concat(args, shared, []string{"--workers", workers})...))
		}
	}

	// The processors see half of an old backlog, and the rekey is down with the rest before it.
	backlog := m.backlog()
	p.Produce(backlog[:len(backlog)/2]...)
	rekey.start(brokers)
	testenv.Eventually(t, "the first events", func() bool { return len(p.Read(name+".sequenced")) > 0 })
	rekey.kill()
	p.Produce(backlog[len(backlog)/2:]...)
	for _, i := range processors[:2] {
		i.start(brokers)
	}
	for n, i := range processors[:2] {
		i.await(running)
		processors[n+2].start(brokers)
	}
	rekey.start(brokers)
	for n, i := range processors[:2] {
		processors[n+2].await(running)
		i.kill()
		i.wipe(false)
		i.start(brokers)
	}
	testenv.Eventually(t, "the first timer", func() bool { return len(m.reported()) > 0 })
	processors[2].kill()
	processors[3].kill()
	m.await()

	// Now live. One payment waits in the sequencer for a missing version, and one in the source for the rekey.
	now, sequenced := time.Now(), len(p.Read(name+".sequenced"))
	p.Produce(m.event("gap", "o-1", 1, "created", now), m.event("gap", "o-1", 3, "paid", now.Add(time.Second)), m.event("hot", "live", 1, "created", now))
	testenv.Eventually(t, "the new orders", func() bool { return len(p.Read(name+".sequenced")) == sequenced+2 })
	rekey.kill()
	p.Produce(m.event("hot", "live", 2, "paid", time.Now()), m.event("hot", "never", 1, "created", time.Now()))
	testenv.Eventually(t, "the timers' time is well past", func() bool { return time.Since(now) > unpaidAfter+3*time.Second })
	rekey.start(brokers)
	testenv.Eventually(t, "the order that was never paid", func() bool { return slices.Contains(m.reported(), "hot/never") })
	p.Produce(m.event("gap", "o-1", 2, "priced", now), m.event("gap", "o-2", 1, "created", now))
	m.await()
}
