package order

// Marks is what an envelope knows of an event beyond its version and id. The values are stored.
type Marks uint8

const (
	// Snapshot marks a row that was read from its table, and not from the database's log.
	Snapshot Marks = 1 << iota
	// Overlapping marks an event whose increasing version may be below that of an older snapshot. On a snapshot, it may
	// be below that of any older event.
	Overlapping
	// Inferred marks an id that was made from the event's content, so two changes of one version may share it.
	Inferred
)

// afterSnapshot is the Floor of an increasing order whose last release was a [Snapshot].
const afterSnapshot = 1

// outruns reports whether e may be newer than the last release, though its version is lower.
func (s *State) outruns(e *Event) bool {
	return e.Marks&Overlapping != 0 && (e.Marks&Snapshot != 0 || s.Floor == afterSnapshot)
}
