package gokabridge

import (
	"github.com/IBM/sarama"
	"github.com/lovoo/goka"
)

// These are what goka is built with when something else does its reading: to goka every partition is empty.
// The embedded interfaces stand for methods that goka never calls.

// SilentConsumer builds a consumer that never delivers a record.
func SilentConsumer([]string, string) (sarama.Consumer, error) { return silentConsumer{}, nil }

type silentConsumer struct{ sarama.Consumer }

func (silentConsumer) HighWaterMarks() map[string]map[int32]int64 { return nil }
func (silentConsumer) Close() error                               { return nil }
func (silentConsumer) ConsumePartition(string, int32, int64) (sarama.PartitionConsumer, error) {
	return &silentPartition{messages: make(chan *sarama.ConsumerMessage), errors: make(chan *sarama.ConsumerError)}, nil
}

type silentPartition struct {
	sarama.PartitionConsumer
	messages chan *sarama.ConsumerMessage
	errors   chan *sarama.ConsumerError
}

func (p *silentPartition) Messages() <-chan *sarama.ConsumerMessage { return p.messages }
func (p *silentPartition) Errors() <-chan *sarama.ConsumerError     { return p.errors }
func (p *silentPartition) AsyncClose() {
	close(p.messages)
	close(p.errors)
}

// EmptyTopics builds a topic manager by which every topic has these partitions, all empty.
func EmptyTopics(partitions ...int32) goka.TopicManagerBuilder {
	return func([]string) (goka.TopicManager, error) { return emptyTopics{partitions: partitions}, nil }
}

type emptyTopics struct {
	goka.TopicManager
	partitions []int32
}

func (t emptyTopics) Partitions(string) ([]int32, error)          { return t.partitions, nil }
func (emptyTopics) GetOffset(string, int32, int64) (int64, error) { return 0, nil }
func (emptyTopics) EnsureTableExists(string, int) error           { return nil }
func (emptyTopics) EnsureStreamExists(string, int) error          { return nil }
func (emptyTopics) Close() error                                  { return nil }
