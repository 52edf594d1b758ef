// Package codecs selects fields from payloads, and defines the events that Orderly stores in Kafka.
package codecs

import "github.com/orderly/orderly/internal/formats"

// Record is a whole Kafka record: a Position, a Key, a Value and Headers. A nil key or value is Kafka's null, and
// headers keep order and repeats. Its method Header(name) returns the value of the last header of that name, or nil.
type Record = formats.Record

// Position says where a record stands in Kafka: its Topic, Partition, Offset and Timestamp.
type Position = formats.Position

// Header is a Kafka record header.
type Header = formats.Header

// ErrFormat reports stored bytes that are damaged or were written by a newer release.
var ErrFormat = formats.ErrFormat

// ParseOrigin reads TOPIC/PARTITION/OFFSET@MILLIS, the value of [HeaderOrigin].
func ParseOrigin(origin []byte) (Position, error) { return formats.ParseOrigin(origin) }

// Unframe returns the JSON text of a payload, without a schema registry's prefix or a byte-order mark.
func Unframe(payload []byte) []byte { return formats.Unframe(payload) }
