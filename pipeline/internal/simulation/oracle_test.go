package simulation

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/state/store"
)

// The oracle reads only what Kafka has committed, and uses none of the runtime but its stored formats.
// A list of events is their offsets, one byte each, as in a row.

const keys = "abcdef"

// serial returns the row that a serial run of the first n events leaves for a key.
func (p *partition) serial(key byte, n int64) (row []byte) {
	for _, r := range p.inputs[sourceInput][:n] {
		if r.Key[0] == key {
			row = append(row, byte(r.Offset))
		}
	}
	return row
}

// queue returns a committed queue's head, and its events of one key.
func (p *partition) queue(kind formats.QueueKind, name string, key byte) (head formats.Queue, events []byte) {
	head, err := formats.DecodeQueue(p.rows[string(kind.AppendQueueKey(nil, []byte(name)))])
	for position, found := head.Low, 0; found < head.Len && err == nil; position++ {
		if position > head.Low+256 {
			err = fmt.Errorf("it has %d entries, and its head says %d", found, head.Len)
			break
		}
		var entry formats.Entry
		var parts int
		entry, parts, err = formats.DecodeEntry(func(part int) []byte {
			return p.rows[string(kind.AppendEntryKey(nil, []byte(name), position, part))]
		})
		found += parts
		if parts > 0 && entry.Key[0] == key {
			events = append(events, byte(entry.Offset))
		}
	}
	if err != nil {
		p.world.violate("oracle: queue %q: %v", name, err)
	}
	return head, events
}

// waiting returns a key's committed events that have not run yet, in the order in which they must.
func (p *partition) waiting(key byte) (parked, blocked, deferred []byte) {
	head, blocked := p.queue(formats.Blocked, string(key), key)
	for _, entry := range p.quarantine {
		if entry.ID == head.ParkedBy {
			parked = append(parked, byte(entry.Record.Offset))
		}
	}
	_, deferred = p.queue(formats.Deferred, gateName, key)
	return parked, blocked, deferred
}

// checkCommitted is the oracle. Each partition must hold what a serial run of its committed prefix makes, except that
// the last events of a key may still wait, in order, in the quarantine and the durable queues.
func (w *world) checkCommitted() {
	for number, p := range w.kafka.partitions {
		for i := number; i < len(keys); i += len(w.kafka.partitions) {
			w.checkKey(p, keys[i])
		}
		last := -1
		for _, r := range p.results {
			if r.Value[0] != fromSource {
				continue
			}
			offset := int(r.Value[len(r.Value)-1])
			if offset <= last {
				w.violate("oracle: the result of offset %d follows that of %d", offset, last)
			}
			last = offset
		}
	}
}

func (w *world) checkKey(p *partition, key byte) {
	row, want := p.rows[string(key)], p.serial(key, p.offsets[sourceInput])
	parked, blocked, deferred := p.waiting(key)
	if !bytes.Equal(slices.Concat(row, parked, blocked, deferred), want) {
		w.violate("oracle: below offset %d key %c has events %v, but its row is %v, with %v parked, %v blocked and %v deferred",
			p.offsets[sourceInput], key, want, row, parked, blocked, deferred)
		return
	}

	var results int
	var released, toHold []byte
	for _, r := range p.results {
		switch {
		case r.Key[0] != key:
		case r.Value[0] == fromTimer:
			released = append(released, r.Value[1])
		case results == len(row) || !bytes.Equal(r.Value[1:], row[:results+1]):
			w.violate("oracle: result %d of key %c is %v, and its row is %v", results, key, r.Value[1:], row)
		default:
			results++
		}
	}
	if results != len(row) {
		w.violate("oracle: key %c has %d results, and its row is %v", key, results, row)
	}

	for _, offset := range row {
		if string(p.inputs[sourceInput][offset].Value) == hold {
			toHold = append(toHold, offset)
		}
	}
	if _, held := p.queue(formats.Held, string(key), key); !bytes.Equal(append(released, held...), toHold) {
		w.violate("oracle: key %c had to hold %v, but has released %v and holds %v", key, toHold, released, held)
	}
	if delivered := w.workload.delivered[string(key)]; w.settings.batch > 0 && len(delivered) < len(row) {
		w.violate("oracle: key %c has committed %v, but delivered only %v", key, row, delivered)
	}
}

// checkDelivery allows a destination to see repeats, but no gap, and nothing that a serial run would not send.
// It returns the row that a serial run sends.
//
// There is one exception. A zombie can read the repair of an event that its successor has quarantined, and run that
// event on its own older row. It cannot commit that, and the event's predecessors have been delivered.
func (w *world) checkDelivery(r formats.Record, before []byte) []byte {
	p := w.kafka.partitions[r.Partition]
	want := p.serial(r.Key[0], r.Offset+1)
	excused := w.current.process.generation != w.kafka.generation && len(p.inputs[repairInput]) > 0
	if !bytes.Equal(r.Value, want) && !excused || len(want) > len(before)+1 {
		w.violate("oracle: the destination got %v for key %s after %v; a serial run sends %v", r.Value, r.Key, before, want)
	}
	return want
}

// checkRestored requires a restored table to hold exactly the committed rows.
func (w *world) checkRestored(table *store.Table, p *partition) {
	rows := 0
	err := table.Scan(nil, nil, func(key, value []byte) bool {
		rows++
		if committed := p.rows[string(key)]; !bytes.Equal(value, committed) {
			w.violate("oracle: the disk has %v for row %q, and Kafka has %v", value, key, committed)
		}
		return true
	})
	if err != nil || rows != len(p.rows) {
		w.violate("oracle: the disk has %d rows, and Kafka has %d (%v)", rows, len(p.rows), err)
	}
}

// checkFinished requires that every event has run, and that nothing waits.
func (w *world) checkFinished() {
	for i := range len(keys) {
		key, p := keys[i], w.kafka.partitions[i%len(w.kafka.partitions)]
		head, _ := p.queue(formats.Held, string(key), key)
		if head.Len > 0 || !bytes.Equal(p.rows[string(key)], p.serial(key, int64(len(p.inputs[sourceInput])))) {
			w.violate("liveness: nothing runs, and key %c is not finished: %v", key, w.kafka)
		}
	}
}

// String shows what is committed: each partition's offset, and the events that have run or wait.
func (c *cluster) String() string {
	var partitions []string
	for _, p := range c.partitions {
		var lists [5]string
		for i := range len(keys) {
			key := keys[i]
			parked, blocked, deferred := p.waiting(key)
			_, held := p.queue(formats.Held, string(key), key)
			for list, events := range [...][]byte{p.rows[string(key)], held, parked, blocked, deferred} {
				for _, offset := range events {
					lists[list] += fmt.Sprintf(" %c%d", key, offset)
				}
			}
		}
		text := fmt.Sprintf("offset %d", p.offsets[sourceInput])
		for list, label := range [...]string{"done", "held", "parked", "blocked", "deferred"} {
			if lists[list] != "" {
				text += ", " + label + lists[list]
			}
		}
		partitions = append(partitions, text)
	}
	return strings.Join(partitions, " | ")
}
