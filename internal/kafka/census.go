package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// censusBytes is about the most that one count fetches, and censusFetchBytes the most in one request for a partition.
	censusBytes, censusFetchBytes = 8 << 20, 512 << 10
	// censusBatches bounds the memory of a census, at 32 bytes each.
	censusBatches = 250_000
)

// Census counts the committed records among a topic's offsets, which also number transaction markers and aborted
// records. It reads only the headers of batches, and remembers them, so a backlog is fetched once. The zero value is ready.
type Census struct {
	topicID    [16]byte
	partitions map[int32]*censusPartition
}

// Count is what some offsets of one partition hold.
type Count struct {
	// Records is Estimated if not all offsets have been fetched yet. It is then scaled up from those that have.
	Records   int64
	Estimated bool
	// Bytes is about how much the broker stores for the offsets.
	Bytes int64
	// First is the offset of the oldest record, and Oldest its batch's timestamp. That is zero if none was found.
	First  int64
	Oldest time.Time
}

type censusPartition struct {
	// read has been fetched, and batches are its committed ones.
	read    Span
	batches []batchHead
	// fetchedBytes over fetchedOffsets is the size of an offset.
	fetchedBytes, fetchedOffsets int64
}

type batchHead struct {
	Span
	records, millis int64
}

// Count counts each partition's spans, which must ascend and end at or before its stable end.
func (n *Census) Count(ctx context.Context, c *Cluster, topic *Topic, wanted map[int32][]Span) (map[int32]Count, error) {
	if n.topicID != topic.ID || n.partitions == nil {
		*n = Census{topic.ID, map[int32]*censusPartition{}}
	}
	ends := map[int32]int64{}
	maps.DeleteFunc(n.partitions, func(p int32, _ *censusPartition) bool { return len(wanted[p]) == 0 })
	for p, spans := range wanted {
		if len(spans) > 0 {
			n.partitions[p] = cmp.Or(n.partitions[p], new(censusPartition))
			n.partitions[p].beginAt(spans[0].From)
			ends[p] = spans[len(spans)-1].To
		}
	}
	if err := n.fetch(ctx, c, topic, ends); err != nil {
		return nil, err
	}
	counts := map[int32]Count{}
	for p, partition := range n.partitions {
		counts[p] = partition.count(wanted[p])
	}
	return counts, nil
}

// fetch reads on towards the ends. Every partition gets at least one batch, whatever the budget.
func (n *Census) fetch(ctx context.Context, c *Cluster, topic *Topic, ends map[int32]int64) error {
	budget, begun := censusBytes, map[int32]bool{}
	for {
		from := map[int32]int64{}
		for p, end := range ends {
			partition := n.partitions[p]
			if partition.read.To < end && len(partition.batches) <= censusBatches/len(ends) && (budget > 0 || !begun[p]) {
				from[p] = partition.read.To
			}
		}
		if len(from) == 0 {
			return nil
		}
		fetched, err := c.fetchRaw(ctx, topic, from, min(censusFetchBytes, censusBytes/len(ends)), true)
		if err != nil {
			return err
		}
		moved := false
		for _, f := range fetched {
			partition := n.partitions[f.Partition]
			partition.take(f)
			budget -= len(f.RecordBatches)
			if partition.read.To > from[f.Partition] {
				moved, begun[f.Partition] = true, true
			}
		}
		if !moved {
			return nil
		}
	}
}

func (p *censusPartition) beginAt(offset int64) {
	if offset < p.read.From || offset > p.read.To {
		*p = censusPartition{read: Span{offset, offset}}
	}
	p.read.From = offset
	p.batches = p.batches[p.search(offset):]
}

// search returns the index of the first batch that ends after an offset.
func (p *censusPartition) search(offset int64) int {
	i, _ := slices.BinarySearchFunc(p.batches, offset, func(b batchHead, offset int64) int { return cmp.Compare(b.To-1, offset) })
	return i
}

func (p *censusPartition) take(f kmsg.FetchResponseTopicPartition) {
	// A producer's aborted transaction lasts from its first offset to the producer's next marker.
	aborted := map[int64][]int64{}
	for _, a := range f.AbortedTransactions {
		aborted[a.ProducerID] = append(aborted[a.ProducerID], a.FirstOffset)
	}
	for _, firsts := range aborted {
		slices.Sort(firsts)
	}
	for data := f.RecordBatches; ; {
		b, size := readBatchHead(data, p.read.To)
		if size == 0 {
			return
		}
		data = data[size:]
		firsts := aborted[b.producer]
		inAborted := b.transactional && len(firsts) > 0 && firsts[0] <= b.From
		switch {
		case b.control && inAborted:
			aborted[b.producer] = firsts[1:]
		case !b.control && !inAborted && b.records > 0 && b.To > p.read.To:
			p.batches = append(p.batches, b.batchHead)
		}
		p.fetchedBytes, p.fetchedOffsets = p.fetchedBytes+int64(size), p.fetchedOffsets+b.To-b.From
		p.read.To = max(p.read.To, b.To)
	}
}

