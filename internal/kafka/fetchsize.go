package kafka

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// fetchBytes is about how much one fetch should hold once it is decompressed.
	fetchBytes = 3 << 20
	// pollBytes bounds what is decompressed between two polls, when a fetch expands more than the last ones did.
	pollBytes = 16 << 20
	// recordOverhead is the size of a kgo.Record and its headers.
	recordOverhead = 256
	// selectedOverhead is about what [Batch.Select] keeps of a record.
	selectedOverhead = 64

	firstFetchLimit, minFetchLimit = fetchBytes / 16, 1 << 10
)

// errPollFull makes franz-go leave a message set from before Kafka 0.11 for a later fetch.
var errPollFull = errors.New("enough is decompressed for now")

// fetchSizer keeps a reader's fetches small enough for its memory and for its quota. Kafka limits a fetch by its
// size on the wire, and answers one that would exceed a quota with no records at all.
type fetchSizer struct {
	decompressor kgo.Decompressor
	client       atomic.Pointer[kgo.Client]
	// unpolled is what has been decompressed of old message sets since the last poll.
	unpolled atomic.Int64

	mu               sync.Mutex
	fetched, decoded int64 // since forMemory was set
	// The lower of these is the limit.
	forMemory, forQuota int64
}

// newFetchSizer takes the reader's options for decompression.
func newFetchSizer(opts ...kgo.Opt) (*fetchSizer, error) {
	decompressor, err := boundedDecompressor(opts...)
	if err != nil {
		return nil, err
	}
	return &fetchSizer{decompressor: decompressor, forMemory: firstFetchLimit, forQuota: fetchBytes}, nil
}

// boundedDecompressor refuses a batch of more than wholeBatchBytes.
func boundedDecompressor(opts ...kgo.Opt) (kgo.Decompressor, error) {
	// franz-go gives it only to a client. This one never connects.
	client, err := kgo.NewClient(append(opts, kgo.MaxDecompressBatchBytes(wholeBatchBytes), kgo.DisableClientMetrics())...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.OptValue(kgo.WithDecompressor).(kgo.Decompressor), nil
}

// Decompress puts a batch into a carrier. Only a message set from before Kafka 0.11 is decompressed here.
func (s *fetchSizer) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if batch := enclosingBatch(src); batch != nil {
		return appendCarrier(byteSlices.get(len(batch) + carrierOverhead)[:0], batch), nil
	}
	if s.unpolled.Load() >= pollBytes {
		return nil, errPollFull
	}
	data, err := s.decompressor.Decompress(src, codec)
	if errors.Is(err, kgo.ErrMaxDecompress) {
		data, err = kgo.DefaultDecompressor().Decompress(src, codec) // that format cannot be read in pieces
	}
	s.unpolled.Add(int64(len(data)))
	s.expanded(len(src), 2*len(data)) // with the records' objects
	return data, err
}

func (s *fetchSizer) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	if m.CompressionType == 0 && m.NumRecords > 0 {
		s.expanded(m.CompressedBytes, m.UncompressedBytes+recordOverhead*m.NumRecords)
	}
}

// expanded notes what a batch took on the wire, and what it takes in memory.
func (s *fetchSizer) expanded(fetched, decoded int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fetched += int64(fetched)
	s.decoded += int64(decoded)
	s.forQuota = min(s.forQuota+int64(fetched)/4, fetchBytes)
}

func (s *fetchSizer) OnBrokerThrottle(kgo.BrokerMetadata, time.Duration, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forQuota = max(min(s.forQuota, s.forMemory)/2, 16<<10)
	s.apply()
}

// polled follows each poll.
func (s *fetchSizer) polled() {
	s.unpolled.Store(0)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.decoded >= fetchBytes/4 {
		s.forMemory = max(fetchBytes*s.fetched/s.decoded, minFetchLimit)
		s.fetched, s.decoded = 0, 0
	}
	s.apply()
}

func (s *fetchSizer) apply() {
	if client := s.client.Load(); client != nil {
		limit := int32(min(s.forMemory, s.forQuota))
		client.UpdateFetchMaxBytes(limit, limit/2)
	}
}
