package sink

import "github.com/orderly/orderly/pipeline/fault"

// The reasons of the shipped sinks' permanent errors.
const (
	// ReasonRejected is Write's: the destination will never take an event.
	ReasonRejected = "sink_rejected"
	// ReasonMisconfigured is Open's: the settings or the destination have to change.
	ReasonMisconfigured = "sink_misconfigured"
)

func rejected(err error) error { return fault.Rejected(ReasonRejected, err) }

func misconfigured(err error) error { return fault.Permanent(ReasonMisconfigured, err) }
