package repair

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/spool"
)

// actionKeep leaves an entry of an imported file as it is.
const actionKeep = "keep"

// Import is `orderly quarantine import`.
type Import struct {
	Sending
	File string `arg:"" help:"A file from \"orderly quarantine export\", edited; - is standard input."`
}

// edit is what a line of a file asks for.
type edit struct {
	line   int64
	action formats.Action
	// payload is nil unless the value was changed.
	payload []byte
}

// place starts a message about the line, if there is one.
func (e edit) place() string {
	if e.line == 0 {
		return ""
	}
	return fmt.Sprintf("line %d: ", e.line)
}

// Run runs the command.
func (i *Import) Run(ctx context.Context, streams *cli.IO) error {
	in := streams.In
	if i.File != "-" {
		file, err := os.Open(i.File)
		if err != nil {
			return err
		}
		defer file.Close()
		in = file
	}
	d, err := dial(ctx, i.Address)
	if err != nil {
		return err
	}
	defer d.close()
	found := new(selection)
	defer found.close()
	if err := d.matchLines(ctx, in, found); err != nil {
		return fmt.Errorf("%s: %w. Nothing was sent", i.File, err)
	}
	return i.send(ctx, streams, d, repairs{none: "The file has no entry to replay or discard.", each: func(visit func([]*job) error) error {
		return found.each(ctx, func(entries []selected) error {
			jobs := make([]*job, len(entries))
			for n := range entries {
				jobs[n] = newJobs(entries[n].edit.action, entries[n:n+1])[0]
				jobs[n].edit = entries[n].edit
			}
			return visit(jobs)
		})
	}})
}

// The values that matchLines sorts by id start with one of these. An entry comes before its lines.
const sortedEntry, sortedLine = 0, 1

// matchLines selects the entry of each line of a file, with the line's edit.
func (d *connection) matchLines(ctx context.Context, in io.Reader, into *selection) error {
	var byID spool.Spool
	defer byID.Close()
	add := func(id string, kind byte, value []byte) error {
		hash := xxh3.HashString128(id).Bytes()
		return byID.Add(append(hash[:], kind), append([]byte{kind}, value...))
	}
	wanted := map[uint64]struct{}{}
	err := readLines(in, func(number int, raw []byte) error {
		l, err := parseLine(raw)
		if err != nil || l.Action == actionKeep {
			return err
		}
		wanted[xxh3.HashString(l.ID)] = struct{}{}
		return add(l.ID, sortedLine, append(binary.BigEndian.AppendUint64(nil, uint64(number)), raw...))
	})
	if err != nil {
		return err
	}
	err = d.Entries(ctx, func(entry *formats.Quarantined, repaired catalog.Repaired) error {
		if _, ok := wanted[xxh3.HashString(entry.ID)]; !ok {
			return nil
		}
		described, unknown := d.describe(entry, repaired)
		if unknown != nil {
			return unknown
		}
		return add(entry.ID, sortedEntry, (&selected{Entry: described, row: entry.Row, record: entry.Record}).encode())
	})
	if err != nil {
		return err
	}
	var s selected
	return byID.Each(func(value []byte) (err error) {
		if value[0] == sortedEntry {
			s, err = decodeSelected(value[1:])
			return err
		}
		number := int64(binary.BigEndian.Uint64(value[1:]))
		if s.edit, err = d.editOf(&s, value[9:]); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		s.edit.line = number
		return into.spool.Add(s.sortKey(true), s.encode())
	})
}

// editOf compares a line with the entry that sorts before it.
func (d *connection) editOf(s *selected, raw []byte) (e edit, err error) {
	l, err := parseLine(raw)
	// JSON has replaced the bytes that are not UTF-8.
	edited := func(given *string, own string) bool { return given != nil && *given != string([]rune(own)) }
	switch {
	case err != nil:
		return e, err
	case l.ID != s.ID:
		return e, fmt.Errorf("the quarantine of pipeline %q has no entry %.40q; check --name, or remove the line", d.Name, l.ID)
	case s.edit.line != 0:
		return e, fmt.Errorf("entry %s is also on line %d; remove one of the two", s.ID, s.edit.line)
	case edited(l.Tenant, s.Tenant) || edited(l.Order, s.Order) || edited(l.Version, s.Version):
		return e, errors.New("its tenant_id, order_id or version differs from the entry's, but those only describe it; make the change in its value")
	}
	e.action = formats.Action(l.Action)
	if e.action == formats.Replay && l.Value != nil {
		e.payload, err = correction(d.valueOf(&s.record), l.Value)
	}
	return e, err
}

// correction returns the payload of an edited value, or nil if it is still the exported one.
func correction(exported, given *lineValue) ([]byte, error) {
	payload := given.bytes()
	switch {
	case exported == nil:
		return payload, nil
	case bytes.Equal(payload, exported.bytes()):
		return nil, nil
	case exported.JSON != nil && given.JSON != nil:
		return payload, checkNumbers(exported.JSON, payload)
	}
	return payload, nil
}

// bytes is never nil.
func (v *lineValue) bytes() []byte {
	switch {
	case v.JSON != nil:
		var compact bytes.Buffer
		_ = json.Compact(&compact, v.JSON) // the decoder has checked it
		return compact.Bytes()
	case v.Text != nil:
		return append([]byte{}, *v.Text...)
	default:
		return append([]byte{}, v.Base64...)
	}
}
