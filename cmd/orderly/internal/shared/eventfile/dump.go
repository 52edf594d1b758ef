package eventfile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/go-faster/jx"

	"github.com/orderly/orderly/codecs"
)

// undump replaces the JSON that `kcat -J` or `rpk topic consume` prints with the records in it.
func undump(events []Event) error {
	if len(events) == 0 {
		return nil
	} else if _, err := readDumped(events[0]); err != nil {
		return nil // it is no dump
	}
	for i, e := range events {
		var err error
		events[i], err = readDumped(e)
		if err != nil {
			return fmt.Errorf("line %d: the file began as a dump of a topic, but this is no record of one; if the dump was cut off, remove the line", e.Line)
		}
	}
	return nil
}

var errNoDump = errors.New("no dump")

func readDumped(line Event) (Event, error) {
	e := Event{Line: line.Line, Dumped: new(Dumped)}
	var placed int
	var hasValue bool
	err := jx.DecodeBytes(line.Value).ObjBytes(func(d *jx.Decoder, name []byte) (err error) {
		switch string(name) {
		case "key":
			e.Dumped.Key, err = dumpedBytes(d)
		case "payload", "value":
			hasValue = true
			e.Value, err = dumpedBytes(d)
		case "headers":
			e.Dumped.Headers, err = dumpedHeaders(d)
		case "topic", "partition", "offset":
			placed++
			err = d.Skip()
		case "ts", "tstype", "timestamp", "broker", "key_schema_id", "value_schema_id":
			err = d.Skip()
		default:
			if !bytes.HasSuffix(name, []byte("_error")) {
				return errNoDump // an event of its own, which a dump's fields would not be all of
			}
			err = d.Skip()
		}
		return err
	})
	if err == nil && (placed != 3 || !hasValue && e.Dumped.Key == nil) {
		err = errNoDump
	}
	return e, err
}

// dumpedBytes reads a string, or the JSON that the tool has decoded the bytes to.
func dumpedBytes(d *jx.Decoder) ([]byte, error) {
	switch d.Next() {
	case jx.Null:
		return nil, d.Null()
	case jx.String:
		return d.StrAppend([]byte{})
	default:
		raw, err := d.Raw()
		return bytes.TrimSpace(raw), err
	}
}

// dumpedHeaders reads names and values that take turns in an array, objects with a key and a value, or one object.
func dumpedHeaders(d *jx.Decoder) (headers []codecs.Header, err error) {
	var texts [][]byte
	add := func(d *jx.Decoder) error {
		text, err := dumpedBytes(d)
		texts = append(texts, text)
		return err
	}
	switch d.Next() {
	case jx.Object:
		err = d.Obj(func(d *jx.Decoder, name string) error {
			texts = append(texts, []byte(name))
			return add(d)
		})
	case jx.Array:
		err = d.Arr(func(d *jx.Decoder) error {
			if d.Next() != jx.Object {
				return add(d)
			}
			var pair [2][]byte
			err := d.Obj(func(d *jx.Decoder, name string) (err error) {
				pair[max(slices.Index([]string{"key", "value"}, name), 0)], err = dumpedBytes(d)
				return err
			})
			texts = append(texts, pair[:]...)
			return err
		})
	default:
		err = d.Null()
	}
	for ; len(texts) >= 2; texts = texts[2:] {
		headers = append(headers, codecs.Header{Key: string(texts[0]), Value: texts[1]})
	}
	return headers, err
}

// isConsole reports whether lines have a key and a tab before their JSON, as Kafka's console consumer prints them.
func isConsole(lines []Event) bool {
	lines = lines[:min(len(lines), telling)]
	var with int
	for _, line := range lines {
		fields := bytes.Split(bytes.TrimSpace(line.Value), []byte{'\t'})
		if len(fields) > 1 && isJSON(fields[len(fields)-1]) && !jx.Valid(line.Value) {
			with++
		}
	}
	return with > 0 && 3*with >= len(lines) // the rest may be tombstones
}

// readConsole reads the consumer's fields: its labelled ones, then headers, key and value.
func readConsole(lines []Event) []Event {
	null := func(field []byte) []byte {
		if len(field) == 0 || string(field) == "null" {
			return nil
		}
		return field
	}
	events := lines[:0]
	for _, line := range lines {
		text := bytes.TrimRight(line.Value, "\r\n")
		if bytes.HasPrefix(text, []byte("Processed a total of ")) {
			continue
		}
		fields := bytes.Split(text, []byte{'\t'})
		for len(fields) > 1 && isLabelled(fields[0]) {
			fields = fields[1:]
		}
		e := Event{Line: line.Line, Value: null(fields[len(fields)-1]), Dumped: new(Dumped)}
		if len(fields) > 1 {
			e.Dumped.Key = null(fields[len(fields)-2])
		}
		if len(fields) > 2 {
			for header := range bytes.SplitSeq(fields[0], []byte{','}) {
				name, value, _ := bytes.Cut(header, []byte{':'})
				e.Dumped.Headers = append(e.Dumped.Headers, codecs.Header{Key: string(name), Value: null(value)})
			}
		}
		events = append(events, e)
	}
	return events
}

func isLabelled(field []byte) bool {
	label, _, _ := bytes.Cut(field, []byte{':'})
	return slices.Contains([]string{"CreateTime", "LogAppendTime", "NO_TIMESTAMP", "Partition", "Offset", "Delivery", "Epoch", "NO_HEADERS"}, string(label))
}
