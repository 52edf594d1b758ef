package kafka

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var plainDecompressor = sync.OnceValues(func() (kgo.Decompressor, error) { return boundedDecompressor() })

// Decoder takes ranges of records out of fetched batches, and reads an oversize one in pieces as a [Reader] does.
// It keeps its place in the last batch, which a share fetch sends again with each few records acquired from it.
// The zero value is ready.
type Decoder struct {
	partition int32
	raw       []byte
	// piece has the batch's records from an offset on, up to those that are still in rest.
	piece kgo.FetchPartition
	from  int64
	rest  *oversize
}

// Damage is the offsets of a batch that does not decode.
type Damage struct {
	From, To int64
	Err      error
}

// Range returns the records from first to last, with transaction markers. It goes on behind a damaged batch.
func (d *Decoder) Range(topic string, partition int32, batches []byte, first, last int64) (records []*kgo.Record, damaged []Damage) {
	for len(batches) > magicAt {
		size := lengthAt + 4 + int(binary.BigEndian.Uint32(batches[lengthAt:]))
		if size > len(batches) || size <= magicAt {
			break // the broker has cut the answer short
		}
		var raw []byte
		raw, batches = batches[:size], batches[size:]
		// A damaged batch's own count cannot be trusted, so each ends where the next one starts. A message set
		// from before Kafka 0.11 does not say where it starts.
		start, next := int64(0), int64(math.MaxInt64)
		if raw[magicAt] == 2 {
			start = int64(binary.BigEndian.Uint64(raw))
		}
		if len(batches) > magicAt && batches[magicAt] == 2 {
			next = int64(binary.BigEndian.Uint64(batches))
		}
		if next <= first {
			continue
		}
		if start > last {
			break
		}
		if partition != d.partition || first < d.from || !bytes.Equal(raw, d.raw) {
			d.load(topic, partition, raw, first)
		}
		records = d.appendRange(records, first, last)
		if d.piece.Err != nil {
			damaged = append(damaged, Damage{From: start, To: next, Err: d.piece.Err})
		}
	}
	return records, damaged
}

func (d *Decoder) load(topic string, partition int32, raw []byte, first int64) {
	d.Close()
	d.partition, d.raw, d.from = partition, raw, 0
	decompressor, err := plainDecompressor()
	if err != nil {
		d.piece.Err = err
		return
	}
	fetched := kmsg.NewFetchResponseTopicPartition()
	fetched.Partition, fetched.RecordBatches = partition, raw
	opts := kgo.ProcessFetchPartitionOpts{Topic: topic, Partition: partition, KeepControlRecords: true}
	d.piece, _ = kgo.ProcessFetchPartition(opts, &fetched, decompressor, nil)
	if _, tooLarge := errors.AsType[*kgo.ErrDecompressTooLarge](d.piece.Err); tooLarge {
		d.rest, d.from = new(oversize), first
		d.piece = kgo.FetchPartition{Err: d.rest.read(topic, &fetched)}
	}
}

func (d *Decoder) appendRange(records []*kgo.Record, first, last int64) []*kgo.Record {
	byOffset := func(r *kgo.Record, offset int64) int { return cmp.Compare(r.Offset, offset) }
	for {
		have := d.piece.Records
		start, _ := slices.BinarySearchFunc(have, first, byOffset)
		stop, _ := slices.BinarySearchFunc(have, last+1, byOffset)
		records = append(records, have[start:stop]...)
		if d.rest == nil || d.piece.Err != nil || len(have) > 0 && have[len(have)-1].Offset >= last {
			return records
		}
		if len(have) > 0 {
			d.from = max(first, have[len(have)-1].Offset+1)
		}
		var exhausted bool
		d.piece, exhausted = d.rest.piece(d.from)
		if exhausted {
			d.rest.close()
			d.rest = nil
		}
	}
}

// Close frees the last batch.
func (d *Decoder) Close() {
	if d.rest != nil {
		d.rest.close()
	}
	*d = Decoder{}
}
