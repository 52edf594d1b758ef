package formats

import (
	"bytes"
	"errors"
	"reflect"
	"testing"
	"time"
)

func FuzzStoredFormatsKeepARecordWhole(f *testing.F) {
	f.Add([]byte("k"), bytes.Repeat([]byte("v"), 3000), HeaderQuarantine, uint16(0))
	f.Add([]byte{}, []byte(nil), "", uint16(5000))
	f.Fuzz(func(t *testing.T, key, value []byte, header string, room uint16) {
		limit := 1024 + int(room)
		r := Record{Position{"t", 3, 1 << 40, time.UnixMilli(5)}, key, value, []Header{{Key: header, Value: key}, {Key: header}}, nil}
		check := func(what string, got Record, err error) {
			if err != nil || !reflect.DeepEqual(got, r) {
				t.Fatalf("%s has %+v, %v; want %+v", what, got, err, r)
			}
		}
		rows := (&Entry{Record: r}).Encode(limit)
		entry, _, err := DecodeEntry(func(n int) []byte { return rows[n] })
		check("a queue entry", entry.Record, err)
		repair, err := DecodeRepair((&Repair{Replay, "id", key, r}).Encode())
		check("a repair", repair.Record, err)
		var reader QuarantineReader
		var got *Quarantined
		for _, part := range (&Quarantined{ID: "id", Reason: "why", Record: r}).Encode(limit) {
			got, err = reader.Read(&part)
			if err != nil || Size(part.Key, part.Value, part.Headers) > limit {
				t.Fatalf("a part is unreadable or too large: %v", err)
			}
		}
		check("a quarantine entry", got.Record, nil)
	})
}

func FuzzDamagedBytesAreRefused(f *testing.F) {
	f.Add((&Queue{Len: 1, Reason: "r"}).Encode())
	f.Add((&Entry{}).Encode(1000)[0])
	f.Add((&Repair{}).Encode())
	f.Add([]byte{format + 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		_, errQueue := DecodeQueue(data)
		_, errRepair := DecodeRepair(data)
		_, errOrigin := ParseOrigin(data)
		_, _, errEntry := DecodeEntry(func(n int) []byte { return [][]byte{data, nil}[n] })
		_, errQuarantine := new(QuarantineReader).Read(&Record{Value: data, Headers: []Header{
			{Key: HeaderQuarantine, Value: []byte("1")}, {Key: HeaderInput, Value: []byte("t/0/0@0")}, {Key: HeaderPart, Value: []byte("1/1")},
		}})
		for _, err := range []error{errQueue, errRepair, errOrigin, errEntry, errQuarantine} {
			if err != nil && !errors.Is(err, ErrFormat) {
				t.Fatal(err)
			}
		}
		if len(data) > 0 && data[0] != format && (errQueue == nil || errRepair == nil || errQuarantine == nil) {
			t.Fatalf("format %d was accepted", data[0])
		}
	})
}
