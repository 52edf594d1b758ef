package testenv

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// Read returns what a read-committed consumer can see in the topic now, partition by partition in offset
// order. It does not wait for open transactions. A topic that does not exist yet has no records.
func (c *Cluster) Read(topic string) []*kgo.Record {
	c.t.Helper()
	c.awaitMarkers()
	var records []*kgo.Record
	retry(c.t, "the records of "+topic, func(ctx context.Context) (err error) {
		records, err = c.read(ctx, topic)
		return err
	})
	return records
}

// awaitMarkers lets ended transactions show: Kafka confirms an end before it writes the markers.
func (c *Cluster) awaitMarkers() {
	c.t.Helper()
	var ending []string
	retry(c.t, "transaction markers", func(ctx context.Context) error {
		listed, err := c.Admin.ListTransactions(ctx, nil, []string{"PrepareCommit", "PrepareAbort"})
		if err != nil && c.lacks(ctx, kmsg.ListTransactions) {
			return nil // before Kafka 3.0, a test must wait for the records that it expects
		}
		if err != nil {
			return err
		}
		if ending == nil {
			ending = listed.TransactionalIDs()
		}
		ending = slices.DeleteFunc(ending, func(id string) bool { _, still := listed[id]; return !still })
		if len(ending) > 0 {
			return fmt.Errorf("transactions %v are still ending", ending)
		}
		return nil
	})
}

func (c *Cluster) lacks(ctx context.Context, key kmsg.Key) bool {
	response, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, c.Client)
	return err == nil && !kversion.FromApiVersionsResponse(response).HasKey(key.Int16())
}

func (c *Cluster) read(ctx context.Context, topic string) ([]*kgo.Record, error) {
	described, err := describe(ctx, c.Client, topic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	starts, startErr := c.Admin.ListStartOffsets(ctx, topic)
	ends, endErr := c.Admin.ListCommittedOffsets(ctx, topic)
	if err := errors.Join(startErr, endErr, starts.Error(), ends.Error()); err != nil {
		return nil, err
	}
	slices.SortFunc(described.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return int(a.Partition - b.Partition) })

	var records []*kgo.Record
	for _, partition := range described.Partitions {
		start, hasStart := starts.Lookup(topic, partition.Partition)
		end, hasEnd := ends.Lookup(topic, partition.Partition)
		if !hasStart || !hasEnd {
			return nil, fmt.Errorf("partition %d has no offsets yet", partition.Partition)
		}
		for offset := start.Offset; offset < end.Offset; {
			var fetched []*kgo.Record
			if fetched, offset, err = c.fetch(ctx, described, partition, offset); err != nil {
				return nil, fmt.Errorf("partition %d: %w", partition.Partition, err)
			}
			records = append(records, fetched...)
		}
	}
	return records, nil
}

// fetch also returns the next offset. A consumer hides it, and so cannot tell that only markers and
// aborted batches are left.
func (c *Cluster) fetch(
	ctx context.Context, topic kmsg.MetadataResponseTopic, partition kmsg.MetadataResponseTopicPartition, offset int64,
) ([]*kgo.Record, int64, error) {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = partition.Partition, offset, 8<<20
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel = 1
	request.Topics = []kmsg.FetchRequestTopic{{
		Topic: *topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{wanted},
	}}
	response, err := request.RequestWith(ctx, c.Client.Broker(int(partition.Leader)))
	if err != nil {
		return nil, 0, err
	}
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return nil, 0, err
	}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		Topic: *topic.Topic, Partition: partition.Partition, Offset: offset, IsolationLevel: kgo.ReadCommitted(),
	}, &response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	if fetched.Err == nil && next == offset {
		return nil, 0, fmt.Errorf("nothing came from offset %d", offset)
	}
	return fetched.Records, next, fetched.Err
}
