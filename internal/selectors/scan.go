package selectors

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"github.com/orderly/orderly/internal/payloads"
)

// node is one step of the paths that a scan looks for.
type node = payloads.Path

// forget drops what an earlier member of the same name gave, since the last one counts.
func forget(n *node, values [][]byte) {
	for _, c := range n.Children {
		if c.Slot >= 0 {
			values[c.Slot] = nil
		}
		forget(c, values)
	}
}

// maxDepth is how deeply JSON may nest.
const maxDepth = 10_000

// scan checks a JSON text in one pass, and keeps the raw value at each path that it looks for. Its steps take
// the index to start at and return the one after what they have read, or the complement of where they failed.
//
// It does what jx can do, for about 5% less of the whole of rekey's CPU. Its tests compare the two.
type scan struct {
	text   []byte
	values [][]byte
}

func (s *scan) document(root *node) error {
	clear(s.values)
	end := s.value(root, space(s.text, 0), 0)
	if end >= 0 {
		end = space(s.text, end)
		if end == len(s.text) {
			return nil
		}
		end = ^end
	}
	if ^end >= len(s.text) {
		return errors.New("it is cut off")
	}
	return fmt.Errorf("byte %d is unexpected", ^end+1)
}

func space(text []byte, i int) int {
	for uint(i) < uint(len(text)) && text[i] <= ' ' && 1<<text[i]&uint64(1<<' '|1<<'\n'|1<<'\r'|1<<'\t') != 0 {
		i++
	}
	return i
}

func at(text []byte, i int) byte {
	if uint(i) < uint(len(text)) {
		return text[i]
	}
	return 0
}

func (s *scan) value(n *node, i, depth int) (end int) {
	if n != nil && len(n.Children) > 0 && depth > 0 {
		forget(n, s.values)
	}
	text := s.text
	switch at(text, i) {
	case '"':
		end, _ = quoted(text, i)
		if n != nil && len(n.Children) > 0 && end >= 0 {
			s.embedded(n, text[i:end])
		}
	case '{', '[':
		end = s.container(n, i, depth+1)
	case 't':
		end = literal(text, i, "true")
	case 'f':
		end = literal(text, i, "false")
	case 'n':
		end = literal(text, i, "null")
	default:
		end = number(text, i)
	}
	if n != nil && n.Slot >= 0 && end >= 0 {
		s.values[n.Slot] = text[i:end]
	}
	return end
}

// embedded looks for the steps below n in a string that holds a JSON object or array.
func (s *scan) embedded(n *node, raw []byte) {
	text, ok := scalar(raw)
	start := space(text, 0)
	if opener := at(text, start); !ok || opener != '{' && opener != '[' {
		return
	}
	inner := scan{text: text, values: s.values}
	if end := inner.container(n, start, 1); end < 0 || space(text, end) != len(text) {
		forget(n, s.values)
	}
}

func (s *scan) container(n *node, i, depth int) int {
	if depth > maxDepth {
		return ^i
	}
	text := s.text
	closer := text[i] + 2 // } or ]
	i = space(text, i+1)
	if at(text, i) == closer {
		return i + 1
	}
	for index := int64(0); ; index++ {
		var child *node
		if closer == '}' {
			if at(text, i) != '"' {
				return ^i
			}
			end, escaped := quoted(text, i)
			if end < 0 {
				return end
			} else if n != nil && escaped {
				name, _ := scalar(text[i:end])
				child = n.Child(name)
			} else if n != nil {
				child = n.Child(text[i+1 : end-1])
			}
			i = space(text, end)
			if at(text, i) != ':' {
				return ^i
			}
			i = space(text, i+1)
		} else if n != nil {
			var name [20]byte
			child = n.Child(strconv.AppendInt(name[:0], index, 10))
		}
		if child == nil && at(text, i) == '"' {
			i, _ = quoted(text, i) // the commonest value, without the cost of a call
		} else {
			i = s.value(child, i, depth)
		}
		if i < 0 {
			return i
		}
		i = space(text, i)
		switch at(text, i) {
		case ',':
			i = space(text, i+1)
		case closer:
			return i + 1
		default:
			return ^i
		}
	}
}

func quoted(text []byte, i int) (end int, escaped bool) {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for i++; ; {
		// Eight bytes at a time, up to a backslash, a control character or a quote, which ^2 makes a space.
		for ; i+8 <= len(text); i += 8 {
			word := binary.LittleEndian.Uint64(text[i : i+8])
			if found := (((word ^ 2*ones) - '!'*ones) | ((word ^ '\\'*ones) - ones)) &^ word & highs; found != 0 {
				i += bits.TrailingZeros64(found) / 8
				break
			}
		}
		switch c := at(text, i); {
		case c == '"':
			return i + 1, escaped
		case c < ' ':
			return ^i, false
		case c != '\\':
			i++
		default:
			i, escaped = escape(text, i+1), true
			if i < 0 {
				return i, false
			}
		}
	}
}

// escape reads what follows a backslash.
func escape(text []byte, i int) int {
	switch c := at(text, i); {
	case c == 'u' && i+5 <= len(text) && len(bytes.Trim(text[i+1:i+5], "0123456789abcdefABCDEF")) == 0:
		return i + 5
	case strings.IndexByte(`"\/bfnrt`, c) >= 0:
		return i + 1
	default:
		return ^i
	}
}

func literal(text []byte, i int, word string) int {
	for j := range len(word) {
		if at(text, i+j) != word[j] {
			return ^(i + j)
		}
	}
	return i + len(word)
}

func number(text []byte, i int) int {
	if at(text, i) == '-' {
		i++
	}
	if at(text, i) == '0' {
		i++
	} else {
		i = digits(text, i)
	}
	if at(text, i) == '.' {
		i = digits(text, i+1)
	}
	if at(text, i)|0x20 == 'e' {
		i++
		if at(text, i) == '+' || at(text, i) == '-' {
			i++
		}
		i = digits(text, i)
	}
	return i
}

func digits(text []byte, start int) int {
	i := start
	for at(text, i)-'0' <= 9 {
		i++
	}
	if i == start {
		return ^i
	}
	return i
}
