// Package eventfile reads events from a file: JSON Lines, or JSON that has them in an array.
package eventfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits of a file, which is held in memory.
const (
	MaxFile  = 1 << 30
	MaxEvent = 32 << 20
)

// Event is one event's bytes, on one line, with the line of the file that it starts on.
type Event struct {
	Line  int
	Value []byte
}

// Options is the flags that say where in a file the events are.
type Options struct {
	Records string `group:"Events" placeholder:"PATH" help:"Dotted path of the array of events, if the file is one JSON object."`
}

// Read returns the events of a file, or of stdin if path is "-".
func (o Options) Read(path string, stdin io.Reader) ([]Event, error) {
	in := stdin
	if path == "-" {
		path = "standard input"
	} else {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.Size() > MaxFile {
			return nil, fmt.Errorf("%s: %w", path, errTooLarge)
		}
		in = file
	}
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), MaxFile+1))
	var events []Event
	if err == nil {
		events, err = o.Parse(data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return events, nil
}

var errTooLarge = fmt.Errorf("it is over %d GiB; split it, or produce it to Kafka and use rekey", MaxFile>>30)

// Parse returns the events in a file's text.
func (o Options) Parse(data []byte) (events []Event, err error) {
	if len(data) > MaxFile {
		return nil, errTooLarge
	}
	if bytes.IndexByte(data, '\n') < 0 {
		data = bytes.ReplaceAll(data, []byte{'\r'}, []byte{'\n'}) // beside LF, a lone CR is only JSON's white space
	}
	first, _, _ := bytes.Cut(bytes.TrimSpace(data), []byte{'\n'})
	first = bytes.TrimSpace(first)
	if d := (document{data: data, decoder: json.NewDecoder(bytes.NewReader(data))}); o.Records != "" || bytes.HasPrefix(first, []byte{'['}) {
		events, err = d.array(o.Records)
	} else if string(first) == "{" {
		if events, err = d.values(); err == nil { // objects printed over several lines, as by jq
			err = d.leave(0)
		}
	} else {
		events = lines(data)
	}
	for _, e := range events {
		if len(e.Value) > MaxEvent {
			return nil, fmt.Errorf("line %d: the event has %d bytes, and the limit is %d MiB; if it wraps the events, give --records", e.Line, len(e.Value), MaxEvent>>20)
		}
	}
	return events, err
}

func lines(data []byte) (events []Event) {
	number := 0
	for line := range bytes.Lines(data) {
		number++
		// Files that were joined have a byte-order mark at the start of each part.
		if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF"))); len(line) > 0 {
			events = append(events, Event{number, line})
		}
	}
	return events
}

// document reads JSON values, and keeps count of the lines.
type document struct {
	data              []byte
	decoder           *json.Decoder
	counted, newlines int
}

func (d *document) lineAt(offset int) int {
	d.newlines += bytes.Count(d.data[d.counted:offset], []byte{'\n'})
	d.counted = offset
	return d.newlines + 1
}

func (d *document) explain(err error) error {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("from line %d on, this is not JSON: %w", d.lineAt(int(d.decoder.InputOffset())), err)
}

// values reads up to the end of the enclosing array, or of the file.
func (d *document) values() (events []Event, err error) {
	for d.decoder.More() {
		var raw json.RawMessage
		if err := d.decoder.Decode(&raw); err != nil {
			return nil, d.explain(err)
		}
		var value bytes.Buffer
		if err := json.Compact(&value, raw); err != nil {
			return nil, d.explain(err)
		}
		events = append(events, Event{d.lineAt(int(d.decoder.InputOffset()) - len(raw)), value.Bytes()})
	}
	return events, nil
}

// array reads the array at a dotted path, and checks that the file has nothing after its one value.
func (d *document) array(path string) ([]Event, error) {
	names := strings.FieldsFunc(path, func(r rune) bool { return r == '.' })
	missing := fmt.Errorf("there is no array at --records %q", path)
	for _, name := range names {
		if found, err := d.enter(name); err != nil {
			return nil, d.explain(err)
		} else if !found {
			return nil, missing
		}
	}
	if token, err := d.decoder.Token(); err != nil {
		return nil, d.explain(err)
	} else if token != json.Delim('[') {
		return nil, missing
	}
	events, err := d.values()
	if err != nil {
		return nil, err
	}
	return events, d.leave(len(names) + 1)
}

// enter moves to the value of a member of the next object.
func (d *document) enter(name string) (bool, error) {
	token, err := d.decoder.Token()
	for inObject := token == json.Delim('{'); inObject && err == nil && d.decoder.More(); {
		if token, err = d.decoder.Token(); token == name {
			return true, nil
		} else if err == nil {
			err = d.decoder.Decode(new(json.RawMessage))
		}
	}
	return false, err
}

// leave reads to the end of depth open arrays and objects, which must be the end of the file.
func (d *document) leave(depth int) error {
	for depth > 0 {
		switch token, err := d.decoder.Token(); {
		case err != nil:
			return d.explain(err)
		case token == json.Delim('[') || token == json.Delim('{'):
			depth++
		case token == json.Delim(']') || token == json.Delim('}'):
			depth--
		}
	}
	if rest := bytes.TrimLeft(d.data[d.decoder.InputOffset():], " \t\r\n"); len(rest) > 0 {
		return fmt.Errorf("line %d: more follows the JSON value that has the events; give one array, or one event per line", d.lineAt(len(d.data)-len(rest)))
	}
	return nil
}
