package faults

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

var keys = stagetest.Keys(20)

func setup(t *testing.T, partitions int32) (*stagetest.Pipeline, *proxy) {
	t.Parallel()
	p := stagetest.New(t, partitions)
	return p, newProxy(t, p.Conn.Brokers)
}

func group(p *stagetest.Pipeline) string { return p.Config.Name + ".count" }

// settle feeds once more and checks, so that a repeat that is still on its way would show.
func settle(p *stagetest.Pipeline) {
	p.T.Helper()
	p.AwaitExact()
	p.Feed(1, keys...)
	p.AwaitExact()
}

// The first transaction that is killed here is also the new group's first.
func TestKillAtEachStepOfACommit(t *testing.T) {
	t.Parallel()
	for name, step := range map[string]struct {
		key     kmsg.Key
		arrives bool
	}{
		"before the records": {kmsg.Produce, false},
		"after the records":  {kmsg.TxnOffsetCommit, false},
		"after the offsets":  {kmsg.EndTxn, false},
		"after the commit":   {kmsg.EndTxn, true},
	} {
		t.Run(name, func(t *testing.T) {
			p, proxy := setup(t, 3)
			c := newCounter(p, "--workers", "4")
			for _, emptyDirectory := range []bool{false, false, true} {
				c.start(proxy.addrs).await(running)
				trap := proxy.hold(step.key, group(p))
				p.Feed(10, keys...)
				proxy.await(trap)
				if step.arrives {
					proxy.deliver(trap)
				}
				c.kill()
				if emptyDirectory {
					c.wipe(true) // the successor has another id, so the transaction must time out
				}
				c.start(proxy.addrs)
				settle(p)
				c.stop()
			}
		})
	}
}

func TestTheCommitStaysAtARecordThatHangs(t *testing.T) {
	p, _ := setup(t, 1)
	p.Feed(1, stagetest.Keys(107)...)
	c := newCounter(p, "--workers", "4", "--hang-at", "104").start(p.Conn.Brokers).await("offset=105").await("offset=106")
	testenv.Eventually(t, "the prefix is committed", func() bool { return p.Committed(group(p), p.Source) >= 104 })
	c.kill()
	if counts, _ := p.Counted(); p.Committed(group(p), p.Source) != 104 || len(counts) != 104 {
		t.Fatalf("committed %d, with %d outputs", p.Committed(group(p), p.Source), len(counts))
	}
	c.args = append(c.args, "--hang-at", "1000")
	c.start(p.Conn.Brokers).await("offset=104").await("offset=105").await("offset=106")
	p.AwaitExact()
	if c.logged("msg=handled") != 3 {
		t.Errorf("%d records were replayed", c.logged("msg=handled"))
	}
}

func TestAFrozenInstanceIsFencedAndKeepsNoStaleState(t *testing.T) {
	p, proxy := setup(t, 2)
	zombie := newCounter(p).start(proxy.addrs)
	p.Feed(5, keys...)
	p.AwaitExact()
	trap := proxy.hold(kmsg.TxnOffsetCommit, group(p))
	p.Feed(5, keys...)
	proxy.await(trap)
	zombie.signal(syscall.SIGSTOP)

	successor := newCounter(p).start(p.Conn.Brokers)
	p.Feed(5, keys...)
	p.AwaitExact()
	proxy.deliver(trap)
	trap.client.Close()
	zombie.signal(syscall.SIGCONT)
	zombie.await("starting over")
	successor.stop()
	settle(p)
}

func TestAFrozenInstanceThatFiresATimerIsFenced(t *testing.T) {
	p, proxy := setup(t, 1)
	zombie := newCounter(p, "--delay", "5s").start(proxy.addrs)
	p.Feed(1, "k")
	testenv.Eventually(t, "the record is held", func() bool { return p.Committed(group(p), p.Source) == 1 })
	heartbeat := proxy.await(proxy.hold(kmsg.Heartbeat, group(p))) // so only the commit can tell it
	zombie.signal(syscall.SIGSTOP)

	newCounter(p, "--delay", "5s").start(p.Conn.Brokers)
	p.AwaitExact()
	commit := proxy.hold(kmsg.TxnOffsetCommit, group(p))
	zombie.signal(syscall.SIGCONT)
	zombie.await("timer fired")
	proxy.await(commit).client.Close()
	heartbeat.client.Close()
	zombie.await("starting over")
	p.AwaitExact()
}

func TestADelayedEndTxnCannotEndTheNextTransaction(t *testing.T) {
	p, _ := setup(t, 2)
	delayEndTxn(p)
}

func delayEndTxn(p *stagetest.Pipeline) {
	proxy := newProxy(p.T, p.Conn.Brokers)
	c := newCounter(p).start(proxy.addrs).await(running)
	delayed := proxy.hold(kmsg.EndTxn, group(p))
	p.Feed(1, keys...)
	proxy.await(delayed).client.Close() // the client sends it again
	p.AwaitExact()

	// The next transaction has its records and not yet its offsets when the old request lands.
	next := proxy.hold(kmsg.TxnOffsetCommit, group(p))
	p.Feed(1, keys...)
	proxy.await(next)
	proxy.deliver(delayed)
	c.kill()
	c.start(proxy.addrs)
	settle(p)
}

func TestTwentyQuickRestarts(t *testing.T) {
	p, _ := setup(t, 3)
	c := newCounter(p)
	for i := range 20 {
		p.Feed(20, keys...)
		c.start(p.Conn.Brokers).await(running)
		if i%4 == 0 {
			c.stop()
		}
		c.kill()
	}
	c.start(p.Conn.Brokers)
	settle(p)
}

func TestInstancesJoinAndLeaveUnderLoadAndDuringARestore(t *testing.T) {
	p, proxy := setup(t, 4)
	first := newCounter(p).start(p.Conn.Brokers)
	p.Feed(50, keys...)
	p.AwaitExact()

	// The first fetch after a writer starts is the restore. This one never gets an answer.
	restoring := newCounter(p)
	join := proxy.hold(kmsg.InitProducerID, group(p))
	restoring.start(proxy.addrs)
	proxy.await(join)
	restore := proxy.hold(kmsg.Fetch, "")
	join.client.Close()
	proxy.await(restore)
	for round := range 4 {
		p.Feed(200, keys...)
		visitor := newCounter(p, "--workers", fmt.Sprint(round+1)).start(p.Conn.Brokers).await(running)
		p.Feed(200, keys...)
		visitor.stop()
	}
	first.stop()
	settle(p)
}

func TestACopiedStateDirectoryStopsTheInstanceThatItFences(t *testing.T) {
	p, _ := setup(t, 1)
	original, clone := newCounter(p).start(p.Conn.Brokers).await(running), newCounter(p)
	if err := os.CopyFS(clone.dir, os.DirFS(original.dir)); err != nil {
		t.Fatal(err)
	}
	clone.start(p.Conn.Brokers)
	original.awaitExit(1)
	original.await("another process has its id")
	settle(p)
}

func TestAFullDiskIsAClearStop(t *testing.T) {
	p, _ := setup(t, 1)
	p.Feed(1, stagetest.Keys(20_000)...)
	c := newCounter(p, "--cache-mib", "1")
	roomy := c.args
	c.args = append([]string{"sh", "-c", `ulimit -f 8 && exec "$@"`, "sh"}, roomy...)
	c.start(p.Conn.Brokers).awaitExit(1)
	c.await("cannot use the state directory " + c.dir)
	c.args = roomy
	c.start(p.Conn.Brokers)
	settle(p)
}
