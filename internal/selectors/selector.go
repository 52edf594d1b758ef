package selectors

import (
	"fmt"
	"strings"
)

// place is one spot where a field may stand.
type place struct {
	key    bool
	header string
	path   []string
	slot   int // for a path, its index among the values that one scan collects
}

// parsePlaces reads a selector: dotted JSON paths, @key or @header:NAME, separated by commas.
func parsePlaces(selector string) ([]place, error) {
	var places []place
	for text := range strings.SplitSeq(selector, ",") {
		text = strings.TrimSpace(text)
		header, isHeader := strings.CutPrefix(text, "@header:")
		switch {
		case text == "@key":
			places = append(places, place{key: true})
		case isHeader && header != "":
			places = append(places, place{header: header})
		default:
			path, ok := parsePath(text)
			if !ok {
				return nil, fmt.Errorf(`%q is not a dotted JSON path, @key or @header:NAME (write \. for a dot in a name, and \@ for a leading @)`, text)
			}
			places = append(places, place{path: path})
		}
	}
	return places, nil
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
