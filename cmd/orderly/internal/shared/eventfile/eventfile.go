// Package eventfile reads events from a file: JSON Lines, or JSON that has them in an array.
package eventfile

import (
	"bytes"
	"fmt"
	"io"
	"os"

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
	var text bytes.Buffer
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
		} else if err == nil {
			text.Grow(int(info.Size()) + bytes.MinRead)
		}
		in = file
	}
	_, err := text.ReadFrom(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), MaxFile+1))
	var events []Event
	if err == nil {
		events, err = o.Parse(text.Bytes())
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
	if o.Records != "" || bytes.HasPrefix(first, []byte{'['}) {
		events, err = readDocument(data, func(d *document) error { return d.array(o.Records) })
	} else if string(first) == "{" { // objects printed over several lines, as by jq
		events, err = readDocument(data, (*document).values)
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
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF")))
		if len(line) > 0 {
			events = append(events, Event{number, line})
		}
	}
	return events
}
