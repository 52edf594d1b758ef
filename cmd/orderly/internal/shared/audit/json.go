package audit

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"

	"github.com/go-faster/jx"
	"github.com/zeebo/xxh3"
)

// jsonHasher hashes what Postgres's jsonb keeps of a document: not its spacing, its escapes, the order of its
// keys, a repeated key's earlier values or the spelling of its numbers.
type jsonHasher struct {
	decoder jx.Decoder
	members []member
	text    []byte
}

type member struct{ key, value uint64 }

func (h *jsonHasher) hash(document []byte) uint64 {
	h.decoder.ResetBytes(document)
	h.members = h.members[:0]
	sum, err := h.value(&h.decoder)
	if err != nil {
		return xxh3.Hash(document)
	}
	return sum
}

// mix is not symmetric, so it keeps a key apart from its value and an array in order.
func mix(a, b uint64) uint64 {
	x := (a*0x9E3779B97F4A7C15 + b) * 0xD6E8FEB86659FD93
	return x ^ x>>32
}

func (h *jsonHasher) value(d *jx.Decoder) (sum uint64, err error) {
	switch kind := d.Next(); kind {
	case jx.Object:
		return h.object(d)
	case jx.Array:
		sum = uint64(kind)
		err = d.Arr(func(d *jx.Decoder) error {
			element, err := h.value(d)
			sum = mix(sum, element)
			return err
		})
		return sum, err
	case jx.String:
		h.text, err = d.StrAppend(h.text[:0])
		return mix(uint64(kind), xxh3.Hash(h.text)), err
	default:
		raw, err := d.Raw()
		raw = bytes.TrimSpace(raw)
		if kind == jx.Number && err == nil {
			return h.number(raw), nil
		}
		return xxh3.Hash(raw), err
	}
}

func (h *jsonHasher) object(d *jx.Decoder) (uint64, error) {
	first := len(h.members)
	err := d.ObjBytes(func(d *jx.Decoder, key []byte) error {
		name := xxh3.Hash(key)
		value, err := h.value(d)
		h.members = append(h.members, member{name, value})
		return err
	})
	members := h.members[first:]
	slices.SortStableFunc(members, func(a, b member) int { return cmp.Compare(a.key, b.key) })
	sum := uint64(jx.Object)
	for i, m := range members {
		if i+1 == len(members) || members[i+1].key != m.key {
			sum = mix(sum, mix(m.key, m.value))
		}
	}
	h.members = h.members[:first]
	return sum, err
}

// number hashes the sign, the significant digits and the power of ten.
func (h *jsonHasher) number(raw []byte) uint64 {
	raw, negative := bytes.CutPrefix(raw, []byte{'-'})
	power := 0
	if e := bytes.IndexAny(raw, "eE"); e >= 0 {
		power, _ = strconv.Atoi(string(raw[e+1:])) // Postgres refuses one that overflows
		raw = raw[:e]
	}
	whole, fraction, _ := bytes.Cut(raw, []byte{'.'})
	h.text = append(append(h.text[:0], whole...), fraction...)
	digits := bytes.TrimRight(h.text, "0")
	if len(digits) == 0 {
		return 0
	}
	sum := mix(xxh3.Hash(bytes.TrimLeft(digits, "0")), uint64(power+len(whole)-len(digits)))
	if negative {
		return ^sum
	}
	return sum
}
