package share

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// batches is the decoded records of one partition in one answer.
type batches struct {
	partition int32
	raw       []byte
	records   []*kgo.Record
	damaged   []damage
}

// damage is a batch that does not decode. Its own count cannot be trusted, so it ends where the next one starts.
type damage struct {
	from, to int64
	err      error
}

// update decodes a partition's answer, unless it is the last one again: a batch of thousands comes anew with each
// few records that are acquired from it.
func (b *batches) update(topic string, p *kmsg.ShareFetchResponseTopicPartition) *batches {
	if p.Partition == b.partition && bytes.Equal(p.Records, b.raw) {
		return b
	}
	*b = batches{partition: p.Partition, raw: p.Records}
	records, err := b.decode(topic, b.raw)
	if err == nil {
		b.records = records
	} else {
		b.decodeEach(topic)
	}
	return b
}

// decodeEach takes one batch at a time, since franz-go stops at a damaged one, and those behind it may be sound.
func (b *batches) decodeEach(topic string) {
	const lengthAt, prefix = 8, 12 // a batch starts with its offset and its length
	for rest := b.raw; len(rest) >= prefix; {
		size := min(prefix+int64(binary.BigEndian.Uint32(rest[lengthAt:])), int64(len(rest)))
		batch := rest[:size]
		rest = rest[size:]
		records, err := b.decode(topic, batch)
		if err == nil {
			b.records = append(b.records, records...)
			continue
		}
		d := damage{from: int64(binary.BigEndian.Uint64(batch)), to: math.MaxInt64, err: err}
		if len(rest) >= prefix {
			d.to = int64(binary.BigEndian.Uint64(rest))
		}
		b.damaged = append(b.damaged, d)
	}
}

func (b *batches) decode(topic string, raw []byte) ([]*kgo.Record, error) {
	fetched := kmsg.NewFetchResponseTopicPartition()
	fetched.Partition, fetched.RecordBatches = b.partition, raw
	opts := kgo.ProcessFetchPartitionOpts{Topic: topic, Partition: b.partition, KeepControlRecords: true}
	decoded, _ := kgo.ProcessFetchPartition(opts, &fetched, decompressor, nil)
	return decoded.Records, decoded.Err
}

// damageAt returns why an offset's batch does not decode, or nil.
func (b *batches) damageAt(offset int64) error {
	for _, d := range b.damaged {
		if d.from <= offset && offset < d.to {
			return d.err
		}
	}
	return nil
}

var decompressor = kgo.DefaultDecompressor()
