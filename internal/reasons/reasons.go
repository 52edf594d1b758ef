// Package reasons has the codes that stages give to quarantined records and waiting orders, and that tools read.
// They are stored, and must not change. The runtime has its own.
package reasons

// Reasons for which an order waits at an applier.
const (
	LowPriority = "low_priority"
	Coalescing  = "coalescing"
)

// Gap is why a held order waits.
const Gap = "version_gap"

// Tombstone is the reason code for a record whose value is null.
const Tombstone = "tombstone"

// The reasons of the shipped sinks' permanent errors.
const (
	// Rejected is Write's: the destination will never take an event.
	Rejected = "sink_rejected"
	// Misconfigured is Open's: the settings or the destination have to change.
	Misconfigured = "sink_misconfigured"
)

// The worker's own quarantine reasons.
const (
	Attempts   = "attempts_exhausted"
	Crash      = "worker_crashed"
	Unreadable = "unreadable_record"
	Deleted    = "deleted_unfinished"
	Lost       = "effect_lost"
)
