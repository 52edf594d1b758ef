// Package gokabridge has all that depends on how goka works inside, and not only on its API.
// Its tests pin each such fact, so run them first after an upgrade of goka.
package gokabridge

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash"
	"io"
	"log"
	"strings"
	"sync"

	"github.com/IBM/sarama"
	"github.com/lovoo/goka"
	"github.com/lovoo/goka/storage"
)

// ErrStart reports that no callback ran, because goka's processor did not start.
var ErrStart = errors.New("cannot start goka's processor")

// Runner runs a graph's plain goka callbacks on a context of the caller's. Only a goka.Processor can call those, so
// it keeps one, which has no broker and is fed one record at a time.
//
// The zero value is ready. Every call must pass the same graph, and a ctx whose end stops the processor.
type Runner struct {
	mu sync.Mutex
	// visits always passes over null values, which is how a visit learns that it has survived.
	calls, visits host
}

// host is a goka.Processor, and the context of the record that it is running.
type host struct {
	processor *goka.Processor
	group     *loneGroup
	current   goka.Context
}

// Call decodes a value and runs the callback of its topic. Every call must pass the same nulls.
func (r *Runner) Call(ctx context.Context, graph *goka.GroupGraph, nulls goka.NilHandling, c goka.Context, topic string, value []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.calls.prepare(ctx, graph, nulls, c); err != nil {
		return err
	}
	return r.calls.feed(&sarama.ConsumerMessage{Topic: topic, Value: bytes.Clone(value)})
}

// Visit runs a goka.Visitor once.
func (r *Runner) Visit(ctx context.Context, graph *goka.GroupGraph, c goka.Context, name string, meta any) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.visits.prepare(ctx, graph, goka.NilIgnore, c); err != nil {
		return err
	}
	_ = r.visits.processor.VisitAll(ctx, name, meta) // a failure stops the processor
	return r.visits.feed(&sarama.ConsumerMessage{Topic: graph.InputStreams()[0].Topic()})
}

// Undecodable reports whether a call failed because the input's codec refused the value.
func Undecodable(err error) bool { return strings.Contains(err.Error(), "error decoding message") }

// feed returns when goka has marked the message as consumed, or has stopped.
func (h *host) feed(message *sarama.ConsumerMessage) error {
	select {
	case h.group.messages <- message:
	case <-h.processor.Done():
	}
	select {
	case <-h.group.marked:
		return nil
	case <-h.processor.Done():
	}
	// goka stops for good at any failure, so the next record gets a new processor.
	err := cmp.Or(h.processor.Error(), errors.New("goka stopped"))
	h.processor = nil
	return err
}

func (h *host) prepare(ctx context.Context, graph *goka.GroupGraph, nulls goka.NilHandling, c goka.Context) error {
	h.current = c
	if h.processor != nil {
		return nil
	}
	if err := h.start(ctx, graph, nulls); err != nil {
		return fmt.Errorf("%w: %w", ErrStart, err)
	}
	return nil
}

func (h *host) start(ctx context.Context, graph *goka.GroupGraph, nulls goka.NilHandling) error {
	group := &loneGroup{messages: make(chan *sarama.ConsumerMessage), marked: make(chan struct{}, 1), ready: make(chan struct{})}
	processor, err := goka.NewProcessor(nil, graph,
		goka.WithLogger(log.New(io.Discard, "", 0)),
		goka.WithNilHandling(nulls),
		goka.WithContextWrapper(func(goka.Context) goka.Context { return h.current }),
		goka.WithConsumerGroupBuilder(func([]string, string, string) (sarama.ConsumerGroup, error) { return group, nil }),
		goka.WithConsumerSaramaBuilder(SilentConsumer),
		goka.WithProducerBuilder(func([]string, string, func() hash.Hash32) (goka.Producer, error) { return noProducer{}, nil }),
		goka.WithTopicManagerBuilder(EmptyTopics(0)),
		goka.WithStorageBuilder(func(string, int32) (storage.Storage, error) { return oneRow{storage.NewNull()}, nil }),
	)
	if err != nil {
		return err
	}
	go func() { _ = processor.Run(ctx) }() // Error has the result
	select {
	case <-group.ready:
		h.processor, h.group = processor, group
		return nil
	case <-processor.Done():
		return cmp.Or(processor.Error(), context.Canceled)
	}
}
