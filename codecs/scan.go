package codecs

import (
	"bytes"
	"errors"
	"io"
	"strconv"

	"github.com/go-faster/jx"
)

// node is one step of the JSON paths that a scan looks for.
type node struct {
	name     string
	slot     int // where this value is kept, or -1
	children []*node
}

func (n *node) child(name []byte) *node {
	for _, c := range n.children {
		if c.name == string(name) {
			return c
		}
	}
	return nil
}

// add returns the slot of path, which is next if the path is new.
func (n *node) add(path []string, next int) int {
	for _, name := range path {
		c := n.child([]byte(name))
		if c == nil {
			c = &node{name: name, slot: -1}
			n.children = append(n.children, c)
		}
		n = c
	}
	if n.slot < 0 {
		n.slot = next
	}
	return n.slot
}

// forget drops what an earlier member of the same name gave, since the last one counts.
func (n *node) forget(values [][]byte) {
	for _, c := range n.children {
		if c.slot >= 0 {
			values[c.slot] = nil
		}
		c.forget(values)
	}
}

// scan checks one JSON value, and keeps the raw text at each path below n.
func (n *node) scan(d *jx.Decoder, values [][]byte) error {
	if n == nil {
		return d.Skip()
	}
	if n.slot < 0 {
		return n.descend(d, values)
	}
	d.Next() // passes white space, which Raw would keep
	raw, err := d.Raw()
	values[n.slot] = raw
	if err != nil || len(n.children) == 0 {
		return err
	}
	return n.descend(jx.DecodeBytes(raw), values)
}

func (n *node) descend(d *jx.Decoder, values [][]byte) error {
	n.forget(values)
	switch d.Next() {
	case jx.Object:
		return d.ObjBytes(func(d *jx.Decoder, name []byte) error { return n.child(name).scan(d, values) })
	case jx.Array:
		index := int64(-1)
		return d.Arr(func(d *jx.Decoder) error {
			index++
			var digits [20]byte
			return n.child(strconv.AppendInt(digits[:0], index, 10)).scan(d, values)
		})
	default:
		return d.Skip()
	}
}

func (n *node) scanDocument(d *jx.Decoder, payload []byte, values [][]byte) error {
	d.ResetBytes(Unframe(payload))
	if err := n.descend(d, values); err != nil {
		return err
	}
	if d.Skip() != io.EOF { //nolint:errorlint // a wrapped EOF is a second value that was cut off
		return errors.New("more text follows the value")
	}
	return nil
}

// Unframe returns the JSON text of a payload, without a schema registry's prefix or a byte-order mark.
func Unframe(payload []byte) []byte {
	const registryPrefix = 5 // a zero byte and the schema id
	if len(payload) > registryPrefix && payload[0] == 0 {
		return payload[registryPrefix:]
	}
	return bytes.TrimPrefix(payload, []byte("\uFEFF"))
}
