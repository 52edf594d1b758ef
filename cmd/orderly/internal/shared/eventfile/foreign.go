package eventfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/gzip"

	"github.com/orderly/orderly/codecs"
)

// decompress knows gzip by its first bytes, since standard input has no name.
func decompress(in io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(in)
	if start, _ := buffered.Peek(2); string(start) != "\x1f\x8b" { // the next read has the error
		return buffered, nil
	}
	plain, err := gzip.NewReader(buffered)
	if err != nil {
		return nil, damaged(err)
	}
	return gzipped{plain}, nil
}

type gzipped struct{ io.Reader }

func (g gzipped) Read(p []byte) (int, error) {
	n, err := g.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(err)
	}
	return n, err
}

func damaged(err error) error { return fmt.Errorf("its gzip data cannot be read to the end: %w", err) }

const (
	convert    = "convert it to JSON Lines, with one event on each line"
	unpack     = "unpack it first, or pipe it in and give - as the file"
	dumpAsJSON = "dump the topic with `kcat -C -e -J`"
)

// refuseBinary names a file that its first bytes give away.
func refuseBinary(data []byte) error {
	for _, f := range []struct {
		at                  int
		magic, name, remedy string
	}{
		{0, "Obj\x01", "an Avro container file", convert}, {0, "PAR1", "a Parquet file", convert}, {0, "ORC\x11", "an ORC file", convert},
		{0, "ARROW1", "an Arrow file", convert}, {0, "SQLite format 3", "a SQLite database", convert},
		{0, "PK\x03\x04", "a zip archive or a spreadsheet", unpack}, {257, "ustar\x00", "a tar archive", unpack}, {257, "ustar  \x00", "a tar archive", unpack},
		{0, "\x28\xb5\x2f\xfd", "compressed with zstd", unpack}, {0, "BZh", "compressed with bzip2", unpack}, {0, "\xfd7zXZ", "compressed with xz", unpack},
		{0, "\x04\x22\x4d\x18", "compressed with lz4", unpack}, {4, "sNaPpY", "compressed with Snappy", unpack}, {0, "\x1f\x8b", "compressed twice", unpack},
	} {
		if len(data) > f.at && bytes.HasPrefix(data[f.at:], []byte(f.magic)) {
			return fmt.Errorf("it is %s; %s", f.name, f.remedy)
		}
	}
	return nil
}

// telling is how many of a file's first lines say what it is.
const telling = 100

// refuseText names a file whose first lines have no JSON. One bad line among events is left to the quarantine.
func refuseText(events []Event) error {
	events = events[:min(len(events), telling)]
	if len(events) < 2 || slices.ContainsFunc(events, func(e Event) bool { return isJSON(e.Value) }) {
		return nil
	}
	both := func(separator string) bool {
		return bytes.Contains(events[0].Value, []byte(separator)) && bytes.Contains(events[1].Value, []byte(separator))
	}
	switch first := events[0].Value; {
	case bytes.IndexByte(first, 0) >= 0:
		return errors.New("it is binary, and lines do not keep such records apart; " + dumpAsJSON)
	case first[0] == '<':
		return errors.New("it is XML; " + convert)
	case both(`{"`) && !both(`{""`):
		return errors.New("its lines have other text before their JSON, as a log or a consumer's output has; cut that off, or " + dumpAsJSON)
	case both("\t"):
		return errors.New("it is tab-separated text (TSV); " + convert)
	case both(","), both(";"):
		return errors.New("it is CSV; " + convert)
	}
	return nil
}

// isJSON reports whether a line starts as an event does, or as an event in a string.
func isJSON(line []byte) bool {
	line = codecs.Unframe(line)
	return bytes.HasPrefix(line, []byte("{")) || bytes.HasPrefix(line, []byte(`"{`))
}
