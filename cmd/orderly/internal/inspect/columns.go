package inspect

import (
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/go-faster/jx"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/selectors"
)

const (
	maxPlaces = 500
	maxDepth  = 6
)

// column is what one selector finds in each record, with "" for nothing.
type column struct {
	selector string
	// name is the selector's first place in lower case, with only letters and digits; leaf is its last part.
	name, leaf        string
	depth             int
	values            []string
	present, distinct int
}

// columnsOf reads selectors as a pipeline would. They must be valid.
func columnsOf(records []codecs.Record, texts ...string) []*column {
	fields, columns := make([]selectors.Field, len(texts)), make([]*column, len(texts))
	for i, selector := range texts {
		first, _, _ := strings.Cut(selector, ",")
		fields[i] = selectors.Field{Selector: selector, Optional: true}
		columns[i] = &column{
			selector: selector, name: plain(first), leaf: plain(first[strings.LastIndexAny(first, ".:")+1:]),
			depth: strings.Count(first, "."), values: make([]string, len(records)),
		}
	}
	extractor, _ := selectors.NewExtractor(fields...)
	found := make([][]byte, len(fields))
	for row := range records {
		extractor.Extract(&records[row], found)
		for i, text := range found {
			columns[i].values[row] = string(text)
		}
	}
	for _, c := range columns {
		seen := map[string]bool{}
		for _, value := range c.values {
			if value != "" {
				c.present, seen[value] = c.present+1, true
			}
		}
		c.distinct = len(seen)
	}
	return columns
}

func plain(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// places is a set of selectors.
type places map[string]bool

// selectorsIn returns a selector for each place that has text or a number in some record.
func selectorsIn(records []codecs.Record) []string {
	found := places{"@key": true}
	for i := range records {
		for _, h := range records[i].Headers {
			if selectable(h.Key) {
				found.add("@header:" + h.Key)
			}
		}
		_ = found.walk("", jx.DecodeBytes(codecs.Unframe(records[i].Value)), 1) // a payload need not be JSON
	}
	var selectors []string
	for _, place := range slices.Sorted(maps.Keys(found)) {
		// A change event has its row in after, or for a delete only in before.
		if outer, field, ok := strings.Cut("."+place, ".after."); ok && !strings.HasSuffix(outer, `\`) {
			place += "," + (outer + ".before." + field)[1:]
		} else if outer, field, ok := strings.Cut("."+place, ".before."); ok && found[(outer + ".after." + field)[1:]] {
			continue
		}
		selectors = append(selectors, place)
	}
	return selectors
}

// selectable reports whether a name can stand in a selector, and that in a command.
func selectable(name string) bool {
	return name != "" && name[0] != '-' && len(name) < 200 && name == strings.TrimSpace(name) && !strings.Contains(name, ",") && cli.Text(name) == name
}

func (p places) add(place string) {
	if len(p) < maxPlaces {
		p[place] = true
	}
}

var escaper = strings.NewReplacer(`\`, `\\`, ".", `\.`, "@", `\@`)

// walk reads the next value, and adds the places in it if it is an object.
func (p places) walk(prefix string, d *jx.Decoder, depth int) error {
	if d.Next() != jx.Object || depth > maxDepth {
		return d.Skip()
	}
	return d.Obj(func(d *jx.Decoder, name string) error {
		if !selectable(name) {
			return d.Skip()
		}
		place := prefix + escaper.Replace(name)
		if kind := d.Next(); kind == jx.String || kind == jx.Number {
			p.add(place)
		}
		return p.walk(place+".", d, depth+1)
	})
}
