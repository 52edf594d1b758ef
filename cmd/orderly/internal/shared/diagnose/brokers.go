package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
)

func leadersOf(ctx context.Context, cluster *kafka.Cluster, topic *kafka.Topic) (map[int32]int32, error) {
	details, err := cluster.Admin.ListTopics(ctx, topic.Name)
	if err = cmp.Or(err, details.Error()); err != nil {
		return nil, fmt.Errorf("find the leaders of %s: %w", topic.Name, err)
	}
	leaders := map[int32]int32{}
	for number, p := range details[topic.Name].Partitions {
		leaders[number] = p.Leader
		if p.Leader < 0 {
			return nil, fmt.Errorf("partition %d of %s has no leader, so nothing can read it; bring one of the brokers %v back", number, topic.Name, p.Replicas)
		}
	}
	return leaders, nil
}

// probe times each leader's answers, until the function that it returns is called.
func probe(ctx context.Context, cluster *kafka.Cluster, topic *kafka.Topic, leaders map[int32]int32, interval time.Duration) func() []Broker {
	led := map[int32]int32{}
	for partition, leader := range leaders {
		led[leader] = partition
	}
	ctx, stop := context.WithCancel(ctx)
	brokers := make([]Broker, len(led))
	var running sync.WaitGroup
	for i, id := range slices.Sorted(maps.Keys(led)) {
		running.Go(func() { brokers[i] = probeOne(ctx, cluster, topic, id, led[id], interval) })
	}
	return func() []Broker {
		stop()
		running.Wait()
		return brokers
	}
}

func probeOne(ctx context.Context, cluster *kafka.Cluster, topic *kafka.Topic, id, partition int32, interval time.Duration) Broker {
	broker := cluster.Client.Broker(int(id))
	timed := func(times []float64, request kmsg.Request) []float64 {
		began := time.Now()
		// A request that is cut off counts only when no other was answered: the broker took at least that long.
		if _, err := broker.Request(ctx, request); err == nil || len(times) == 0 && ctx.Err() != nil {
			return append(times, time.Since(began).Seconds())
		}
		return times
	}
	var fetches, pings []float64
	for ctx.Err() == nil {
		pings = timed(pings, &kmsg.ApiVersionsRequest{ClientSoftwareName: "orderly", ClientSoftwareVersion: "1"})
		// An offset below the log's start is answered at once and moves no records, but queues as any fetch does.
		at := kmsg.NewFetchRequestTopicPartition()
		at.Partition, at.FetchOffset, at.PartitionMaxBytes = partition, -1, 1
		fetch := kmsg.NewPtrFetchRequest()
		fetch.MaxBytes, fetch.Topics = 1, []kmsg.FetchRequestTopic{{Topic: topic.Name, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{at}}}
		fetches = timed(fetches, fetch)
		_ = wait.Sleep(ctx, interval) // the loop sees the end
	}
	return Broker{ID: id, Fetch: median(fetches), Ping: median(pings)}
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[(len(values)-1)/2]
}
