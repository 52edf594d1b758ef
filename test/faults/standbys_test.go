package faults

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

const warm = "the standby copies are warm"

// id returns the transactional id of an instance that has one stage.
func (i *instance) id() string {
	paths, _ := filepath.Glob(filepath.Join(i.dir, "*", "*", "instance")) // the pattern is valid
	if len(paths) != 1 {
		i.t.Fatalf("the state directory has the ids %q", paths)
	}
	id, err := os.ReadFile(paths[0])
	if err != nil {
		i.t.Fatal(err)
	}
	return strings.TrimSpace(string(id))
}

// The transaction timeout is longer than the test's patience, so the survivors must abort what the dead leave open.
func TestStandbysTakeOverFromKilledAndFrozenInstances(t *testing.T) {
	t.Parallel()
	testenv.NeedKafka(t)
	p := stagetest.New(t, 6)
	keys := stagetest.Keys(200)
	flags := []string{"--standbys", "1", "--transaction-timeout", "10m"}
	join := func() *instance {
		i := newCounter(p, flags...).start(p.Conn.Brokers)
		p.Feed(5, keys...)
		return i
	}
	// busy freezes an instance while it has a transaction open.
	busy := func(i *instance) {
		testenv.Eventually(t, "the instance is frozen in a transaction", func() bool {
			i.signal(syscall.SIGCONT)
			p.Feed(2, keys...)
			i.signal(syscall.SIGSTOP)
			open, err := p.Admin.DescribeTransactions(t.Context(), i.id())
			return err == nil && open[i.id()].State == "Ongoing"
		})
	}
	owning := func(i *instance) *instance {
		testenv.Eventually(t, "the instance owns partitions", func() bool { return i.logged(running) > i.logged("partitions=[]") })
		return i
	}

	a := join().await(running)
	p.AwaitExact()
	b := owning(join().await(warm))
	if b.logged("partitions=[]") == 0 {
		t.Error("the new instance was given partitions before it had their tables")
	}
	c := owning(join().await(warm))

	busy(a)
	a.kill()
	p.Feed(5, keys...)
	p.AwaitExact()

	busy(b)
	p.Feed(5, keys...)
	p.AwaitExact()
	runs := b.logged(warm)
	b.signal(syscall.SIGCONT)
	p.Feed(5, keys...)
	testenv.Eventually(t, "the zombie has caught up", func() bool { return b.logged(warm) > runs })

	owning(a.start(p.Conn.Brokers).await(warm))
	busy(c)
	c.kill()
	p.Feed(5, keys...)
	p.AwaitExact()
}
