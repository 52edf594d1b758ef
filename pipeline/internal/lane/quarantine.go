package lane

import (
	"errors"
	"fmt"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/queue"
)

// Count adds one to a counter when the task commits.
func (t *Task) Count(name string) { t.Effects.Counts = append(t.Effects.Counts, name) }

// Quarantine writes the record to the quarantine, and returns the entry's id. It parks nothing.
func (t *Task) Quarantine(reason, message string) string {
	if t.stateless() {
		return t.quarantine(reason, message, []byte(looseKey))
	}
	return t.quarantine(reason, message, t.key)
}

func (t *Task) quarantine(reason, message string, row []byte) string {
	if t.lane.set.config.NoQuarantine {
		t.Effects.Fail(fault.Permanent(reason, errors.New(message)))
	}
	id := formats.NewID()
	t.writeEntry(formats.Quarantined{ID: id, Reason: reason, Message: message, Row: row, Record: t.leavingRecord()})
	t.Count("quarantined")
	return id
}

// Note writes to the quarantine a note for operators, with a value for programs that may be nil.
func (t *Task) Note(message string, value []byte) {
	t.note(formats.NewID(), formats.Command, message, value)
}

func (t *Task) note(id string, action formats.Action, message string, value []byte) {
	record := formats.Record{Position: t.Record.Position, Value: value}
	t.writeEntry(formats.Quarantined{ID: id, Repair: action, Message: message, Row: t.key, Record: record})
}

func (t *Task) writeEntry(entry formats.Quarantined) {
	entry.Stage = t.lane.graph.Group
	for _, r := range entry.Encode(t.Limit(QuarantineOutput)) {
		t.Effects.Out.Add(QuarantineOutput, t.lane.partitionIn(QuarantineOutput), r.Key, r.Value, r.Headers)
	}
}

// RepairInput returns the input for operators' repairs. A repair is ordered with the records of the key it is about.
func RepairInput(topic string) Input {
	return Input{Topic: topic, OrderBy: func(dst []byte, r *formats.Record) []byte {
		decoded, _ := formats.DecodeRepair(r.Value) // Task.repair reports the error
		return append(dst, decoded.Row...)
	}}
}

// repair carries out an operator's instruction, once however often it is sent.
func (t *Task) repair() error {
	r, err := formats.DecodeRepair(t.Record.Value)
	if err != nil {
		return err
	}
	done := formats.AppendRepairedKey(nil, r.ID)
	if t.Effects.Get(done) != nil {
		return nil
	}
	t.Effects.Put(done, []byte(r.Action))
	t.Count("repairs")
	if erased, err := t.repairIfErased(&r); erased || err != nil {
		return err
	}
	switch command := t.lane.graph.Command; {
	case r.Action == formats.Replay || r.Action == formats.Discard:
		t.release(&r)
		t.note(r.ID, r.Action, "", nil)
		return nil
	case r.Action != formats.Command:
		return fault.Fatal(fmt.Errorf("repair %q: %w", r.Action, formats.ErrFormat))
	case command == nil:
		t.note(r.ID, r.Action, "ignored: this stage takes no commands", []byte(formats.IgnoredValue))
		return nil
	default:
		defer func(repair formats.Record) { t.Record = repair }(t.Record)
		t.Record.Key, t.Record.Value, t.Record.Headers = r.Record.Key, r.Record.Value, r.Record.Headers
		return command(t)
	}
}

// release lets a key go on after a quarantine entry. A replayed record that parked the key goes ahead of those that
// waited behind it, and any other goes last.
func (t *Task) release(r *formats.Repair) {
	q := t.Queue(formats.Blocked)
	parkedKey, idle := q.Head.ParkedBy == r.ID, !q.Head.Waiting()
	replay := r.Action == formats.Replay
	switch entry := (formats.Entry{Record: r.Record, Since: t.Now()}); {
	case replay && parkedKey:
		q.PushFront(entry, t.Now())
	case replay:
		q.PushBack(entry, t.Now())
	}
	if parkedKey || idle {
		t.unpark(q)
	}
	if parkedKey && replay {
		q.Head.Reason = reasonReplaying
	}
}

func (t *Task) unpark(q *queue.Queue) {
	q.Head.ParkedBy, q.Head.Reason, q.Head.Message = "", ReasonResuming, ""
	q.WakeAt(t.Now())
}
