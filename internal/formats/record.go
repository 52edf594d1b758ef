// Package formats defines what the runtime stores in Kafka: records, queues, repairs and quarantine entries.
// It knows nothing of orders.
//
// Every stored format carries a version. A reader that meets an unknown one returns [ErrFormat].
package formats

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
)

// ErrFormat reports stored bytes that are damaged or were written by a newer release.
var ErrFormat = errors.New("unknown stored format: it is damaged, or a newer release of Orderly wrote it")

// format is the first byte of every binary value.
const format = 1

// Header is a Kafka record header.
type Header = kgo.RecordHeader

// Position says where a record stands in Kafka.
type Position struct {
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	Timestamp time.Time `json:"timestamp"`
}

// String returns TOPIC/PARTITION/OFFSET.
func (p Position) String() string { return string(p.appendPlace(nil)) }

func (p Position) appendPlace(dst []byte) []byte {
	dst = append(append(dst, p.Topic...), '/')
	dst = append(strconv.AppendInt(dst, int64(p.Partition), 10), '/')
	return strconv.AppendInt(dst, p.Offset, 10)
}

// AppendOrigin appends TOPIC/PARTITION/OFFSET@MILLIS, the value of the origin header.
func (p Position) AppendOrigin(dst []byte) []byte {
	return strconv.AppendInt(append(p.appendPlace(dst), '@'), p.Timestamp.UnixMilli(), 10)
}

// ParseOrigin reads what [Position.AppendOrigin] wrote.
func ParseOrigin(origin []byte) (Position, error) {
	topic, p, err := SplitOrigin(origin)
	p.Topic = string(topic)
	return p, err
}

// SplitOrigin is [ParseOrigin] with the topic apart, which saves copying it.
func SplitOrigin(origin []byte) (topic []byte, p Position, err error) {
	end := bytes.IndexByte(origin, '/')
	partition, rest, okP := CutNumber(origin[end+1:], '/')
	offset, rest, okO := CutNumber(rest, '@')
	millis, _, okT := CutNumber(rest, EndOfText)
	if end < 0 || !okP || !okO || !okT || partition != int64(int32(partition)) {
		return nil, p, fmt.Errorf("origin %.100q: %w", string(origin), ErrFormat)
	}
	return origin[:end], Position{"", int32(partition), offset, time.UnixMilli(millis)}, nil
}

// OriginTime returns only the timestamp of an origin, which is quicker than [SplitOrigin].
func OriginTime(origin []byte) (at time.Time, ok bool) {
	mark := bytes.IndexByte(origin, '@') // no topic's name has one
	millis, _, ok := CutNumber(origin[mark+1:], EndOfText)
	return time.UnixMilli(millis), ok && mark >= 0
}

// EndOfText as a separator says that nothing may follow the number.
const EndOfText = -1

// CutNumber reads the decimal number that text starts with, and the separator after it.
func CutNumber(text []byte, separator int) (n int64, rest []byte, ok bool) {
	end := 0
	if len(text) > 0 && text[0] == '-' {
		end++
	}
	first := end
	for ; end < len(text) && text[end]-'0' <= 9; end++ {
		n = n*10 + int64(text[end]-'0')
	}
	const safeDigits = 18
	ok = end > first
	if end-first > safeDigits {
		_, err := strconv.ParseInt(string(text[:end]), 10, 64)
		ok = err == nil
	}
	if first > 0 {
		n = -n
	}
	if end == len(text) {
		return n, nil, ok && separator == EndOfText
	}
	return n, text[end+1:], ok && int(text[end]) == separator
}

// Record is a whole Kafka record. A nil key or value is Kafka's null, and headers keep order and repeats.
type Record struct {
	Position
	Key, Value []byte
	Headers    []Header
	// Selected is what the input's Select found in the record, or nil. It is never stored.
	Selected []byte `json:"-"`
}

// FromKafka returns a record that shares r's bytes.
func FromKafka(r *kgo.Record) Record {
	return Record{Position{r.Topic, r.Partition, r.Offset, r.Timestamp}, r.Key, r.Value, r.Headers, nil}
}

// Header returns the value of the last header with that name, or nil.
func (r *Record) Header(name string) []byte {
	if i := lastHeader(r.Headers, name); i >= 0 {
		return r.Headers[i].Value
	}
	return nil
}

func lastHeader(headers []Header, name string) int {
	i := len(headers) - 1
	for i >= 0 && headers[i].Key != name {
		i--
	}
	return i
}

const batchOverhead = 128

// HeaderOverhead is what [Size] counts for a header, beyond its name and value.
const HeaderOverhead = 10

// Size returns an upper bound on the bytes of a Kafka batch that holds only this content, uncompressed.
func Size(key, value []byte, headers []Header) int {
	n := batchOverhead + len(key) + len(value)
	for i := range headers {
		n += HeaderOverhead + len(headers[i].Key) + len(headers[i].Value)
	}
	return n
}

// AppendContent appends a record's key, value and headers.
func AppendContent(dst, key, value []byte, headers []Header) []byte {
	dst = kbin.AppendVarintBytes(dst, key)
	dst = kbin.AppendVarintBytes(dst, value)
	dst = kbin.AppendVarint(dst, int32(len(headers)))
	for i := range headers {
		dst = kbin.AppendVarintString(dst, headers[i].Key)
		dst = kbin.AppendVarintBytes(dst, headers[i].Value)
	}
	return dst
}

// ReadContent reads what [AppendContent] wrote, and appends the headers to dst.
// The results share r's bytes, header names included, so those bytes must not change.
func ReadContent(r *kbin.Reader, dst []Header) (key, value []byte, headers []Header) {
	key, value = r.VarintBytes(), r.VarintBytes()
	for n := r.VarintArrayLen(); n > 0 && r.Ok(); n-- {
		dst = append(dst, Header{Key: r.UnsafeVarintString(), Value: r.VarintBytes()})
	}
	return key, value, dst
}

func (r *Record) append(dst []byte) []byte {
	dst = kbin.AppendVarintString(dst, r.Topic)
	dst = kbin.AppendVarint(dst, r.Partition)
	dst = kbin.AppendVarlong(dst, r.Offset)
	dst = kbin.AppendVarlong(dst, r.Timestamp.UnixMilli())
	return AppendContent(dst, r.Key, r.Value, r.Headers)
}

func (r *Record) read(in *kbin.Reader) {
	r.Position = Position{in.VarintString(), in.Varint(), in.Varlong(), time.UnixMilli(in.Varlong())}
	r.Key, r.Value, r.Headers = ReadContent(in, nil)
}

// decode checks the format byte, and that read consumes exactly the rest.
func decode(what string, data []byte, read func(*kbin.Reader)) error {
	if len(data) == 0 || data[0] != format {
		return fmt.Errorf("%s: %w", what, ErrFormat)
	}
	in := kbin.Reader{Src: data[1:]}
	read(&in)
	if !in.Ok() || len(in.Src) > 0 {
		return fmt.Errorf("%s: %w", what, ErrFormat)
	}
	return nil
}

// Unframe returns the JSON text of a payload, without a schema registry's prefix or a byte-order mark.
func Unframe(payload []byte) []byte {
	const registryPrefix = 5 // a zero byte and the schema id
	if len(payload) > registryPrefix && payload[0] == 0 {
		return payload[registryPrefix:]
	}
	return bytes.TrimPrefix(payload, []byte("\uFEFF"))
}
