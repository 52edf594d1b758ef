package inspect

import (
	"bytes"
	"cmp"
	"maps"
	"math/big"
	"math/bits"
	"slices"
	"strings"

	"github.com/go-faster/jx"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/internal/selectors"
)

const (
	maxNodes = 5000
	maxDepth = 8
	// maxColumns is how many places are followed through the sample.
	maxColumns = 80
)

// place is a selector, with the records in which it finds text or a number.
type place struct {
	label
	selector string
	path     []string
	rows     big.Int
}

func (p *place) count() (n int) {
	for _, word := range p.rows.Bits() {
		n += bits.OnesCount(uint(word))
	}
	return n
}

// add makes other the place to look where p has no value.
func (p *place) add(other *place) {
	p.selector += "," + other.selector
	p.rows.Or(&p.rows, &other.rows)
}

// node is a step of the paths in the sample.
type node struct {
	children map[string]*node
	rows     big.Int
}

// survey finds the paths in the sample.
type survey struct{ nodes, row int }

func (s *survey) child(n *node, name []byte) *node {
	if c := n.children[string(name)]; c != nil || s.nodes == maxNodes || !selectable(string(name)) {
		return c
	}
	if n.children == nil {
		n.children = map[string]*node{}
	}
	s.nodes++
	n.children[string(name)] = new(node)
	return n.children[string(name)]
}

func (s *survey) mark(n *node) {
	if n != nil {
		n.rows.SetBit(&n.rows, s.row, 1)
	}
}

// selectable reports whether a name can stand in a selector, and that in a command.
func selectable(name string) bool {
	return name != "" && name[0] != '-' && len(name) < 200 && name == strings.TrimSpace(name) && !strings.Contains(name, ",") && cli.Text(name) == name
}

// walk reads the next value. Of an array it enters only the first element, and only if that may be the event.
func (s *survey) walk(n *node, d *jx.Decoder, depth int, holdsEvent bool) error {
	if n == nil || depth > maxDepth {
		return d.Skip()
	}
	switch d.Next() {
	case jx.Object:
		return d.ObjBytes(func(d *jx.Decoder, name []byte) error {
			return s.walk(s.child(n, name), d, depth+1, depth == 0 && string(name) == "data")
		})
	case jx.Array:
		return d.Arr(func(d *jx.Decoder) error {
			if !holdsEvent {
				return d.Skip()
			}
			holdsEvent = false
			return s.walk(s.child(n, []byte("0")), d, depth+1, false)
		})
	case jx.String:
		text, err := d.StrBytes()
		if bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) && jx.Valid(text) {
			return s.walk(n, jx.DecodeBytes(text), depth, false)
		} else if len(text) > 0 {
			s.mark(n)
		}
		return err
	case jx.Number:
		s.mark(n)
	default:
	}
	return d.Skip()
}

// collect appends the places under a node.
func (n *node) collect(places []*place, prefix string, path []string) []*place {
	if len(path) > 0 && n.rows.Sign() != 0 {
		p := &place{label: labelOf(path), selector: prefix + selectors.Path(path...), path: path}
		p.rows.Set(&n.rows)
		places = append(places, p)
	}
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		if name != "schema" || n.children["payload"] == nil { // Kafka Connect's description of the payload
			places = n.children[name].collect(places, prefix, append(slices.Clip(path), name))
		}
	}
	return places
}

// placesIn returns the places that most records have, and any that name an order, the likeliest first.
func placesIn(records []codecs.Record, decoder *payloads.Decoder) []*place {
	var s survey
	var values, keys, headers, wholeKeys node
	for s.row = range records {
		r := &records[s.row]
		for _, h := range r.Headers {
			s.mark(s.child(&headers, []byte(h.Key)))
		}
		// What cannot be decoded, or is not JSON, has no places.
		if value, err := decoder.Value(r); err == nil {
			_ = s.walk(&values, jx.DecodeBytes(value), 0, false)
		}
		if key, err := decoder.Key(r); err == nil && len(key) > 0 {
			s.mark(&wholeKeys)
			_ = s.walk(&keys, jx.DecodeBytes(key), 0, false)
		}
	}
	places := joinTypes(joinImages(values.collect(nil, "", nil)), len(records))
	inKey := keys.collect(nil, "@key.", nil)
	for _, p := range inKey {
		p.depth += 2
	}
	places = append(places, inKey...)
	for _, name := range slices.Sorted(maps.Keys(headers.children)) {
		p := &place{label: labelOf([]string{name}), selector: "@header:" + name}
		p.header = true
		p.rows.Set(&headers.children[name].rows)
		places = append(places, p)
	}
	if len(inKey) == 0 {
		places = append(places, &place{label: label{key: true}, selector: "@key", rows: wholeKeys.rows})
	}
	places = slices.DeleteFunc(places, func(p *place) bool { return 2*p.count() <= len(records) && !p.namesOrder() })
	slices.SortStableFunc(places, func(a, b *place) int {
		return cmp.Or(cmp.Compare(b.promise(), a.promise()), cmp.Compare(a.depth, b.depth))
	})
	return places[:min(len(places), maxColumns)]
}

// olderImage has the names under which change events give a row before the change.
var olderImage = map[string]string{"after": "before", "NewImage": "OldImage", "new": "old", "record": "old_record", "fullDocument": "fullDocumentBeforeChange"}

// joinImages makes one place of a column in a row's new image and in its old one, which is all that a delete has.
func joinImages(places []*place) []*place {
	bySelector := map[string]*place{}
	for _, p := range places {
		bySelector[p.selector] = p
	}
	joined := map[*place]bool{}
	for _, p := range places {
		i := slices.IndexFunc(p.path[:len(p.path)-1], func(name string) bool { return olderImage[name] != "" })
		if i < 0 {
			continue
		}
		path := slices.Clone(p.path)
		path[i] = olderImage[path[i]]
		older := bySelector[selectors.Path(path...)]
		if older == nil && p.path[i] != "after" && p.path[i] != "NewImage" {
			continue
		}
		older = cmp.Or(older, &place{selector: selectors.Path(path...)})
		p.add(older)
		p.image, joined[older] = true, true
	}
	return slices.DeleteFunc(places, func(p *place) bool { return joined[p] })
}

// joinTypes makes one place of a field that each type of event has under a path of its own.
func joinTypes(places []*place, records int) []*place {
	slices.SortStableFunc(places, func(a, b *place) int { return cmp.Compare(b.count(), a.count()) })
	joined := map[*place]bool{}
	var both big.Int
	for i, p := range places {
		if joined[p] || p.count() == records {
			continue
		}
		for _, other := range places[i+1:] {
			alike := p.leaf == other.leaf && (p.leaf != "id" || p.depth == other.depth) || p.namesOrder() && other.namesOrder()
			if alike && !joined[other] && !other.secondary && both.And(&p.rows, &other.rows).Sign() == 0 {
				p.add(other)
				joined[other] = true
			}
		}
	}
	return slices.DeleteFunc(places, func(p *place) bool { return joined[p] })
}

func isJSON(value []byte) bool { return jx.Valid(value) }

// arrayIn returns the name of an object's first array of objects.
func arrayIn(value []byte) (found string) {
	_ = jx.DecodeBytes(value).Obj(func(d *jx.Decoder, name string) error { // anything else has none
		raw, err := d.Raw()
		if inside, ok := bytes.CutPrefix(bytes.TrimSpace(raw), []byte("[")); ok && bytes.HasPrefix(bytes.TrimSpace(inside), []byte("{")) {
			found = cmp.Or(found, name)
		}
		return err
	})
	return found
}
