package sequencer

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/pipeline"
)

// scout knows which orders are in the partitions of other instances. It reads their tables, and the source beyond
// their commits.
//
// It answers about a record only once it has read all that the others could see when that record was written. Of an
// order's records in two partitions one was written first, so the instance that has the second is sure to stop.
type scout struct {
	ctx          context.Context
	source       *ingest.Source
	group, table string
	foreign      []int32
	seed         uint64

	mu     sync.Mutex
	reader *kafka.Reader
	// orders has a partition by the hash of an order's key.
	orders map[uint64]int32
	// ends are the source's, as last asked for. covered are those from the time before: all that was written
	// before a record below them has been read.
	ends, covered map[int32]int64
	key           []byte
}

// newScout returns nil if there are no other instances to look at.
func newScout(assignment pipeline.Assignment, source *ingest.Source, group string) (*scout, error) {
	if source.Cluster == nil {
		return nil, nil
	}
	ctx, own := assignment.Context(), assignment.Partitions()
	table, err := source.Cluster.Describe(ctx, catalog.TableTopic(group))
	if err != nil {
		return nil, err
	}
	foreign := slices.DeleteFunc(table.All(), func(p int32) bool { return slices.Contains(own, p) })
	if len(foreign) == 0 {
		return nil, nil
	}
	s := &scout{ctx: ctx, source: source, group: group, table: table.Name, foreign: foreign, seed: rand.Uint64(), orders: map[uint64]int32{}}
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.closeReader()
	})
	return s, nil
}

func (s *scout) closeReader() {
	if s.reader != nil {
		s.reader.Close()
		s.reader = nil
	}
}

// find returns a partition of another instance that has the order of the record at a position.
func (s *scout) find(key []byte, at *codecs.Position) (partition int32, found bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at.Offset >= s.covered[at.Partition] {
		if err := s.catchUp(); err != nil {
			s.closeReader()
			return 0, false, fmt.Errorf("look for the order in the partitions of other instances: %w", err)
		}
	}
	partition, found = s.orders[xxh3.HashSeed(key, s.seed)]
	return partition, found, nil
}

func (s *scout) catchUp() error {
	if s.reader == nil {
		if err := s.open(); err != nil {
			return err
		}
	}
	topic := s.source.Topic()
	ends, err := s.source.Cluster.StableEnds(s.ctx, topic)
	if err != nil {
		return err
	}
	if err := s.readTo(topic, ends[topic]); err != nil {
		return err
	}
	s.covered, s.ends = s.ends, ends[topic]
	return nil
}

// open reads the tables. It asks for the commits first, so that the tables have all that lies before them.
func (s *scout) open() error {
	cluster, topic := s.source.Cluster, s.source.Topic()
	committed, err := cluster.Committed(s.ctx, s.group, map[string][]int32{topic: s.foreign}, false)
	if err != nil {
		return err
	}
	starts, err := cluster.Starts(s.ctx, topic, s.table)
	if err != nil {
		return err
	}
	ends, err := cluster.Ends(s.ctx, s.table)
	if err != nil {
		return err
	}
	from := kafka.Offsets{}
	for _, p := range s.foreign {
		from.Set(topic, p, max(starts[topic][p], committed[topic][p]))
		from.Set(s.table, p, starts[s.table][p])
	}
	if s.reader, err = cluster.NewReader(from); err != nil {
		return err
	}
	return s.readTo(s.table, ends[s.table])
}

func (s *scout) readTo(topic string, ends map[int32]int64) error {
	behind := func(p int32) bool { return s.reader.Next()[topic][p] < ends[p] }
	for slices.ContainsFunc(s.foreign, behind) {
		chunks, err := s.reader.Poll(s.ctx, nil)
		if err != nil {
			return err
		}
		for _, chunk := range chunks {
			for _, r := range chunk.Records {
				key, err := s.orderOf(r)
				if err != nil {
					return err
				} else if key != nil {
					s.orders[xxh3.HashSeed(key, s.seed)] = r.Partition
				}
				r.Recycle()
			}
		}
	}
	return nil
}

// orderOf returns the key of the order that a record of the source or the table is about, or nil.
func (s *scout) orderOf(r *kgo.Record) ([]byte, error) {
	switch {
	case r.Attrs.IsControl() || r.Value == nil:
		return nil, nil
	case r.Topic == s.table:
		return orderIn(r.Key), nil
	}
	var e codecs.Event
	record := formats.FromKafka(r)
	refusal := s.source.Parser.Parse(&record, &e)
	if refusal != nil && refusal.Transient {
		return nil, refusal.Err()
	} else if refusal != nil {
		return nil, nil
	}
	s.key = orderkey.Append(s.key[:0], e.Order, e.Tenant)
	return s.key, nil
}
