package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// maxInFlight is how many of a partition's last batches a broker recognizes when they are sent again.
	maxInFlight = 5
	// requestBytes stays well below the broker's limit of a request.
	requestBytes = 16 * batchBytes
)

// errReordered guards against a broker that takes a producer's batches out of sequence.
var errReordered = errors.New("the broker stored a batch before an earlier one")

// produceRequest has at most one batch for each partition.
type produceRequest struct {
	*kmsg.ProduceRequest
	size int
	// queued is called when the request has its place on the connection, or has failed.
	queued func()

	answer *kmsg.ProduceResponse
	err    error
}

// AppendTo is called by franz-go, which writes a broker's requests in the order of these calls.
func (r *produceRequest) AppendTo(dst []byte) []byte {
	defer r.queued()
	return r.ProduceRequest.AppendTo(slices.Grow(dst, r.size))
}

func (r *produceRequest) add(p *partition, batch []byte) {
	t := slices.IndexFunc(r.Topics, func(t kmsg.ProduceRequestTopic) bool { return t.Topic == p.topic.Name })
	if t < 0 {
		t, r.Topics = len(r.Topics), append(r.Topics, kmsg.ProduceRequestTopic{Topic: p.topic.Name, TopicID: p.topic.ID})
	}
	r.Topics[t].Partitions = append(r.Topics[t].Partitions, kmsg.ProduceRequestTopicPartition{Partition: p.number, Records: batch})
	r.size += len(batch) + len(p.topic.Name) + 32
}

// send writes the first batches of some partitions to their leader. It sends several requests before it waits.
func (w *Writer) send(ctx context.Context, leader int32, partitions []*partition) error {
	requests := w.requestsFor(partitions)
	var answered sync.WaitGroup
	for i, r := range requests {
		queued := make(chan struct{})
		r.queued = sync.OnceFunc(func() { close(queued) })
		ask := func() {
			defer r.queued()
			var answer kmsg.Response
			answer, r.err = w.client.Broker(int(leader)).Request(ctx, r)
			r.answer, _ = answer.(*kmsg.ProduceResponse)
		}
		if i == len(requests)-1 {
			ask()
		} else {
			answered.Go(ask)
			<-queued
		}
	}
	answered.Wait()
	return w.takeAnswers(leader, requests)
}

// requestsFor puts each partition's first batch into the first request, its second into the second, and so on.
func (w *Writer) requestsFor(partitions []*partition) (requests []*produceRequest) {
	depth, size := 1, 0
	if w.flow.proven() {
		depth = maxInFlight
	}
	for _, p := range partitions {
		for i := 0; i < min(depth, len(p.queue)) && size < requestBytes; i++ {
			if i == len(requests) {
				req := kmsg.NewPtrProduceRequest()
				req.TransactionID, req.Acks, req.TimeoutMillis = &w.member.Instance, -1, int32(w.timeout.Milliseconds())
				requests = append(requests, &produceRequest{ProduceRequest: req})
			}
			requests[i].add(p, p.queue[i].batch)
			size += len(p.queue[i].batch)
		}
	}
	return requests
}

// takeAnswers drops the acknowledged batches from their queues. After a batch that failed, a partition's later answers
// mean nothing: those batches are sent again too, and the broker recognizes any that it has.
func (w *Writer) takeAnswers(leader int32, requests []*produceRequest) (err error) {
	note := func(failure error) {
		if err == nil || kerr.IsRetriable(err) {
			err = failure
		}
	}
	acknowledged := map[*partition]int{}
	for i, r := range requests {
		if r.err != nil {
			note(fmt.Errorf("write to broker %d: %w", leader, errors.Join(r.err, kerr.NetworkException)))
			continue
		}
		w.flow.throttled(time.Duration(r.answer.ThrottleMillis) * time.Millisecond)
		for _, t := range r.answer.Topics {
			// An answer names a topic by id or by name, depending on its version.
			topic := slices.IndexFunc(w.topics, func(known *Topic) bool { return known.Name == t.Topic || t.Topic == "" && known.ID == t.TopicID })
			if topic < 0 {
				return fmt.Errorf("broker %d answered for a topic that was not written", leader)
			}
			for _, answer := range t.Partitions {
				p := &w.partitions[topic][answer.Partition]
				if acknowledged[p] != i {
					continue
				}
				cause := kerr.ErrorForCode(answer.ErrorCode)
				if cause == nil {
					cause = p.written(answer.BaseOffset)
				}
				if cause == nil {
					acknowledged[p]++
				} else {
					note(fmt.Errorf("write to %s/%d: %w", p.topic.Name, p.number, cause))
				}
			}
		}
	}
	return err
}

// written drops the first batch of the queue, which the broker has stored from an offset on.
func (p *partition) written(at int64) error {
	if at < p.next {
		return errReordered
	}
	p.next = at + int64(p.queue[0].count)
	byteSlices.put(p.queue[0].batch)
	p.queue[0], p.queue = run{}, p.queue[1:]
	return nil
}
