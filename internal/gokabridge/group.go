package gokabridge

import (
	"context"
	"errors"

	"github.com/IBM/sarama"
	"github.com/lovoo/goka"
	"github.com/lovoo/goka/storage"
)

// What a Runner's goka.Processor is built with. The embedded interfaces stand for methods that goka never calls.

// loneGroup is a consumer group with one member and one claim.
type loneGroup struct {
	sarama.ConsumerGroup
	messages chan *sarama.ConsumerMessage
	marked   chan struct{}
	ready    chan struct{}
}

func (g *loneGroup) Consume(ctx context.Context, topics []string, handler sarama.ConsumerGroupHandler) error {
	s := &loneSession{group: g, ctx: ctx, topic: topics[0]}
	err := handler.Setup(s)
	if err == nil {
		close(g.ready)
		err = handler.ConsumeClaim(s, s)
	}
	// After a nil result goka would sleep, and consume again.
	return errors.Join(err, handler.Cleanup(s), ctx.Err())
}

func (*loneGroup) Errors() <-chan error { return nil }
func (*loneGroup) Close() error         { return nil }

type loneSession struct {
	sarama.ConsumerGroupSession
	sarama.ConsumerGroupClaim
	group *loneGroup
	ctx   context.Context
	topic string
}

func (s *loneSession) Context() context.Context                 { return s.ctx }
func (s *loneSession) Claims() map[string][]int32               { return map[string][]int32{s.topic: {0}} }
func (s *loneSession) MarkOffset(string, int32, int64, string)  { s.group.marked <- struct{}{} }
func (s *loneSession) Messages() <-chan *sarama.ConsumerMessage { return s.group.messages }
func (s *loneSession) Topic() string                            { return s.topic }
func (*loneSession) GenerationID() int32                        { return 0 }
func (*loneSession) Partition() int32                           { return 0 }
func (*loneSession) InitialOffset() int64                       { return 0 }

type noProducer struct{ goka.Producer }

func (noProducer) Close() error { return nil }

// oneRow makes goka's VisitAll call a visitor once, for the row that the Context stands for.
type oneRow struct{ storage.Storage }

func (oneRow) Iterator() (storage.Iterator, error) {
	row := storage.NewMemory()
	if err := row.Set("", []byte{}); err != nil {
		return nil, err
	}
	return row.Iterator()
}
