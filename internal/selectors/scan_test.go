package selectors

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"unicode/utf8"

	"github.com/go-faster/jx"
)

// jxScan does the scanner's job with jx. It is the scanner's oracle, and the speed that the scanner has to beat.
type jxScan struct {
	decoder jx.Decoder
	values  [][]byte
}

func (s *jxScan) document(root *node, text []byte) bool {
	clear(s.values)
	s.decoder.ResetBytes(text)
	return s.value(&s.decoder, root) == nil && s.decoder.Next() == jx.Invalid
}

func (s *jxScan) value(d *jx.Decoder, n *node) error {
	if n == nil {
		return d.Skip()
	}
	forget(n, s.values)
	if n.Slot >= 0 {
		raw, err := d.Raw()
		s.values[n.Slot] = bytes.TrimSpace(raw)
		if err != nil || len(n.Children) == 0 {
			return err
		}
		d = jx.DecodeBytes(raw)
	}
	switch d.Next() {
	case jx.Object:
		return d.ObjBytes(func(d *jx.Decoder, name []byte) error { return s.value(d, n.Child(name)) })
	case jx.Array:
		index := int64(-1)
		return d.Arr(func(d *jx.Decoder) error {
			index++
			return s.value(d, n.Child(strconv.AppendInt(nil, index, 10)))
		})
	default:
		return d.Skip()
	}
}

func scanPaths(paths ...[]string) (*node, int) {
	root := &node{Slot: -1}
	for i, path := range paths {
		root.Add(path, i)
	}
	return root, len(paths)
}

// agreeWithJX reports whether text is JSON.
func agreeWithJX(t *testing.T, text []byte) bool {
	t.Helper()
	root, slots := scanPaths([]string{"a"}, []string{"a", "id"}, []string{"b", "1"}, []string{"b", "0", "id"}, []string{"é"}, []string{"0"})
	own, theirs := scan{text: text, values: make([][]byte, slots)}, jxScan{values: make([][]byte, slots)}
	valid := own.document(root) == nil
	if valid != jx.Valid(text) || valid != json.Valid(text) {
		t.Fatalf("%q: valid is %v, but for jx %v, and for encoding/json %v", text, valid, jx.Valid(text), json.Valid(text))
	}
	if !valid || !utf8.Valid(text) {
		return valid
	}
	if !theirs.document(root, text) || !slices.EqualFunc(own.values, theirs.values, bytes.Equal) {
		t.Fatalf("%q: found %q, but jx %q", text, own.values, theirs.values)
	}
	return true
}

var scanSamples = []string{
	`{"a":{"id":"x\n\"y\\","z":null},"b":[{"id":-0.5e+3},true,false],"é":"a text of more than eight bytes"}`,
	` { "\u0061" : { "id" : 12 } , "a" : { "other" : [ ] } , "\u00e9" : { } , "b" : [ 0 , "\ud83d\ude00" ] } `,
	`{"b":[{"id":1},2],"b":{"1":"named","0":{"id":[1,{"id":2}]}},"a":1E9}`,
	"[\t10.25,\r\n[],\"\\/\\b\"]",
}

func TestTheScannerAgreesWithJXOnDamagedDocuments(t *testing.T) {
	const alphabet = "{}[]\",:\\ \t\n\x00\x1f\x7f\xffabu0019.eE+-tfn"
	random := rand.New(rand.NewPCG(1, 2))
	const rounds = 50_000
	valid := 0
	for range rounds {
		text := []byte(scanSamples[random.IntN(len(scanSamples))])
		for range random.IntN(3) {
			at, c := random.IntN(len(text)), alphabet[random.IntN(len(alphabet))]
			switch random.IntN(4) {
			case 0:
				text[at] = c
			case 1:
				text = slices.Insert(text, at, c)
			case 2:
				text = append(text[:at], c)
			default:
				text = append(slices.Delete(text, at, at+1), ' ')
			}
		}
		if agreeWithJX(t, text) {
			valid++
		}
	}
	if valid < rounds/4 || valid > rounds*3/4 {
		t.Errorf("%d of %d documents were JSON, so one side is hardly tested", valid, rounds)
	}
}

func FuzzTheScannerAgreesWithJX(f *testing.F) {
	for _, sample := range scanSamples {
		f.Add([]byte(sample))
	}
	f.Fuzz(func(t *testing.T, text []byte) { agreeWithJX(t, text) })
}

func BenchmarkScan(b *testing.B) {
	text := []byte(`{"event_id":"r3vf8sy9","tenant_id":"t0","order_id":"o-r3vf8sy9","version":1,"sent_us":1767225600000000,"type":"created",` +
		`"data":{"cents":25588,"customer":"c-0xvtktxm","items":[{"sku":"dn92d7b2","qty":3}],"note":"fragile twice wrap door no"}}`)
	root, slots := scanPaths([]string{"order_id"}, []string{"tenant_id"}, []string{"version"}, []string{"event_id"})
	b.Run("own", func(b *testing.B) {
		s := scan{text: text, values: make([][]byte, slots)}
		for b.Loop() {
			_ = s.document(root)
		}
	})
	b.Run("jx", func(b *testing.B) {
		s := jxScan{values: make([][]byte, slots)}
		for b.Loop() {
			s.document(root, text)
		}
	})
}
