package faults

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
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

func TestAWiderPipelineWithItsOwnOutputAndStandbysIsExactThroughKills(t *testing.T) {
	t.Parallel()
	testenv.NeedKafka(t)
	const events, kills = 15_000, 2
	s := newScene(t, testenv.Kafka(t), "", events, 0)
	for range 2 {
		s.instances = append(s.instances, newInstance(t, command(t, "rekey"), "--name", s.Config.Name, "--source", s.Source, "--start", "oldest",
			"--to-topic", s.Output, "--partitions", "30", "--standbys", "1", "--session-timeout", "2s"))
	}
	s.startAll()
	parts := make(chan int64, kills+1)
	sent := s.produceInParts(parts)
	for n := range kills {
		victim, survivor := s.instances[n%2].await(warm), s.instances[1-n%2]
		read := s.Committed(topology.RekeyGroup(s.Config.Name), s.Source)
		parts <- events / (kills + 1)
		testenv.Eventually(t, "events flow", func() bool { return s.Committed(topology.RekeyGroup(s.Config.Name), s.Source) > read })
		const all = ".sequence partitions=\"[0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29]"
		had := survivor.logged("running group=" + s.Config.Name + all)
		victim.kill()
		testenv.Eventually(t, "the survivor takes over", func() bool { return survivor.logged("running group="+s.Config.Name+all) > had })
		victim.start(s.Conn.Brokers).await(warm)
	}
	close(parts)
	sent()
	s.hops = []kafka.Hop{
		{Topic: s.Source, Group: topology.RekeyGroup(s.Config.Name)},
		{Topic: topology.ByOrderTopic(s.Config.Name), Group: topology.SequenceGroup(s.Config.Name)},
	}
	s.verify()
}
