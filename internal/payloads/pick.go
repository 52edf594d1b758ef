package payloads

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-faster/jx"
)

// Path is one step of the paths that a reader looks for.
type Path struct {
	Name string
	// Slot is where the reader keeps the value at this step, or -1 if it wants only what is below.
	Slot     int
	Children []*Path
}

// Child returns the step below of that name, or nil.
func (p *Path) Child(name []byte) *Path {
	for _, c := range p.Children {
		if c.Name == string(name) {
			return c
		}
	}
	return nil
}

// Add returns the slot of a path below p, which is next if the path is new.
func (p *Path) Add(path []string, next int) int {
	for _, name := range path {
		c := p.Child([]byte(name))
		if c == nil {
			c = &Path{Name: name, Slot: -1}
			p.Children = append(p.Children, c)
		}
		p = c
	}
	if p.Slot < 0 {
		p.Slot = next
	}
	return p.Slot
}

// Picked is the value at a step, as JSON. The steps below it, if any, are still to be looked for in that JSON.
type Picked struct {
	At   *Path
	JSON []byte
}

// Picker takes a few values from binary documents, and writes only those as JSON. It is for one goroutine.
type Picker struct {
	found []Picked
	// text is only ever appended to, so a value stays good after the next call.
	text []byte
}

// Pick returns the values at the paths below want. The list is good until the next call, and the values for ever.
func (p *Picker) Pick(doc *Document, want *Path) ([]Picked, error) {
	const chunk, room = 4096, 256
	if cap(p.text)-len(p.text) < room || cap(p.text) > 4*chunk {
		p.text = make([]byte, 0, chunk)
	}
	p.found = p.found[:0]
	if err := doc.codec.pick(p, want, doc.Body); err != nil {
		return nil, doc.undecodable(err)
	}
	return p.found, nil
}

// keep takes p.text with one more value appended.
func (p *Picker) keep(at *Path, text []byte) {
	p.found = append(p.found, Picked{at, text[len(p.text):len(text):len(text)]})
	p.text = text
}

// Identity returns the content as JSON that a change of its schema leaves alone. The members of a record are sorted
// by name, and those that are null or have their default are left out, as a member that was added would be.
func (doc *Document) Identity() ([]byte, error) {
	text, err := doc.JSON()
	text = bytes.TrimSpace(text)
	if err != nil || !bytes.HasPrefix(text, []byte{'{'}) {
		return text, err
	}
	type member struct {
		name  string
		value []byte
	}
	var members []member
	err = jx.DecodeBytes(text).Obj(func(d *jx.Decoder, name string) error {
		value, err := d.Raw()
		value = bytes.TrimSpace(value)
		if string(value) != "null" && (!doc.Binary() || !doc.codec.isDefault(name, value)) {
			members = append(members, member{name, value})
		}
		return err
	})
	if err != nil {
		return text, nil // what is not JSON can only stand for itself
	}
	slices.SortStableFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })
	identity := append(make([]byte, 0, len(text)), '{')
	for _, m := range members {
		identity = append(append(AppendString(separate(identity), []byte(m.name)), ':'), m.value...)
	}
	return append(identity, '}'), nil
}
