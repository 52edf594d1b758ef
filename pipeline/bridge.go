package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"hash"
	"io"
	"log"
	"strings"
	"sync"

	"github.com/IBM/sarama"
	"github.com/lovoo/goka"
	"github.com/lovoo/goka/storage"

	"github.com/orderly/orderly/internal/gokaseam"
	"github.com/orderly/orderly/pipeline/fault"
)

// bridge runs a lane's plain goka callbacks. Only a goka.Processor can call those, so each lane that needs it
// has one, which is fed one record at a time and hands its callbacks the lane's Context.
type bridge struct {
	mu        sync.Mutex
	processor *goka.Processor
	group     *loneGroup
	turn      *Context
}

func callThroughGoka(c *Context) error { return c.lane.bridge.call(c, nil) }

// call gives the turn's record to goka, or with visit set, lets that run a visitor.
func (b *bridge) call(c *Context, visit func(*goka.Processor)) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.processor == nil {
		if err := b.start(c.lane); err != nil {
			return fault.Fatal(err)
		}
	}
	b.turn = c
	message := &sarama.ConsumerMessage{Topic: c.record.Topic, Value: bytes.Clone(c.record.Value)}
	if visit != nil {
		visit(b.processor)
		// goka passes over a null value, so its mark shows that the processor survived the visit.
		message = &sarama.ConsumerMessage{Topic: c.lane.inputs[0].Topic}
	}
	select {
	case b.group.messages <- message:
	case <-b.processor.Done():
	}
	select {
	case <-b.group.marked:
		return nil
	case <-b.processor.Done():
	}
	// goka stops for good at any failure, so the next record gets a new processor.
	err := cmp.Or(b.processor.Error(), errors.New("goka stopped"))
	b.processor = nil
	switch {
	case c.failure != nil:
		return c.failure
	case strings.Contains(err.Error(), "error decoding message"):
		return fault.Permanent(ReasonUndecodable, err)
	default:
		return fault.Permanent(ReasonPanic, err)
	}
}

func (b *bridge) start(l *lane) error {
	group := &loneGroup{messages: make(chan *sarama.ConsumerMessage), marked: make(chan struct{}, 1), ready: make(chan struct{})}
	processor, err := goka.NewProcessor(nil, l.graph,
		goka.WithLogger(log.New(io.Discard, "", 0)),
		goka.WithContextWrapper(func(goka.Context) goka.Context { return b.turn }),
		goka.WithConsumerGroupBuilder(func([]string, string, string) (sarama.ConsumerGroup, error) { return group, nil }),
		goka.WithConsumerSaramaBuilder(gokaseam.SilentConsumer),
		goka.WithProducerBuilder(func([]string, string, func() hash.Hash32) (goka.Producer, error) { return noProducer{}, nil }),
		goka.WithTopicManagerBuilder(gokaseam.EmptyTopics(0)),
		goka.WithStorageBuilder(func(string, int32) (storage.Storage, error) { return oneRow{storage.NewNull()}, nil }),
	)
	if err != nil {
		return err
	}
	go func() { _ = processor.Run(l.handlers) }() // Error has the result
	select {
	case <-group.ready:
		b.processor, b.group = processor, group
		return nil
	case <-processor.Done():
		return cmp.Or(processor.Error(), context.Canceled)
	}
}
