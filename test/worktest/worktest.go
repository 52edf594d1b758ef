// Package worktest has what the tests of share-group workers have in common.
package worktest

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/testenv"
)

// ShortLocks is the settings that give the embedded broker a lock duration; it ignores a group's own.
func ShortLocks(lock time.Duration) map[string]string {
	return map[string]string{
		"group.share.record.lock.duration.ms": fmt.Sprint(lock.Milliseconds()),
		"share.record.lock.sweep.interval.ms": "100", "group.share.heartbeat.interval.ms": "500",
		"group.share.session.timeout.ms": "4000",
	}
}

// SetGroup changes one setting of a group.
func SetGroup(t testing.TB, c *testenv.Cluster, group, key, value string) {
	t.Helper()
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: &value}},
	}}
	resp, err := req.RequestWith(t.Context(), c.Client)
	if err == nil {
		err = kerr.ErrorForCode(resp.Resources[0].ErrorCode)
	}
	if err != nil {
		t.Fatalf("set %s of group %s: %v", key, group, err)
	}
}

// Settle waits until the broker has nothing left to deliver to a team.
func Settle(t testing.TB, c *testenv.Cluster, team work.Team, source string) {
	t.Helper()
	testenv.Eventually(t, "every job to be settled", func() bool {
		return drained(t, c, team.Group, source, 0) && drained(t, c, team.Stage(), catalog.RepairTopic(team.Stage()), 0)
	})
}

func drained(t testing.TB, c *testenv.Cluster, group, topic string, but int64) bool {
	described, errGroup := c.Admin.DescribeShareGroupOffsets(t.Context(), group)
	ends, err := c.Admin.ListEndOffsets(t.Context(), topic)
	for p, end := range ends[topic] {
		if at, ok := described[group].Offsets.Lookup(topic, p); end.Offset != 0 && (!ok || at.Err != nil || at.Lag != but) {
			return false
		}
	}
	return err == nil && errGroup == nil
}

// Drop acquires what a share group has to deliver and drops the connection, again and again, until the broker has
// archived all but the records that a worker holds. It stands for any way of losing deliveries. No worker may be fetching.
func Drop(t testing.TB, c *testenv.Cluster, group, topic string, held int64) {
	t.Helper()
	found, err := c.Admin.ListTopics(t.Context(), topic)
	if err != nil {
		t.Fatal(err)
	}
	id, partition := found[topic].ID, found[topic].Partitions[0]
	var deliveries int16
	testenv.Eventually(t, "the broker to give up", func() bool {
		client, err := c.Conn.Franz()
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		var member [16]byte
		rand.Read(member[:])
		req := kmsg.NewPtrShareFetchRequest()
		req.GroupID, req.MemberID = &group, new(base64.RawURLEncoding.EncodeToString(member[:]))
		req.MaxWaitMillis, req.MinBytes, req.MaxBytes, req.MaxRecords, req.BatchSize = 100, 1, 1<<20, 500, 500
		req.Topics = []kmsg.ShareFetchRequestTopic{{TopicID: id, Partitions: []kmsg.ShareFetchRequestTopicPartition{{}}}}
		resp, err := req.RequestWith(t.Context(), client.Broker(int(partition.Leader)))
		if err == nil && len(resp.Topics) > 0 {
			for _, acquired := range resp.Topics[0].Partitions[0].AcquiredRecords {
				deliveries = acquired.DeliveryCount
			}
		}
		return deliveries > 0 && drained(t, c, group, topic, held)
	})
	t.Logf("%s: archived after %d deliveries", topic, deliveries)
}

const childVariable = "ORDERLY_TEST_CHILD"

// Main is a TestMain. In a process that [Spawn] started it calls child, which finds its arguments in os.Args.
func Main(m *testing.M, child func()) {
	if os.Getenv(childVariable) == "" {
		os.Exit(m.Run())
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // until the test's process ends, however it does
		os.Exit(1)
	}()
	child()
}

// Child is the test's binary in a process of its own.
type Child struct {
	*os.Process
	// Done is closed when it has ended. Err is then how.
	Done chan struct{}
	Err  error
}

// Spawn starts a child, and kills it when the test ends.
func Spawn(t testing.TB, args ...string) *Child {
	t.Helper()
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"=1"), t.Output()
	_, err := cmd.StdinPipe()
	if err = errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	c := &Child{Process: cmd.Process, Done: make(chan struct{})}
	go func() {
		c.Err = cmd.Wait()
		close(c.Done)
	}()
	t.Cleanup(c.Crash)
	return c
}

// Crash ends the child with SIGKILL.
func (c *Child) Crash() {
	_ = c.Kill() // it may have ended
	<-c.Done
}

// Ended reports whether the child has ended.
func (c *Child) Ended() bool {
	select {
	case <-c.Done:
		return true
	default:
		return false
	}
}
