package repair

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/orderly/orderly/internal/kafka"
)

// maxLineBytes has room for the largest record, with each byte escaped.
const maxLineBytes = 7 * kafka.MaxRecordBytes

// lineCounter passes a file on, and keeps what has been read but not yet counted.
type lineCounter struct {
	in      io.Reader
	pending []byte
	offset  int64
	lines   int
}

func (c *lineCounter) Read(p []byte) (int, error) {
	if len(c.pending) > maxLineBytes {
		return 0, errors.New("the entry is larger than any record can be")
	}
	n, err := c.in.Read(p)
	c.pending = append(c.pending, p[:n]...)
	return n, err
}

// lineAt returns the line of the first value at or after an offset. Offsets must not fall.
func (c *lineCounter) lineAt(offset int64) int {
	n := int(offset - c.offset)
	c.lines, c.pending, c.offset = c.lines+bytes.Count(c.pending[:n], []byte{'\n'}), c.pending[n:], offset
	space := len(c.pending) - len(bytes.TrimLeft(c.pending, " \t\r\n,"))
	return 1 + c.lines + bytes.Count(c.pending[:space], []byte{'\n'})
}

// readLines visits the entries of a file as editors and jq save it: one to a line, indented, or as an array; with any
// line ends; and in UTF-8 or, behind a byte-order mark, UTF-16.
func readLines(in io.Reader, visit func(number int, raw []byte) error) error {
	text := bufio.NewReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	start, _ := text.Peek(512) // a shorter file is no error, and any other comes again
	inArray := bytes.HasPrefix(bytes.TrimSpace(start), []byte{'['})
	counter := &lineCounter{in: text}
	decoder := json.NewDecoder(counter)
	if inArray {
		_, _ = decoder.Token() // it has been seen
	}
	for decoder.More() {
		var raw json.RawMessage
		before := decoder.InputOffset()
		err := decoder.Decode(&raw)
		number := counter.lineAt(before)
		if err == nil {
			err = visit(number, raw)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	var err error
	if inArray {
		if _, err = decoder.Token(); errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
	}
	number := counter.lineAt(decoder.InputOffset())
	if err == nil {
		_, err = decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = errors.New("something follows the array")
		}
	}
	return fmt.Errorf("line %d: %w", number, err)
}

// parseLine reads one entry, and refuses what would be taken for something that was not meant.
func parseLine(raw []byte) (l line, err error) {
	if !utf8.Valid(raw) {
		return l, errors.New("it is not UTF-8; save the file in that encoding")
	}
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&l); err != nil {
		return l, err
	}
	forms := 0
	if v := l.Value; v != nil {
		for _, given := range []bool{v.JSON != nil, v.Text != nil, v.Base64 != nil} {
			if given {
				forms++
			}
		}
	}
	switch {
	case l.ID == "":
		return l, errors.New("it has no id")
	case l.Action != "replay" && l.Action != "discard" && l.Action != actionKeep:
		return l, fmt.Errorf("its action is %.40q; use replay, discard or keep", l.Action)
	case l.Value != nil && forms != 1:
		return l, errors.New("its value must have exactly one of json, text and base64")
	}
	return l, nil
}
