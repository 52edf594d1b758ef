package selectors

import (
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/payloads"
)

type placeKind uint8

const (
	atPath placeKind = iota
	atKey
	atKeyBytes
	atKeyInteger
	atHeader
	atHeaderInteger
	atAll
)

// place is one spot where a field may stand.
type place struct {
	kind placeKind
	// A path is in the value or the key. Its slot is its index among the values that one scan collects.
	part payloads.Part
	path []string
	slot int

	header string
	parts  []place
}

func (p place) inValue() bool {
	return p.kind == atPath && p.part == payloads.Value || slices.ContainsFunc(p.parts, place.inValue)
}

func (p place) outsideValue() bool {
	if p.kind == atAll {
		return slices.ContainsFunc(p.parts, place.outsideValue)
	}
	return !p.inValue()
}

// parsePlaces reads a selector: places separated by commas.
func parsePlaces(selector string) ([]place, error) {
	var places []place
	for text := range strings.SplitSeq(selector, ",") {
		text = strings.TrimSpace(text)
		p, ok := parsePlace(text)
		if parts, joined := strings.CutPrefix(text, "@all:"); joined {
			p, ok = parseAll(parts)
		}
		if !ok {
			return nil, fmt.Errorf(`%q is not a dotted JSON path, @key, @key.PATH, @header:NAME or @all:A+B (write \. for a dot in a name, and \@ for a leading @)`, text)
		}
		places = append(places, p)
	}
	return places, nil
}

func parsePlace(text string) (p place, ok bool) {
	form, header, _ := strings.Cut(text, ":")
	switch {
	case text == "@key":
		return place{kind: atKey}, true
	case text == "@key-bytes":
		return place{kind: atKeyBytes}, true
	case text == "@key-int":
		return place{kind: atKeyInteger}, true
	case form == "@header":
		return place{kind: atHeader, header: header}, header != ""
	case form == "@header-int":
		return place{kind: atHeaderInteger, header: header}, header != ""
	}
	if path, inKey := strings.CutPrefix(text, "@key."); inKey {
		p.part, text = payloads.Key, path
	}
	p.path, ok = parsePath(text)
	return p, ok
}

// parseAll reads two or more places, separated by pluses that have no backslash.
func parseAll(text string) (place, bool) {
	all, start := place{kind: atAll}, 0
	for i := 0; i <= len(text); i++ {
		switch {
		case i == len(text) || text[i] == '+':
			part, ok := parsePlace(strings.TrimSpace(text[start:i]))
			if !ok {
				return all, false
			}
			part.header = strings.ReplaceAll(part.header, `\+`, "+")
			all.parts, start = append(all.parts, part), i+1
		case text[i] == '\\' && i+1 < len(text):
			i++
		}
	}
	return all, len(all.parts) > 1
}

func parsePath(text string) ([]string, bool) {
	var path []string
	var name []byte
	for i := 0; i <= len(text); i++ {
		switch {
		case i == len(text) || text[i] == '.':
			if len(name) == 0 {
				return nil, false
			}
			path, name = append(path, string(name)), nil
		case text[i] == '\\' && i+1 < len(text):
			i++
			name = append(name, text[i])
		default:
			name = append(name, text[i])
		}
	}
	return path, text[0] != '@'
}

var escaper = strings.NewReplacer(`\`, `\\`, ".", `\.`, "+", `\+`)

// Path returns the selector of a path in the value. No selector reaches a name that is empty or has a comma.
func Path(names ...string) string {
	escaped := make([]string, len(names))
	for i, name := range names {
		escaped[i] = escaper.Replace(name)
	}
	selector := strings.Join(escaped, ".")
	if strings.HasPrefix(selector, "@") {
		return `\` + selector
	}
	return selector
}
