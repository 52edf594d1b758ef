package share

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/kafka"
)

// batches is the acquired records of one partition in one answer.
type batches struct {
	records []*kgo.Record
	damaged []kafka.Damage
}

func (s *session) decode(p *kmsg.ShareFetchResponseTopicPartition) (b batches) {
	// The records are searched by offset, and the protocol does not promise that the ranges are in order.
	slices.SortFunc(p.AcquiredRecords, func(a, b kmsg.ShareFetchResponseTopicPartitionAcquiredRecord) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	for _, acquired := range p.AcquiredRecords {
		records, damaged := s.decoder.Range(s.topic.Name, p.Partition, p.Records, acquired.FirstOffset, acquired.LastOffset)
		b.records, b.damaged = append(b.records, records...), append(b.damaged, damaged...)
	}
	return b
}

// damageAt returns why an offset's batch does not decode, or nil.
func (b *batches) damageAt(offset int64) error {
	for _, d := range b.damaged {
		if d.From <= offset && offset < d.To {
			return d.Err
		}
	}
	return nil
}
