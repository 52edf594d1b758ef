package envelopes

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/go-faster/jx"
	"github.com/zeebo/xxh3"
)

// text returns a JSON string's content, nil for null or nothing, and any other value as it is.
func text(raw []byte) []byte {
	switch {
	case len(raw) == 0, string(raw) == "null", string(raw) == `""`:
		return nil
	case len(raw) == 1 || raw[0] != '"' || raw[len(raw)-1] != '"':
		return raw
	case bytes.IndexByte(raw, '\\') < 0:
		return raw[1 : len(raw)-1]
	}
	content, err := jx.DecodeBytes(raw).StrAppend(nil)
	if err != nil {
		return raw
	}
	return content
}

// first returns the first text that there is.
func first(texts ...[]byte) []byte {
	for _, t := range texts {
		if len(t) > 0 {
			return t
		}
	}
	return nil
}

// member is a name of a JSON object, with its raw value.
type member struct {
	name string
	raw  []byte
}

// members returns those of an object, and nil for anything else.
func members(raw []byte) (list []member) {
	if len(raw) == 0 || raw[0] != '{' {
		return nil
	}
	err := jx.DecodeBytes(raw).Obj(func(d *jx.Decoder, name string) error {
		value, err := d.Raw()
		list = append(list, member{name, bytes.TrimSpace(value)})
		return err
	})
	if err != nil {
		return nil
	}
	return list
}

func find(list []member, name string) []byte {
	if i := slices.IndexFunc(list, func(m member) bool { return m.name == name }); i >= 0 {
		return list[i].raw
	}
	return nil
}

// elements returns the texts in an array.
func elements(raw []byte) (list [][]byte) {
	_ = jx.DecodeBytes(raw).Arr(func(d *jx.Decoder) error { // anything else has none
		value, err := d.Raw()
		list = append(list, text(bytes.TrimSpace(value)))
		return err
	})
	return list
}

// unwrap returns the payload of a key from Kafka Connect's JSON converter, which may come with its schema.
func unwrap(key []byte) []byte {
	if list := members(key); len(list) == 2 && find(list, "schema") != nil && find(list, "payload") != nil {
		return find(list, "payload")
	}
	return key
}

// wrapped returns a selector for each path, with and without that converter's schema.
func wrapped(paths ...string) string {
	return strings.Join(paths, ",") + ",payload." + strings.Join(paths, ",payload.")
}

// byName sorts members whose order their producer does not fix.
func byName(list []member) []member {
	slices.SortFunc(list, func(a, b member) int { return cmp.Compare(a.name, b.name) })
	return list
}

var escaper = strings.NewReplacer("%", "%25", "/", "%2F")

// Join makes one id of several, as @all does. It is nil if one is missing.
func Join(parts ...[]byte) (id []byte) {
	if len(parts) == 1 {
		return parts[0]
	}
	for i, part := range parts {
		if len(part) == 0 {
			return nil
		} else if i > 0 {
			id = append(id, '/')
		}
		id = append(id, escaper.Replace(string(part))...)
	}
	return id
}

// setRow names the order of a row. A topic may have several tables, whose keys overlap.
func (c *Change) setRow(key ...[]byte) {
	c.Row = Join(key...)
	c.Order = c.Row
	if len(c.Row) > 0 && c.Table != nil && !bytes.EqualFold(c.Table, []byte("orders")) {
		c.Order = Join(append([][]byte{c.Table}, key...)...)
	}
}

// digest returns an event id for the parts of an event that a replay leaves as they were.
func digest(parts ...[]byte) []byte {
	var buffer [1024]byte
	all := buffer[:0]
	for _, part := range parts {
		all = append(binary.AppendUvarint(all, uint64(len(part))), part...)
	}
	sum := xxh3.Hash128(all).Bytes()
	return hex.AppendEncode(nil, sum[:])
}

func isNumber(text []byte) bool {
	return len(text) > 0 && len(bytes.Trim(text, "0123456789")) == 0
}

// position returns one number that sorts as the pair does, or nil.
func position(major, minor []byte) []byte {
	const width = 12
	if !isNumber(major) || !isNumber(minor) || len(minor) > width {
		return nil
	}
	return slices.Concat(major, bytes.Repeat([]byte{'0'}, width-len(minor)), minor)
}

// binlog returns the position of an offset in a file such as mysql-bin.000003.
func binlog(file, offset []byte) []byte {
	return position(file[bytes.LastIndexByte(file, '.')+1:], offset)
}
