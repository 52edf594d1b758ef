package codecs

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/state/order"
)

func TestTheEventCodec(t *testing.T) {
	codec, err := EventCodec(Schema{OrderField: "order.id"})
	if err != nil {
		t.Fatal(err)
	}
	const payload = `{"tenant_id":"acme", "order":{"id":"o-17"},"version":2,"event_id":"e"}`
	data := []byte(payload)
	decoded, err := codec.Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	clear(data)
	e := decoded.(*Event)
	if got := fmt.Sprintf("%s %s %s %s", e.Tenant, e.Order, e.Version, e.ID); got != "acme o-17 2 e" || e.Origin != nil {
		t.Errorf("decoded %s from %q", got, e.Origin)
	}
	if encoded, err := codec.Encode(e); string(encoded) != payload || err != nil {
		t.Errorf("encoded %s, %v", encoded, err)
	}
	if _, err := codec.Decode([]byte(`{"tenant_id":"acme"}`)); err == nil || !strings.Contains(err.Error(), "order_id_missing") {
		t.Errorf("an event with no order: %v", err)
	}
	for _, wrong := range []any{nil, "text", (*Event)(nil), &Event{Order: []byte("o")}} {
		if _, err := codec.Encode(wrong); err == nil {
			t.Errorf("encoded %#v", wrong)
		}
	}
	for _, selector := range []string{"@key", "tenant,@header:tenant"} {
		if _, err := EventCodec(Schema{TenantField: selector}); err == nil || !strings.Contains(err.Error(), "--tenant-field") {
			t.Errorf("selector %s: %v", selector, err)
		}
	}
}

func TestTheStateCodec(t *testing.T) {
	var state order.State
	Schema{}.Rules().Step(&state, order.Event{Version: []byte("1"), Fingerprint: 7}, 1e9)
	row, err := StateCodec{}.Encode(&state)
	if err != nil || !bytes.Equal(row, state.Append(nil)) {
		t.Fatalf("encoded %q, %v", row, err)
	}
	decoded, err := StateCodec{}.Decode(row)
	if err != nil {
		t.Fatal(err)
	}
	clear(row)
	if got := decoded.(*order.State); string(got.Version) != "1" || !bytes.Equal(got.Append(nil), state.Append(nil)) {
		t.Errorf("decoded %+v", got)
	}
	if _, err := (StateCodec{}).Decode([]byte("other")); !errors.Is(err, order.ErrFormat) {
		t.Errorf("a foreign row: %v", err)
	}
	if _, err := (StateCodec{}).Encode(state); err == nil {
		t.Error("encoded a value that is no pointer")
	}
}

func TestDamagedPackedHeadersAreNoEvent(t *testing.T) {
	e := Event{Tenant: []byte("acme"), Origin: []byte("t/0/0@0"), Final: true}
	packed := formats.HeaderMap(e.AppendJoinedHeaders(nil, nil))["orderly.packed"]
	for n := range len(packed) + 1 {
		r := Record{Key: []byte("o"), Headers: []Header{{Key: "orderly.packed", Value: packed[:n]}}}
		var read Event
		if whole := n == len(packed); read.Read(&r) != whole || read.Final != whole || (formats.OriginOf(&r) != nil) != whole {
			t.Errorf("%d of %d bytes give %+v", n, len(packed), read)
		}
	}
}
