package testenv

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CreateTopic creates a topic with the cluster's default replication, and returns once every broker knows
// it and its leaders serve.
func (c *Cluster) CreateTopic(topic string, partitions int32, configs map[string]string) {
	c.t.Helper()
	ctx, cancel := bounded()
	defer cancel()
	values := make(map[string]*string, len(configs))
	for key, value := range configs {
		values[key] = &value
	}
	_, err := c.Admin.CreateTopic(ctx, partitions, -1, values, topic)
	check(c.t, "create topic "+topic, err)

	retry(c.t, "the leaders of "+topic, func(ctx context.Context) error {
		brokers, err := c.Admin.ListBrokers(ctx)
		if err != nil {
			return err
		}
		for _, broker := range brokers {
			described, err := describe(ctx, c.Client.Broker(int(broker.NodeID)), topic)
			if err != nil {
				return err
			}
			if len(described.Partitions) != int(partitions) {
				return fmt.Errorf("broker %d knows %d partitions", broker.NodeID, len(described.Partitions))
			}
		}
		ends, err := c.Admin.ListEndOffsets(ctx, topic)
		return errors.Join(err, ends.Error())
	})
}

// describe asks a broker, never the client's cache.
func describe(ctx context.Context, broker kmsg.Requestor, topic string) (kmsg.MetadataResponseTopic, error) {
	request := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return kmsg.MetadataResponseTopic{}, err
	}
	return response.Topics[0], kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

// Produce writes the records in order and waits for them. A record goes to the partition that Java's
// murmur2 gives its key, whatever its Partition field says.
func (c *Cluster) Produce(records ...*kgo.Record) {
	c.t.Helper()
	c.produce(c.Client, records)
}

// ProduceTo is Produce to one chosen partition.
func (c *Cluster) ProduceTo(partition int32, records ...*kgo.Record) {
	c.t.Helper()
	client, err := c.Conn.Franz(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	check(c.t, "producer", err)
	defer client.Close()
	for _, record := range records {
		record.Partition = partition
	}
	c.produce(client, records)
}

func (c *Cluster) produce(client *kgo.Client, records []*kgo.Record) {
	c.t.Helper()
	ctx, cancel := bounded()
	defer cancel()
	for _, record := range records {
		// franz-go leaves a context in each record, which would be cancelled if it is produced again.
		record.Context = ctx
	}
	check(c.t, "produce", client.ProduceSync(ctx, records...).FirstErr())
}
