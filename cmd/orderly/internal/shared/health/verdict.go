// Package health says whether a pipeline is well, from Kafka alone. `orderly status`, the status page and the
// metrics of `orderly serve` all show its one [Verdict].
package health

import (
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/sharegroup"
)

// State is how a pipeline, or a part of it, is.
type State string

// The states. What could not be checked is Unknown, and never Well.
const (
	Well    State = "well"
	Unknown State = "unknown"
	Unwell  State = "unwell"
)

// Verdict is a pipeline's health at one time.
type Verdict struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Summary is one line: that of the first finding, or that all is well.
	Summary string `json:"summary"`
	// At is when the check ended. It is zero before the first one.
	At time.Time `json:"at,omitzero"`
	// Findings are why the pipeline is not well, the most urgent first.
	Findings []Finding `json:"findings"`
	// Parts are the stages in the order of the stream, and then the groups of workers.
	Parts []Part `json:"parts"`
}

// Cause is the kind of a finding. Alerts match on it.
type Cause string

// The causes, the most urgent first.
const (
	Unreachable    Cause = "unreachable"
	DataLost       Cause = "data_lost"
	Retention      Cause = "retention"
	SinkDown       Cause = "sink_down"
	StageDown      Cause = "stage_down"
	WorkersDown    Cause = "workers_down"
	WorkersFailing Cause = "workers_failing"
	Stalled        Cause = "stalled"
	Throttled      Cause = "throttled"
	Replaying      Cause = "replaying"
	SinkSlow       Cause = "sink_slow"
	Parked         Cause = "parked"
	Gap            Cause = "gap"
	Retrying       Cause = "retrying"
	Quota          Cause = "quota"
	Quarantined    Cause = "quarantined"
	Lagging        Cause = "lagging"
	StandingBy     Cause = "standing_by"
	Unchecked      Cause = "unchecked"
)

// Causes lists every cause, the most urgent first.
var Causes = []Cause{
	Unreachable, DataLost, Retention, SinkDown, StageDown, WorkersDown, WorkersFailing, Stalled, Throttled, Replaying, SinkSlow,
	Parked, Gap, Retrying, Quota, Quarantined, Lagging, StandingBy, Unchecked,
}

// Finding is one trouble, or one thing that could not be checked.
type Finding struct {
	Cause Cause `json:"cause"`
	// State is Unwell or Unknown.
	State State `json:"state"`
	// Group is the part's, and empty for a finding about the whole pipeline.
	Group string `json:"group,omitempty"`
	// Summary is a sentence. Detail is the evidence, such as the sink's last answer. Both may hold users' text.
	Summary string    `json:"summary"`
	Detail  string    `json:"detail,omitempty"`
	Since   time.Time `json:"since,omitzero"`
	// Advice says what to do. Command is the next one to run, quoted for a shell; it only reads.
	Advice  string `json:"advice,omitempty"`
	Command string `json:"command,omitempty"`
}

// Kind is what a part does.
type Kind string

// The kinds, in the order of the stream.
const (
	Rekey     Kind = "rekey"
	Sequence  Kind = "sequence"
	Route     Kind = "route"
	Apply     Kind = "apply"
	Processor Kind = "processor"
	Workers   Kind = "workers"
)

// Part is a stage, a user's processor or a group of workers.
type Part struct {
	Group string `json:"group"`
	Kind  Kind   `json:"kind"`
	State State  `json:"state"`
	// Activity is a word or two: "running", or the cause of the part's first finding.
	Activity string   `json:"activity"`
	Inputs   []string `json:"inputs"`
	// Destination is the topic or the sink of an applier or of workers.
	Destination string `json:"destination,omitempty"`
	// Instances counts the members of a stage's group, or the workers that report.
	Instances int `json:"instances"`
	// Lag is nil if it could not be read.
	Lag     *Lag    `json:"lag"`
	Waiting Waiting `json:"waiting"`
	// Jobs is set for workers.
	Jobs *Jobs `json:"jobs,omitempty"`
}

// Lag is the input that a part has not finished.
type Lag struct {
	// Events counts committed records: no transaction markers, and no aborted records.
	Events int64 `json:"events"`
	// Estimated is true if the backlog was too large to count, and Events is scaled up from the counted part.
	Estimated bool `json:"estimated,omitempty"`
	// Seconds is how long the oldest of them has waited.
	Seconds float64 `json:"seconds"`
}

// Waiting counts the events that a part has read and set aside.
type Waiting struct {
	// Held wait for a missing version, Blocked behind a failure or a Postpone, and Deferred for a quota.
	Held     int64 `json:"held"`
	Blocked  int64 `json:"blocked"`
	Deferred int64 `json:"deferred"`
	// Quarantined counts the part's open entries in the quarantine.
	Quarantined int64 `json:"quarantined"`
}

// Jobs is what a group of workers does. Its backlog and its oldest job are the part's Lag.
type Jobs = sharegroup.Jobs
