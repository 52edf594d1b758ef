// Package eventfile reads events from a file: JSON Lines, JSON that has them in an array, or a dump of a topic.
package eventfile

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/orderly/orderly/codecs"
)

// Limits of a file, which is held in memory.
const (
	MaxFile  = 1 << 30
	MaxEvent = 32 << 20
)

// Event is one event's bytes, with the line of the file that it starts on.
type Event struct {
	Line int
	// Value is nil for a dump's tombstone.
	Value []byte
	// Dumped is nil unless the file is a dump of a topic.
	Dumped *Dumped
}

// Dumped is what a dump has of a record besides its value.
type Dumped struct {
	Key     []byte
	Headers []codecs.Header
}

// Record returns the event as a record with no topic, whose offset is its line.
func (e Event) Record() codecs.Record {
	r := codecs.Record{Position: codecs.Position{Offset: int64(e.Line)}, Value: e.Value}
	if e.Dumped != nil {
		r.Key, r.Headers = e.Dumped.Key, e.Dumped.Headers
	}
	return r
}

// Options is the flags that say where in a file the events are.
type Options struct {
	Records string `group:"Events" placeholder:"PATH" help:"Dotted path of the array of events, if the file is one JSON object."`
}

// Read returns the events of a file, or of stdin if path is "-". It tells progress how far it is.
func (o Options) Read(ctx context.Context, path string, stdin io.Reader, progress func(string)) ([]Event, error) {
	in := &meter{ctx: ctx, in: stdin, progress: progress}
	if path == "-" {
		path = "standard input"
	} else {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil {
			in.size = info.Size()
		}
		in.in = file
	}
	text, err := readText(in)
	var events []Event
	if err == nil {
		events, err = o.Parse(text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return events, nil
}

func readText(in *meter) ([]byte, error) {
	if in.size > MaxFile {
		return nil, errTooLarge
	}
	plain, err := decompress(in)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	text.Grow(int(in.size) + bytes.MinRead)
	_, err = text.ReadFrom(io.LimitReader(transform.NewReader(plain, unicode.BOMOverride(transform.Nop)), MaxFile+1))
	return text.Bytes(), err
}

var errTooLarge = fmt.Errorf("it is over %d GiB; split it, or produce it to Kafka and use rekey", MaxFile>>30)

// Parse returns the events in a file's text.
func (o Options) Parse(data []byte) (events []Event, err error) {
	if len(data) > MaxFile {
		return nil, errTooLarge
	}
	if err := refuseBinary(data); err != nil {
		return nil, err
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
		events, err = readLines(data)
	}
	if err == nil {
		err = undump(events)
	}
	for _, e := range events {
		if len(e.Value) > MaxEvent {
			return nil, fmt.Errorf("line %d: the event has %d bytes, and the limit is %d MiB; if it wraps the events, give --records", e.Line, len(e.Value), MaxEvent>>20)
		}
	}
	return events, err
}

func readLines(data []byte) ([]Event, error) {
	var events []Event
	number := 0
	for line := range bytes.Lines(data) {
		number++
		// Files that were joined have a byte-order mark at the start of each part.
		line = bytes.TrimPrefix(line, []byte("\uFEFF"))
		if len(bytes.TrimSpace(line)) > 0 {
			events = append(events, Event{Line: number, Value: line})
		}
	}
	if isConsole(events) {
		return readConsole(events), nil
	}
	for i := range events {
		events[i].Value = bytes.TrimSpace(events[i].Value)
	}
	return events, refuseText(events)
}
