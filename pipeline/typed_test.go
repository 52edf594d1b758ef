package pipeline

import (
	"bytes"
	"encoding/json"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"
)

type decoded struct {
	Type   string
	Amount int64  `json:"amount,string"`
	Skip   string `json:"-"`
	At     time.Time
	Raw    json.RawMessage
	Number json.Number
	Bytes  []byte
	Small  int8
	Share  float32
	Pair   [2]uint
	Tags   map[string]bool
	Data   *struct {
		Cents int64
		Items []struct{ SKU string }
	}
	embedded
	Loose   any
	Address netip.Addr
	ByID    map[int16]*float64
	Big     *big.Int
	Size    uint64
}

type embedded struct{ Type, Kind string }

// The faster decoder must take what encoding/json takes, and make the same of it.
func FuzzDecodeJSON(f *testing.F) {
	for _, text := range []string{
		`{"type":"paid","data":{"cents":4200,"items":[{"sku":"a"},{"SKU":"\u00e9\ud83d\ude00\n"}],"note":[1,{"a":null}]}}`,
		`{"TYPE":"a","t\u0079pe":"b","amount":"12","Skip":"x","-":"y"}`, `{"at":"2030-01-01T12:00:00.5+01:00","raw":{"a": 1},"number":1e3}`,
		`{"bytes":"AQI=","pair":[1,2,3],"tags":{"a":true},"share":0.1}`, `{"type":null,"data":null}`, "{\"type\":\"\xff\\ud83d\"}", ` null `,
		`{"data":{"cents":1},"data":{"items":[]}}`, `{"small":128}`, `{"small":1.0}`, `{"small":-0}`, `{"data":{"cents":9223372036854775808}}`,
		`{"data":{"cents":"1"}}`, `{"data":{"cents":01}}`, `{"x":01}`, `{"x":"\q"}`, "{\"x\":\"\n\"}", `{"x":tru}`, `{"x":[1,]}`, `{"type":"a",}`,
		`{"data":{"cents":92233720368547758080}}`, `{"data":{"cents":27670116110564327424}}`, `{"pair":[46116860184273879040]}`, `{"data":{"cents":1e2}}`,
		`{"kind":"k","loose":{"a":[1.5,"b",null,true]},"address":"10.0.0.1","byid":{"-1":1e-7,"2":null},"big":123456789012345678901,"size":18446744073709551615}`,
		`{"type":"a"} x`, `{"type":"a"`, `[]`, ``,
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var got, want decoded
		fetched := bytes.Clone(data)
		err, wantErr := decodeJSON(fetched, &got), json.Unmarshal(data, &want)
		// The result must share neither the record's bytes, nor a buffer of the decoder's.
		clear(fetched)
		_ = decodeJSON([]byte(`{"type":"`+strings.Repeat("x", len(data))+`"}`), new(decoded))
		if (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v, %v; encoding/json gives %+v, %v", data, got, err, want, wantErr)
		}
	})
}
