package codecs

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"strconv"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/zeebo/xxh3"
)

// Headers that Orderly adds to an event, after the source's own. HeaderTenant is always the first.
const (
	HeaderTenant     = "orderly.tenant"
	HeaderVersion    = "orderly.version"
	HeaderOrigin     = "orderly.origin"
	HeaderEventID    = "orderly.event-id"
	HeaderTie        = "orderly.tie"
	HeaderFinal      = "orderly.final"
	HeaderKey        = "orderly.key"
	HeaderSeed       = "orderly.seed"
	HeaderNewRoute   = "orderly.new-route"
	HeaderHandedOver = "orderly.handed-over"
)

// HeaderHandover is what a producer puts on each event of an order that has changed routes.
const HeaderHandover = "orderly.handover"

// Event is a record with the fields that were selected from it. Its slices share the record's bytes.
type Event struct {
	Tenant, Order, Version []byte
	// ID is the event id, or nil.
	ID []byte
	// Origin is the source record's position; see [ParseOrigin].
	Origin []byte
	// Tie orders the releases of an order that share a version. It is zero with dense versions.
	Tie int64
	// Final marks an event that finishes its order.
	Final bool
	// NewRoute is true for an event from the order-keyed topic of a migration, and Handover when it had
	// HeaderHandover.
	NewRoute, Handover bool
	// Seed is set on an event from before the pipeline's start, which moves its order on but is not sent.
	Seed Seed
	// Key, when set, is the idempotency key that the event had before its payload was corrected.
	Key     []byte
	Payload []byte
	// Headers are the source's own.
	Headers []Header
}

// Seed says how much of an order's past the source still had at the pipeline's start.
type Seed string

const (
	// WholePast means that the event's partition had lost no records.
	WholePast Seed = "whole"
	// PartialPast means that the order's first events may have expired.
	PartialPast Seed = "partial"
)

var yes = []byte("true")

// AppendHeaders appends the source's headers and then Orderly's.
func (e *Event) AppendHeaders(dst []Header) []Header {
	dst = append(append(dst, e.Headers...), Header{Key: HeaderTenant, Value: e.Tenant})
	if e.Tenant == nil {
		dst[len(dst)-1].Value = []byte{}
	}
	if e.Version != nil {
		dst = append(dst, Header{Key: HeaderVersion, Value: e.Version})
	}
	dst = append(dst, Header{Key: HeaderOrigin, Value: e.Origin})
	if e.ID != nil {
		dst = append(dst, Header{Key: HeaderEventID, Value: e.ID})
	}
	if e.Tie != 0 {
		dst = append(dst, Header{Key: HeaderTie, Value: strconv.AppendInt(nil, e.Tie, 10)})
	}
	if e.Final {
		dst = append(dst, Header{Key: HeaderFinal, Value: yes})
	}
	if e.NewRoute {
		dst = append(dst, Header{Key: HeaderNewRoute, Value: yes})
	}
	if e.Handover {
		dst = append(dst, Header{Key: HeaderHandedOver, Value: yes})
	}
	if e.Seed != "" {
		dst = append(dst, Header{Key: HeaderSeed, Value: []byte(e.Seed)})
	}
	if e.Key != nil {
		dst = append(dst, Header{Key: HeaderKey, Value: e.Key})
	}
	return dst
}

// Read fills e from a record that Orderly wrote, and reports false for any other record.
// Headers before the last HeaderTenant are the source's, even if another pipeline added them.
func (e *Event) Read(r *Record) bool {
	first := lastHeader(r.Headers, HeaderTenant)
	if first < 0 {
		return false
	}
	*e = Event{Tenant: r.Headers[first].Value, Order: r.Key, Payload: r.Value, Headers: r.Headers[:first:first]}
	for i := first + 1; i < len(r.Headers); i++ {
		switch value := r.Headers[i].Value; r.Headers[i].Key {
		case HeaderVersion:
			e.Version = value
		case HeaderOrigin:
			e.Origin = value
		case HeaderEventID:
			e.ID = value
		case HeaderTie:
			var err error
			if e.Tie, err = strconv.ParseInt(string(value), 10, 64); err != nil {
				return false
			}
		case HeaderFinal:
			e.Final = true
		case HeaderNewRoute:
			e.NewRoute = true
		case HeaderHandedOver:
			e.Handover = true
		case HeaderSeed:
			e.Seed = Seed(value)
		case HeaderKey:
			e.Key = value
		}
	}
	return len(e.Order) > 0 && e.Origin != nil
}

// Fingerprint identifies an unreleased event within its order: its version with its id, or without an
// id its bytes. It is zero for an event with neither version nor id, which nothing can duplicate.
func (e *Event) Fingerprint() uint64 {
	content := e.ID
	if content == nil {
		if e.Version == nil {
			return 0
		}
		content = e.Payload
	}
	return max(xxh3.HashSeed(content, xxh3.Hash(e.Version)), 1)
}

// IdempotencyKey names a released event among all events of all pipelines. With numbered set, the version
// was counted by Orderly and could differ on a replay, so it takes no part.
func (e *Event) IdempotencyKey(pipeline string, numbered bool) string {
	if e.Key != nil {
		return string(e.Key)
	}
	version, content := e.Version, e.Payload
	if numbered {
		version, content = nil, e.Origin
	}
	if e.ID != nil {
		content = nil
	}
	var buffer [512]byte
	text := kbin.AppendVarintString(buffer[:0], pipeline)
	for _, part := range [...][]byte{e.Tenant, e.Order, version, e.ID, content} {
		text = append(kbin.AppendVarint(text, int32(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// AppendOrderKey appends the table key of an order. With an empty tenant it is also the prefix of the
// keys of that order id in every tenant. The order id comes first, with each NUL escaped.
func AppendOrderKey(dst, order, tenant []byte) []byte {
	return append(append(AppendOrderPrefix(dst, order), 0, 1), tenant...)
}

// AppendOrderPrefix appends what the key of every order whose id starts with prefix starts with.
func AppendOrderPrefix(dst, prefix []byte) []byte {
	if bytes.IndexByte(prefix, 0) >= 0 {
		prefix = bytes.ReplaceAll(prefix, []byte{0}, []byte{0, 0xFF})
	}
	return append(dst, prefix...)
}

// SplitOrderKey reverses [AppendOrderKey].
func SplitOrderKey(key []byte) (order, tenant []byte, ok bool) {
	order, tenant, ok = bytes.Cut(key, []byte{0, 1})
	return bytes.ReplaceAll(order, []byte{0, 0xFF}, []byte{0}), tenant, ok
}

// TenantScope appends the key that all orders of a key's tenant share when a pipeline keeps tenant-wide order.
func TenantScope(dst, orderKey []byte) []byte {
	_, tenant, _ := bytes.Cut(orderKey, []byte{0, 1})
	return AppendOrderKey(dst, nil, tenant)
}

// TenantOrderKey returns TENANT/ORDER, with % and / in the tenant written as %25 and %2F.
func TenantOrderKey(tenant, order []byte) []byte {
	key := bytes.ReplaceAll(bytes.ReplaceAll(tenant, []byte("%"), []byte("%25")), []byte("/"), []byte("%2F"))
	return append(append(key, '/'), order...)
}

// OrderOf appends the table key of the order that a record of Orderly's belongs to.
func OrderOf(dst []byte, r *Record) []byte {
	return AppendOrderKey(dst, r.Key, r.Header(HeaderTenant))
}
