package codecs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"strings"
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

// maxDepth is how deeply JSON may nest.
const maxDepth = 10_000

// scan checks a JSON text in one pass, and keeps the raw value at each path that it looks for. Its methods take
// the index to start at and return the one after what they have read, or the complement of where they failed.
type scan struct {
	text   []byte
	values [][]byte
}

func (s *scan) document(root *node) error {
	end := s.value(root, s.space(0), 0)
	if end >= 0 {
		if end = s.space(end); end == len(s.text) {
			return nil
		}
		end = ^end
	}
	if ^end >= len(s.text) {
		return errors.New("it is cut off")
	}
	return fmt.Errorf("byte %d is unexpected", ^end+1)
}

func (s *scan) space(i int) int {
	for i < len(s.text) && s.text[i] <= ' ' && 1<<s.text[i]&uint64(1<<' '|1<<'\n'|1<<'\r'|1<<'\t') != 0 {
		i++
	}
	return i
}

func (s *scan) at(i int) byte {
	if uint(i) < uint(len(s.text)) {
		return s.text[i]
	}
	return 0
}

func (s *scan) value(n *node, i, depth int) (end int) {
	if n != nil && len(n.children) > 0 {
		n.forget(s.values)
	}
	switch c := s.at(i); c {
	case '"':
		end, _ = s.string(i)
	case '{', '[':
		end = s.container(n, i, depth+1)
	case 't':
		end = s.literal(i, "true")
	case 'f':
		end = s.literal(i, "false")
	case 'n':
		end = s.literal(i, "null")
	default:
		end = s.number(i)
	}
	if n != nil && n.slot >= 0 && end >= 0 {
		s.values[n.slot] = s.text[i:end]
	}
	return end
}

func (s *scan) container(n *node, i, depth int) int {
	if depth > maxDepth {
		return ^i
	}
	closer := s.text[i] + 2 // } or ]
	if i = s.space(i + 1); s.at(i) == closer {
		return i + 1
	}
	for index := int64(0); ; index++ {
		var child *node
		if closer == '}' {
			if child, i = s.name(n, i); i < 0 {
				return i
			}
		} else if n != nil {
			var digits [20]byte
			child = n.child(strconv.AppendInt(digits[:0], index, 10))
		}
		if i = s.value(child, i, depth); i < 0 {
			return i
		}
		switch i = s.space(i); s.at(i) {
		case ',':
			i = s.space(i + 1)
		case closer:
			return i + 1
		default:
			return ^i
		}
	}
}

// name reads up to a member's value, and returns the child of n that has the member's name.
func (s *scan) name(n *node, i int) (child *node, next int) {
	if s.at(i) != '"' {
		return nil, ^i
	}
	end, escaped := s.string(i)
	if end < 0 {
		return nil, end
	}
	if n != nil {
		name := s.text[i+1 : end-1]
		if escaped {
			name, _ = scalar(s.text[i:end])
		}
		child = n.child(name)
	}
	if end = s.space(end); s.at(end) != ':' {
		return nil, ^end
	}
	return child, s.space(end + 1)
}

func (s *scan) string(i int) (end int, escaped bool) {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for i++; ; {
		// Eight bytes at a time, up to a quote, a backslash or a control character.
		for i+8 <= len(s.text) {
			word := binary.LittleEndian.Uint64(s.text[i:])
			if found := (((word ^ '"'*ones) - ones) | ((word ^ '\\'*ones) - ones) | (word - ' '*ones)) &^ word & highs; found != 0 {
				i += bits.TrailingZeros64(found) / 8
				break
			}
			i += 8
		}
		switch c := s.at(i); {
		case c == '"':
			return i + 1, escaped
		case c < ' ':
			return ^i, false
		case c != '\\':
			i++
		case s.at(i+1) == 'u' && i+6 <= len(s.text) && len(bytes.Trim(s.text[i+2:i+6], "0123456789abcdefABCDEF")) == 0:
			i, escaped = i+6, true
		case strings.IndexByte(`"\/bfnrt`, s.at(i+1)) >= 0:
			i, escaped = i+2, true
		default:
			return ^(i + 1), false
		}
	}
}

func (s *scan) literal(i int, word string) int {
	for j := range len(word) {
		if s.at(i+j) != word[j] {
			return ^(i + j)
		}
	}
	return i + len(word)
}

func (s *scan) number(i int) int {
	if s.at(i) == '-' {
		i++
	}
	if s.at(i) == '0' {
		i++
	} else {
		i = s.digits(i)
	}
	if s.at(i) == '.' {
		i = s.digits(i + 1)
	}
	if s.at(i)|0x20 == 'e' {
		if i++; s.at(i) == '+' || s.at(i) == '-' {
			i++
		}
		i = s.digits(i)
	}
	return i
}

func (s *scan) digits(start int) int {
	i := start
	for s.at(i)-'0' <= 9 {
		i++
	}
	if i == start {
		return ^i
	}
	return i
}

// Unframe returns the JSON text of a payload, without a schema registry's prefix or a byte-order mark.
func Unframe(payload []byte) []byte {
	const registryPrefix = 5 // a zero byte and the schema id
	if len(payload) > registryPrefix && payload[0] == 0 {
		return payload[registryPrefix:]
	}
	return bytes.TrimPrefix(payload, []byte("\uFEFF"))
}
