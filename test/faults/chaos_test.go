package faults

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/orderly/orderly/cmd/orderly/load"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/test/servers"
	"github.com/orderly/orderly/test/testenv"
)

var (
	events = flag.Int64("events", 100_000, "events in TestChaos")
	count  = flag.Int("faults", 11, "faults in TestChaos")
	seed   = flag.Uint64("seed", 1, "seed of TestChaos")
)

const (
	chaosSession = 3 * time.Second
	// calm is the least time between two faults.
	calm = 1500 * time.Millisecond
)

func TestChaos(t *testing.T) {
	c := newChaos(t)
	faults := c.faults()
	if c.brokers == nil {
		*count = min(*count, len(faults))
	}
	for _, i := range c.instances {
		c.start(i)
	}
	for _, i := range c.instances {
		i.await(running)
	}
	// Each fault gets an equal part of the events, sent while it happens, however long that takes.
	parts, made := make(chan int64, *count), map[string]int{}
	sent := c.produceInParts(parts)
	var round []fault
	for n := range *count {
		if len(round) == 0 {
			round = c.shuffled(faults, n > 0)
		}
		f, victim, began := round[0], c.instances[c.random.IntN(len(c.instances))], time.Now()
		round = round[1:]
		if f.name == brokerRestart && n >= len(faults) && !c.replicated() {
			f = faults[0] // two brokers down would only stop everything
		}
		if f.prepare != nil {
			f.prepare()
		}
		parts <- *events / int64(*count)
		f.make(victim)
		made[f.name]++
		lasts(t, max(calm-time.Since(began), 0))
		c.upTo(time.Second)
		t.Logf("fault %d: %s, %.0f s; %s", n+1, f.name, time.Since(began).Seconds(), c.progress())
		for _, i := range c.instances {
			if !i.alive() {
				t.Fatalf("%v has died", i.args)
			}
		}
	}
	close(parts)
	testenv.Eventually(t, "every broker is back", c.replicated)
	sent()
	t.Log("faults made:", made)
	if c.database != nil {
		c.drain()
		// Kafka's offsets do not show rows that the last failover has lost, until the applier has noticed.
		testenv.Eventually(t, "the database has caught up", func() bool { return c.currentRows() == c.spec.Orders() })
	}
	c.verify()
	if made["throttling"] > 0 && !c.wasThrottled() {
		t.Error("no stage says that it was throttled")
	}
}

func newChaos(t *testing.T) *chaos {
	c := &chaos{random: rand.New(rand.NewPCG(*seed, 0)), links: map[*instance]*proxy{}}
	cluster, url := testenv.Kafka(t), ""
	if cluster.Real {
		cluster, c.brokers = testenv.OwnKafka(t, servers.KafkaOptions{Brokers: 3})
		c.database = testenv.FailoverPostgres(t)
		url = c.database.URL()
	} else if testing.Short() {
		t.Skip("takes a quarter of a minute")
	}
	c.scene = newScene(t, cluster, url, *events, 2, "--workers", "4", "--session-timeout", chaosSession.String(), "--client-id", chaosClient)
	c.spec.Seed = *seed
	for _, i := range c.instances {
		c.links[i] = newProxy(t, c.Conn.Brokers)
	}
	return c
}

// shuffled returns a round of faults: each kind once, or by its weight.
func (c *chaos) shuffled(faults []fault, weighted bool) []fault {
	round := slices.Clone(faults)
	for _, f := range faults {
		if weighted {
			round = append(round, slices.Repeat([]fault{f}, f.weight-1)...)
		}
	}
	c.random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
	return round
}

// progress is only for the log, so it does not wait for a broker that is away.
func (s *scene) progress() string {
	ctx, cancel := context.WithTimeout(s.T.Context(), 300*time.Millisecond)
	defer cancel()
	ends, errEnds := s.kafka.Ends(ctx, s.Source)
	read, errRead := s.kafka.CommittedIn(ctx, topology.RekeyGroup(s.Config.Name), &kafka.Topic{Name: s.Source, Partitions: 24})
	if errEnds != nil || errRead != nil {
		return "a broker does not answer"
	}
	return fmt.Sprintf("rekey has read %d records of %d", kafka.Unread(read, nil), kafka.Unread(ends[s.Source], nil))
}

func (s *scene) replicated() bool {
	ctx, cancel := context.WithTimeout(s.T.Context(), time.Second)
	defer cancel()
	topics, err := s.Admin.ListTopicsWithInternal(ctx)
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			if len(p.ISR) < len(p.Replicas) {
				return false
			}
		}
	}
	return err == nil && !s.brokerAway.Load()
}

// Here kcat is the producer and the reader, so neither end shares code with the stages.
func TestAMillionEventsThroughTenKills(t *testing.T) {
	postgres := testenv.OwnPostgres(t)
	s := newScene(t, testenv.Kafka(t), postgres.URL(), 1_000_000, 1)
	s.spec.Disorder = 1
	kcat := func(args ...string) *exec.Cmd {
		cmd := exec.Command("kcat", append([]string{"-b", strings.Join(s.Conn.Brokers, ",")}, args...)...)
		cmd.Stderr = t.Output()
		return cmd
	}
	producer := kcat("-P", "-t", s.Source, "-K", "\t", "-z", "lz4", "-X", "enable.idempotence=true")
	pipe, err := producer.StdinPipe()
	s.check(err)
	s.check(producer.Start())
	lines := bufio.NewWriter(pipe)
	for e := range s.spec.All() {
		fmt.Fprintf(lines, "%s\t%s\n", e.Tenant, e.Value)
	}
	s.check(errors.Join(lines.Flush(), pipe.Close(), producer.Wait()))

	// Each kill comes just after the victim has committed something, and while it has more to do.
	name := s.Config.Name
	inputs := []kafka.Hop{
		{Topic: topology.ByOrderTopic(name), Group: topology.SequenceGroup(name)},
		{Topic: topology.SequencedTopic(name), Group: topology.ApplyGroup(name, "main")},
		{Topic: topology.SequencedTopic(name), Group: topology.ApplyGroup(name, "sql")},
	}
	s.instances[0].start(s.Conn.Brokers)
	for kill, victim := range []int{0, 0, 0, 0, 1, 1, 1, 2, 2, 2} {
		i, input := s.instances[victim], inputs[victim]
		if i.cmd == nil {
			i.start(s.Conn.Brokers)
		}
		before := s.Committed(input.Group, input.Topic)
		testenv.Eventually(t, "the stage commits", func() bool { return s.Committed(input.Group, input.Topic) > before })
		i.kill()
		if at := s.Committed(input.Group, input.Topic); at >= s.spec.Events {
			t.Errorf("kill %d came too late, at offset %d", kill+1, at)
		}
		i.start(s.Conn.Brokers)
	}
	s.verify()

	reader, checker := kcat("-C", "-t", s.Output, "-e", "-q", "-K", "\t", "-X", "isolation.level=read_committed"), load.NewChecker(s.spec)
	output, err := reader.StdoutPipe()
	s.check(err)
	s.check(reader.Start())
	for scanner := bufio.NewScanner(output); scanner.Scan(); {
		key, value, _ := bytes.Cut(scanner.Bytes(), []byte("\t"))
		checker.See(key, value)
	}
	s.check(errors.Join(reader.Wait(), checker.Err()))
}
