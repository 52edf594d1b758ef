// Package codecs selects fields from payloads, and defines the events that Orderly stores in Kafka.
package codecs

import (
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/selectors"
)

// Record is a whole Kafka record: a Position, a Key, a Value and Headers. A nil key or value is Kafka's null, and
// headers keep order and repeats. Its method Header(name) returns the value of the last header of that name, or nil.
type Record = formats.Record

// Position says where a record stands in Kafka: its Topic, Partition, Offset and Timestamp.
type Position = formats.Position

// Header is a Kafka record header.
type Header = formats.Header

// Unframe returns the JSON text of a payload, without a schema registry's prefix or a byte-order mark.
func Unframe(payload []byte) []byte { return formats.Unframe(payload) }

// Refusal says why a record cannot be used: its Reason is a stable code, and its Message is for people. If
// Transient is true, the schema registry gave no answer, and the record is to be read again. Its method Err returns it
// as a handler's error.
type Refusal = selectors.Refusal

// AppendOrderKey appends the table key of an order. With an empty tenant it is also the prefix of the
// keys of that order id in every tenant. The order id comes first, with each NUL escaped.
func AppendOrderKey(dst, order, tenant []byte) []byte { return orderkey.Append(dst, order, tenant) }