func (p *censusPartition) count(spans []Span) (count Count) {
	var known, unknown int64
	for _, span := range spans {
		unknown += max(span.To-max(span.From, p.read.To), 0)
		known += max(min(span.To, p.read.To)-span.From, 0)
		for _, b := range p.batches[p.search(span.From):] {
			if b.From >= span.To {
				break
			}
			if count.Records == 0 {
				count.First, count.Oldest = max(b.From, span.From), time.UnixMilli(b.millis)
			}
			count.Records += min(b.records, min(b.To, span.To)-max(b.From, span.From))
		}
	}
	count.Bytes = int64(float64(known+unknown) * float64(p.fetchedBytes) / float64(max(p.fetchedOffsets, 1)))
	if unknown > 0 {
		share := 1.0
		if count.Records > 0 {
			share = float64(count.Records) / float64(known)
		}
		count.Records, count.Estimated = count.Records+int64(share*float64(unknown)), true
	}
	return count
}

type rawBatch struct {
	batchHead
	producer               int64
	transactional, control bool
}

// readBatchHead reads the first batch of fetched data. Its size is zero if the data ends within it. next is the
// offset that is expected, which the message formats before Kafka 0.11 do not tell.
func readBatchHead(data []byte, next int64) (b rawBatch, size int) {
	const lengthEnd, magicAt, oldTimeAt, oldLeast, headerSize = 12, 16, 18, 26, 61
	const transactional, control = 1 << 4, 1 << 5
	number := func(at int) int64 { return int64(binary.BigEndian.Uint64(data[at:])) }
	if len(data) < oldLeast {
		return b, 0
	}
	size = lengthEnd + int(binary.BigEndian.Uint32(data[8:]))
	var header kmsg.RecordBatch
	switch {
	case size < oldLeast || size > len(data):
		return b, 0
	case data[magicAt] < 2:
		b.Span = Span{min(next, number(0)), number(0) + 1}
		b.records, b.millis = b.To-b.From, -1
		if data[magicAt] == 1 {
			b.millis = number(oldTimeAt)
		}
		return b, size
	case size < headerSize || header.ReadFrom(data[:size]) != nil:
		return b, 0
	}
	b.Span = Span{header.FirstOffset, header.FirstOffset + int64(header.LastOffsetDelta) + 1}
	b.records, b.millis, b.producer = int64(header.NumRecords), header.FirstTimestamp, header.ProducerID
	if header.Attributes&logAppendTime != 0 {
		b.millis = header.MaxTimestamp
	}
	b.transactional, b.control = header.Attributes&transactional != 0, header.Attributes&control != 0
	return b, size
}

// OpenSince returns the timestamp of the record at a partition's stable end, which begins an open transaction.
// It is zero if there is none.
func (c *Cluster) OpenSince(ctx context.Context, topic *Topic, partition int32, stable int64) (since time.Time, err error) {
	fetched, err := c.fetchRaw(ctx, topic, map[int32]int64{partition: stable}, 1, false)
	for _, f := range fetched {
		if b, size := readBatchHead(f.RecordBatches, stable); size > 0 && f.LastStableOffset == stable {
			since = time.UnixMilli(b.millis)
		}
	}
	return since, err
}

// fetchRaw asks each leader once, and does not wait for data.
func (c *Cluster) fetchRaw(ctx context.Context, topic *Topic, from map[int32]int64, maxBytes int, committed bool) (fetched []kmsg.FetchResponseTopicPartition, err error) {
	byLeader := map[int32][]kmsg.FetchRequestTopicPartition{}
	for p, offset := range from {
		if int(p) >= len(topic.Leaders) || topic.Leaders[p] < 0 {
			return nil, fmt.Errorf("read %s/%d: %w", topic.Name, p, kerr.LeaderNotAvailable)
		}
		at := kmsg.NewFetchRequestTopicPartition()
		at.Partition, at.FetchOffset, at.PartitionMaxBytes = p, offset, int32(maxBytes)
		byLeader[topic.Leaders[p]] = append(byLeader[topic.Leaders[p]], at)
	}
	for leader, partitions := range byLeader {
		req := kmsg.NewPtrFetchRequest()
		req.MaxBytes, req.Topics = censusBytes, []kmsg.FetchRequestTopic{{Topic: topic.Name, TopicID: topic.ID, Partitions: partitions}}
		if committed {
			req.IsolationLevel = 1
		}
		resp, err := req.RequestWith(ctx, c.Client.Broker(int(leader)))
		if err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", topic.Name, err)
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					return nil, fmt.Errorf("read %s/%d: %w", topic.Name, p.Partition, err)
				}
				fetched = append(fetched, p)
			}
		}
	}
	return fetched, nil
}
