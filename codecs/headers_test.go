package codecs

import (
	"bytes"
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/orderkey"
)

func FuzzBothFormsOfHeadersReadTheSame(f *testing.F) {
	f.Add([]byte("acme"), []byte("e-91"), true, int64(91), int64(1_777_636_800_000))
	f.Add([]byte{}, []byte{}, false, int64(0), int64(-1))
	f.Add([]byte("2:a b \x00"), []byte(" an id "), false, int64(math.MaxInt64), int64(math.MinInt64))
	f.Fuzz(func(t *testing.T, tenant, id []byte, versioned bool, offset, millis int64) {
		at := Position{Topic: "events", Partition: 14, Offset: offset, Timestamp: time.UnixMilli(millis)}
		// The source's headers are those of another pipeline.
		theirs := []Header{{Key: headerFields, Value: []byte("1:x 9 t/0/0@0 ")}, {Key: HeaderTenant, Value: []byte("y")}}
		want := Event{Tenant: append([]byte{}, tenant...), Order: []byte("o"), Origin: at.AppendOrigin(nil), Final: true, Headers: theirs}
		if len(id) > 0 {
			want.ID = id
		}
		if versioned {
			want.Version = []byte("3")
		}
		apart, joined := want.AppendHeaders(nil), want.AppendJoinedHeaders(nil, nil)
		for _, headers := range [][]Header{apart, joined} {
			r := &Record{Key: want.Order, Headers: headers}
			var got Event
			if !got.Read(r) || !reflect.DeepEqual(got, want) || !bytes.Equal(orderkey.Of(nil, r), AppendOrderKey(nil, want.Order, tenant)) {
				t.Fatalf("%q reads as %+v", headers, got)
			}
			if origin, err := formats.ParseOrigin(formats.OriginOf(r)); err != nil || origin != at {
				t.Fatalf("%q has the origin %v, %v", headers, origin, err)
			}
		}
		if formats.Size(nil, nil, joined)+JoinedSaving < formats.Size(nil, nil, apart) {
			t.Fatalf("%q saves more than %d bytes", joined, JoinedSaving)
		}
	})
}

func TestDamagedFieldsAndOriginsAreRefused(t *testing.T) {
	for _, fields := range []string{"", "4", "4:", "4:acme", "9:acme ", "-1:acme 3 t/0/0@0 ", "x:acme 3 t/0/0@0 ", "4:acme 3"} {
		if new(Event).Read(&Record{Key: []byte("o"), Headers: []Header{{Key: headerFields, Value: []byte(fields)}}}) {
			t.Errorf("the fields %q were read", fields)
		}
	}
	for _, origin := range []string{"", "t", "t/1", "t/1/2", "t/1/2@", "t//2@3", "t/1/2@3x", "t/1/2@-", "t/2147483648/2@3", "t/1/9223372036854775808@3"} {
		if at, err := formats.ParseOrigin([]byte(origin)); err == nil {
			t.Errorf("the origin %q reads as %v", origin, at)
		}
	}
}
