package catalog

import (
	"time"

	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/internal/formats"
)

// Repaired says what has closed a quarantine entry, and when. It is zero while the entry is open.
type Repaired struct {
	Action formats.Action
	At     time.Time
}

// Ledger decides which quarantine entries are open. It takes the topic's records in any order, since a note can be
// in another partition than its entry, and more than once, since a worker's crash can write one twice.
// It keeps two words per entry. The zero value is ready.
type Ledger struct {
	// statuses has, by the hash of an id, the time of the repair in milliseconds above the status bits.
	statuses map[uint64]int64
	open     int
}

const (
	entrySeen = 1 << iota
	entryReplayed
	entryDiscarded
	noteSeen
	statusBits = iota
)

func closes(q *formats.Quarantined) bool {
	return q.Repair == formats.Replay || q.Repair == formats.Discard
}

// Add takes an entry or a note. It reports false for one that it had, and for a second repair of one.
func (l *Ledger) Add(q *formats.Quarantined) (first bool) {
	if l.statuses == nil {
		l.statuses = map[uint64]int64{}
	}
	key := xxh3.HashString(q.ID)
	was := l.statuses[key]
	is := was
	switch {
	case q.Repair == "":
		is |= entrySeen
	case !closes(q):
		is |= noteSeen
	case was&(entryReplayed|entryDiscarded) != 0:
	case q.Repair == formats.Replay:
		is |= entryReplayed | q.At.UnixMilli()<<statusBits
	default:
		is |= entryDiscarded | q.At.UnixMilli()<<statusBits
	}
	if was == entrySeen {
		l.open--
	}
	if is == entrySeen {
		l.open++
	}
	l.statuses[key] = is
	return is != was
}

// Repaired returns the repair of the entry with that id.
func (l *Ledger) Repaired(id string) Repaired {
	status := l.statuses[xxh3.HashString(id)]
	at := time.UnixMilli(status >> statusBits).UTC()
	switch {
	case status&entryReplayed != 0:
		return Repaired{formats.Replay, at}
	case status&entryDiscarded != 0:
		return Repaired{formats.Discard, at}
	}
	return Repaired{}
}

func (l *Ledger) hasEntry(id string) bool { return l.statuses[xxh3.HashString(id)]&entrySeen != 0 }

// Open counts the entries that are neither replayed nor discarded.
func (l *Ledger) Open() int { return l.open }
