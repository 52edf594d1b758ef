package eventfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-faster/jx"
)

const space = " \t\r\n"

// document reads events out of JSON, and keeps count of the lines.
type document struct {
	data    []byte
	decoder *jx.Decoder
	events  []Event
	// read is where the last value ended.
	read              int
	counted, newlines int
}

func readDocument(data []byte, read func(*document) error) ([]Event, error) {
	data = slices.Clip(data) // so that a value's capacity tells where it is
	d := &document{data: data, decoder: jx.DecodeBytes(data)}
	if err := read(d); err != nil {
		return nil, err
	}
	return d.events, nil
}

func (d *document) lineAt(offset int) int {
	d.newlines += bytes.Count(d.data[d.counted:offset], []byte{'\n'})
	d.counted = offset
	return d.newlines + 1
}

func (d *document) explain(err error) error {
	if err == nil {
		return nil
	}
	for errors.Unwrap(err) != nil { // the rest is the decoder's path
		err = errors.Unwrap(err)
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("from line %d on, this is not JSON: %w", d.lineAt(d.read), err)
}

// value returns the next value, and where it starts.
func (d *document) value() (raw []byte, start int, err error) {
	if raw, err = d.decoder.Raw(); err == nil {
		raw = bytes.TrimLeft(raw, space)
		start = len(d.data) - cap(raw)
		d.read = start + len(raw)
	}
	return raw, start, err
}

// event takes the next value, without its white space.
func (d *document) event(*jx.Decoder) error {
	raw, start, err := d.value()
	if err != nil {
		return err
	}
	compact := bytes.NewBuffer(make([]byte, 0, len(raw)))
	if err := json.Compact(compact, raw); err != nil {
		return err
	}
	d.events = append(d.events, Event{Line: d.lineAt(start), Value: compact.Bytes()})
	return nil
}

func (d *document) rest() []byte { return bytes.TrimLeft(d.data[d.read:], space) }

// values takes every value up to the end of the file.
func (d *document) values() (err error) {
	for err == nil && len(d.rest()) > 0 {
		err = d.event(d.decoder)
	}
	return d.explain(err)
}

// array takes the array at a dotted path, and checks that the file has nothing after its one value.
func (d *document) array(path string) error {
	found, err := d.descend(strings.FieldsFunc(path, func(r rune) bool { return r == '.' }))
	if err == nil && found == 0 {
		return fmt.Errorf("there is no array at --records %q", path)
	} else if err == nil && found > 1 {
		return fmt.Errorf("a repeated key gives %d arrays at --records %q; join them into one", found, path)
	} else if err == nil {
		d.decoder.ResetBytes(d.data) // it tells its place only through a value
		_, _, err = d.value()
	}
	if rest := d.rest(); err == nil && len(rest) > 0 {
		return fmt.Errorf("line %d: more follows the JSON value that has the events; give one array, or one event per line", d.lineAt(len(d.data)-len(rest)))
	}
	return d.explain(err)
}

// descend reads the next value, and takes and counts the arrays that it has at a path.
func (d *document) descend(path []string) (found int, err error) {
	switch kind := d.decoder.Next(); {
	case len(path) == 0 && kind == jx.Array:
		return 1, d.decoder.Arr(d.event)
	case len(path) > 0 && kind == jx.Object:
		err = d.decoder.Obj(func(_ *jx.Decoder, name string) (err error) {
			if name != path[0] {
				_, _, err = d.value()
				return err
			}
			below, err := d.descend(path[1:])
			found += below
			return err
		})
	default:
		_, _, err = d.value()
	}
	return found, err
}
