package pipeline

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
)

// looseKey orders the repairs of records that have no key of their own.
const looseKey = formats.RuntimePrefix + "loose"

// Quarantine puts the record aside, whole, under a stable reason code, and returns the entry's id.
// Unlike a permanent error it parks nothing: the turn goes on, and so do the key's later records.
func (c *Context) Quarantine(reason, message string) string {
	if c.stream != nil && c.stream.Stateless {
		return c.quarantine(reason, message, []byte(looseKey))
	}
	return c.quarantine(reason, message, c.key)
}

func (c *Context) quarantine(reason, message string, row []byte) string {
	if c.lane.config.Bare {
		c.Fail(fault.Permanent(reason, errors.New(message)))
	}
	id := newID()
	c.writeEntry(formats.Quarantined{ID: id, Reason: reason, Message: message, Row: row, Record: c.record})
	c.Count("quarantined")
	return id
}

// Note records in the quarantine topic something that the handler did by itself and an operator may look for.
func (c *Context) Note(message string) { c.note(newID(), formats.Command, message) }

func (c *Context) note(id string, action formats.Action, message string) {
	c.writeEntry(formats.Quarantined{ID: id, Repair: action, Message: message, Row: c.key, Record: formats.Record{Position: c.record.Position}})
}

func newID() string { return strings.ToLower(rand.Text()[:16]) }

func (c *Context) writeEntry(entry formats.Quarantined) {
	l := c.lane
	entry.Stage, entry.Message = l.group, fmt.Sprintf("%.*s", maxMessage, entry.Message)
	for _, r := range entry.Encode(l.limits[quarantineOutput]) {
		c.out.Add(quarantineOutput, l.partitionIn(quarantineOutput), r.Key, r.Value, r.Headers)
	}
}

// repairKey puts a repair in line with the records of the key that it is about.
func repairKey(dst []byte, r *formats.Record) []byte {
	decoded, _ := formats.DecodeRepair(r.Value) // the handler reports it
	return append(dst, decoded.Row...)
}

// repair carries out an operator's instruction, once however often it is sent.
func repair(c *Context) error {
	r, err := formats.DecodeRepair(c.record.Value)
	if err != nil {
		return err
	}
	done := formats.AppendRepairedKey(nil, r.ID)
	if c.get(done) != nil {
		return nil
	}
	c.put(done, []byte(r.Action))
	c.Count("repairs")
	switch command := c.lane.main.Command; {
	case r.Action == formats.Replay || r.Action == formats.Discard:
		c.release(&r)
		c.note(r.ID, r.Action, "")
		return nil
	case r.Action != formats.Command:
		return fault.Fatal(fmt.Errorf("repair %q: %w", r.Action, formats.ErrFormat))
	case command == nil:
		c.note(r.ID, r.Action, "ignored: this stage takes no commands")
		return nil
	default:
		defer func(repair formats.Record) { c.record = repair }(c.record)
		c.record.Key, c.record.Value, c.record.Headers = r.Record.Key, r.Record.Value, r.Record.Headers
		return command(c)
	}
}

// release lets a key go on after a quarantine entry. A replayed record takes its old place: ahead of those
// that it parked, or else last.
func (c *Context) release(r *formats.Repair) {
	q := c.queue(formats.Blocked)
	parker, idle := q.head.ParkedBy == r.ID, !q.head.Waiting()
	if r.Action == formats.Replay {
		q.push(&r.Record, parker)
	}
	if parker || idle {
		q.head.ParkedBy, q.head.Reason, q.head.Message = "", ReasonResuming, ""
		if parker && r.Action == formats.Replay {
			q.head.Reason = reasonReplaying
		}
		q.WakeAt(c.Now())
	}
}
