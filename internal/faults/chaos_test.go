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
	"syscall"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/load"
	"github.com/orderly/orderly/internal/servers"
	"github.com/orderly/orderly/internal/testenv"
)

var (
	events = flag.Int64("events", 100_000, "events in TestChaos")
	count  = flag.Int("faults", 12, "faults in TestChaos")
	seed   = flag.Uint64("seed", 1, "seed of TestChaos")
)

const (
	chaosSession = 3 * time.Second
	// calm is the least time between two faults.
	calm = 1500 * time.Millisecond
)

func TestChaos(t *testing.T) {
	cluster := testenv.Kafka(t)
	var brokers *servers.Kafka
	var postgres *servers.Postgres
	if cluster.Real {
		cluster, brokers = testenv.OwnKafka(t, servers.KafkaOptions{Brokers: 3})
		postgres = testenv.OwnPostgres(t)
	} else if *count = min(*count, 5); testing.Short() {
		t.Skip("takes a quarter of a minute")
	}
	s := newScene(t, cluster, postgres, *events, 2, "--workers", "4", "--session-timeout", chaosSession.String())
	s.spec.Seed = *seed
	random := rand.New(rand.NewPCG(*seed, 0))
	faults := s.faults(random, brokers)
	s.startAll()
	// Each fault gets an equal part of the events, sent while it happens, however long that takes.
	parts, made := make(chan int64, *count), map[string]int{}
	sent := s.produceInParts(parts)
	var order []int
	for n := range *count {
		if len(order) == 0 {
			order = random.Perm(len(faults)) // every kind comes in each round, unless a broker is still away
		}
		f, victim, began := faults[order[0]], s.instances[random.IntN(len(s.instances))], time.Now()
		if order = order[1:]; f.name == brokerRestart && !s.replicated() {
			f = faults[0]
		}
		parts <- *events / int64(*count)
		f.make(victim)
		made[f.name]++
		lasts(t, max(calm-time.Since(began), 0)+time.Duration(random.Int64N(int64(time.Second))))
		t.Logf("fault %d: %s, %.0f s; %s", n+1, f.name, time.Since(began).Seconds(), s.progress())
		for _, i := range s.instances {
			if !i.alive() {
				t.Fatalf("%v has died", i.args)
			}
		}
	}
	close(parts)
	testenv.Eventually(t, "every broker is back", s.replicated)
	sent()
	t.Log("faults made:", made)
	s.verify()
}

// progress is only for the log, so it does not wait for a broker that is away.
func (s *scene) progress() string {
	ctx, cancel := context.WithTimeout(s.T.Context(), 300*time.Millisecond)
	defer cancel()
	ends, errEnds := s.kafka.Ends(ctx, s.Source)
	read, errRead := s.kafka.CommittedIn(ctx, catalog.RekeyGroup(s.Config.Name), &kafka.Topic{Name: s.Source, Partitions: 24})
	if errEnds != nil || errRead != nil {
		return "a broker does not answer"
	}
	return fmt.Sprintf("rekey has read %d records of %d", kafka.Unread(read, nil), kafka.Unread(ends[s.Source], nil))
}

type fault struct {
	name string
	make func(victim *instance)
}

func (s *scene) faults(random *rand.Rand, brokers *servers.Kafka) []fault {
	t, addrs := s.T, s.Conn.Brokers
	upTo := func(d time.Duration) { lasts(t, time.Duration(random.Int64N(int64(d)))) }
	faults := []fault{
		{"kill", func(i *instance) {
			i.kill()
			i.start(addrs)
		}},
		{"pause", func(i *instance) {
			i.signal(syscall.SIGSTOP)
			upTo(2 * chaosSession)
			i.signal(syscall.SIGCONT)
		}},
		{"leave and join", func(i *instance) {
			i.await("msg=starting").stop()
			upTo(time.Second)
			i.start(addrs)
		}},
		{"wiped state", func(i *instance) {
			i.kill()
			i.wipe(random.IntN(2) == 0)
			i.start(addrs)
		}},
	}
	if brokers == nil {
		return faults
	}
	return append(slices.Concat(faults, faults[:1], faults[:1], faults[2:]),
		fault{"sink outage", func(*instance) {
			s.check(s.postgres.Stop())
			upTo(4 * time.Second)
			s.check(s.postgres.Start(t.Context()))
		}},
		// The other faults go on while the broker is away. Two brokers down would only stop everything.
		fault{brokerRestart, func(*instance) {
			n := random.IntN(3)
			stop := []func(int) error{brokers.StopBroker, brokers.KillBroker}[random.IntN(2)]
			s.brokerAway.Store(true)
			go func() {
				defer s.brokerAway.Store(false)
				if err := errors.Join(stop(n), brokers.StartBroker(t.Context(), n)); err != nil && t.Context().Err() == nil {
					t.Error(err)
				}
			}()
		}},
	)
}

const brokerRestart = "broker restart"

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
	s := newScene(t, testenv.Kafka(t), postgres, 1_000_000, 1)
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
		{Topic: catalog.ByOrderTopic(name), Group: catalog.SequenceGroup(name)},
		{Topic: catalog.SequencedTopic(name), Group: catalog.ApplyGroup(name, "main")},
		{Topic: catalog.SequencedTopic(name), Group: catalog.ApplyGroup(name, "sql")},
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
