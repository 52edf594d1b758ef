package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/load"
	"github.com/orderly/orderly/test/servers"
)

const partitions = 24

// rig is what all scenarios share: the broker, the Java peers and the loaded topics.
type rig struct {
	flags
	root   string // the module's directory
	dir    string // scratch space
	prefix string // of every topic
	client *kgo.Client
	admin  *kadm.Client
	warmed bool   // the brokers are
	via    string // where contenders connect, if not to Brokers

	names   int
	jvms    map[string]*jvm
	sources map[workload]string
	report  report
}

// workload is a spec on a topic of some partitions.
type workload struct {
	load.Spec
	partitions int32
	codec      kgo.CompressionCodec // of a backlog
	encoding   *encoding            // of a backlog that is encoded before it is sent
}

// standard is the default workload with so many events, or with --events.
func (r *rig) standard(events int64) workload {
	w := workload{Spec: load.Default(), partitions: partitions, codec: kgo.SnappyCompression()}
	w.Events = events
	if r.Events > 0 {
		w.Events = r.Events
	}
	return w
}

// atMost shortens a workload for a slow contender.
func (w workload) atMost(events int64) workload {
	w.Events = min(w.Events, events)
	return w
}

// onNewCluster is on for brokers that it starts and stops.
func (r *rig) onNewCluster(ctx context.Context, brokers int, use func(*rig) error) error {
	kafka, err := servers.StartKafka(ctx, servers.KafkaOptions{
		Brokers: brokers, JavaOptions: []string{"-Xms1g"},
		// Otherwise a finished trial's topics are written to disk during the next.
		Properties: map[string]string{"log.segment.delete.delay.ms": "0"},
	})
	if err != nil {
		return err
	}
	err = r.on(ctx, kafka.Addrs()[0], kafka.Pids(), func(inner *rig) error {
		inner.warmed = false
		return use(inner)
	})
	return errors.Join(err, kafka.Close())
}

// on calls use with a rig for another cluster, which adds to the same report.
func (r *rig) on(ctx context.Context, brokers string, pids []int, use func(*rig) error) (err error) {
	inner := *r
	inner.Brokers, inner.BrokerPids, inner.sources = brokers, pids, map[workload]string{}
	inner.client, err = inner.dial(kgo.SnappyCompression())
	if err != nil {
		return err
	}
	defer inner.client.Close()
	inner.admin = kadm.NewClient(inner.client)
	err = use(&inner)
	r.report, r.names = inner.report, inner.names
	return errors.Join(err, inner.dropSources(ctx))
}

func (r *rig) dial(codec kgo.CompressionCodec) (*kgo.Client, error) {
	return kgo.NewClient(kgo.SeedBrokers(r.Brokers), kgo.ProducerLinger(5*time.Millisecond), kgo.ProducerBatchCompression(codec),
		kgo.MetadataMinAge(200*time.Millisecond)) // so that a new output topic is seen soon
}

// newName returns a name that is no prefix of any other.
func (r *rig) newName() string {
	r.names++
	return fmt.Sprintf("%s-%04d", r.prefix, r.names)
}

// createTopic compacts a topic that is named as goka names its tables.
func (r *rig) createTopic(ctx context.Context, topic string, partitions int32) error {
	configs := map[string]*string{}
	if strings.HasSuffix(topic, "-table") {
		configs["cleanup.policy"] = new("compact")
	}
	if _, err := r.admin.CreateTopic(ctx, partitions, -1, configs, topic); err != nil {
		return fmt.Errorf("create topic %s: %w", topic, err)
	}
	// Plain goka exits if it meets a partition whose leader is not ready.
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(sampleEvery) {
		if ends, err := r.admin.ListEndOffsets(ctx, topic); err == nil && ends.Error() == nil && len(ends[topic]) == int(partitions) {
			return nil
		}
	}
	return fmt.Errorf("wait for the leaders of %s: %w", topic, ctx.Err())
}

// deleteTopics runs even after an interrupt, so that a reused broker is left clean.
func (r *rig) deleteTopics(ctx context.Context, prefix string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	all, err := r.admin.ListTopics(ctx)
	if err != nil {
		return err
	}
	deleted, err := r.admin.DeleteTopics(ctx, slices.DeleteFunc(all.Names(), func(topic string) bool {
		return !strings.HasPrefix(topic, prefix)
	})...)
	r.client.PurgeTopicsFromClient(slices.Collect(maps.Keys(deleted))...)
	return errors.Join(err, deleted.Error())
}

// loaded returns a topic that holds w, loading it the first time. Later scenarios find it too.
func (r *rig) loaded(ctx context.Context, w workload) (string, error) {
	if topic, ok := r.sources[w]; ok {
		return topic, nil
	}
	topic := r.newName()
	log.Printf("loading %d events into %s", w.Events, topic)
	if err := r.createTopic(ctx, topic, w.partitions); err != nil {
		return "", err
	}
	r.sources[w] = topic
	producer, err := r.dial(w.codec)
	if err != nil {
		return "", err
	}
	defer producer.Close()
	return topic, w.produce(ctx, producer, topic)
}

func (r *rig) dropSources(ctx context.Context) (err error) {
	for _, topic := range r.sources {
		err = errors.Join(err, r.deleteTopics(ctx, topic))
	}
	clear(r.sources)
	return err
}
