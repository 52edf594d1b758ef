package query

import (
	"encoding/json"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/orderly/orderly/codecs"
)

// MaxListed is how many held events, and how many quarantined ones, an [Order] lists.
const MaxListed = 100

// Order explains one order.
type Order struct {
	Tenant Text `json:"tenant_id"`
	// ID is empty where a scan lists the queue of a whole tenant.
	ID     Text   `json:"order_id"`
	Status Status `json:"status"`
	// Partition is the order's number in the tables and in the pipeline's own topics.
	Partition int32 `json:"partition"`

	// Version is the last released, or empty. Origin is its source record.
	Version    Version          `json:"version"`
	ReleasedAt time.Time        `json:"released_at,omitzero"`
	Origin     *codecs.Position `json:"origin,omitempty"`
	// Final is true if that event finished the order.
	Final bool `json:"final,omitempty"`
	// Moved is true if, without dense versions, the order has come from several source partitions.
	Moved bool `json:"moved,omitempty"`

	// HeldCount events wait for a missing version. Held and HeldEvents are the lowest [MaxListed] of them, and
	// Missing is what is missing below those.
	HeldCount  int         `json:"held_count"`
	Held       []Version   `json:"held"`
	HeldEvents []HeldEvent `json:"held_events,omitempty"`
	Missing    []Gap       `json:"missing,omitempty"`

	// Blocked says where events of the order wait behind a failure, a quota or a delay.
	Blocked []Block `json:"blocked,omitempty"`
	// QuarantinedCount of its events have an open entry in the quarantine. Quarantined is the oldest [MaxListed].
	QuarantinedCount int                `json:"quarantined_count,omitempty"`
	Quarantined      []QuarantinedEvent `json:"quarantined,omitempty"`
	// StuckSince is when the longest of the order's waits began.
	StuckSince time.Time `json:"stuck_since,omitzero"`

	// Appliers says, by applier id, what has become of Version. Only a lookup fills it.
	Appliers map[string]Delivery `json:"appliers,omitzero"`
	// Output says the same of the topic of `rekey --to-topic`, if there is one.
	Output Delivery `json:"output,omitempty"`
	// Processors says, by group, what the users' own processors have of the order. Only a lookup fills it.
	Processors map[string]Processing `json:"processors,omitempty"`
	// Cursor, as [Filter.After], goes on after this order. Only a scan fills it.
	Cursor string `json:"cursor,omitempty"`
}

// Status says whether an order's events have arrived, and else gives the gravest reason why not.
type Status string

const (
	// Parked is an order that waits behind a failure in some stage, for a retry or a repair.
	Parked Status = "parked"
	// Held is an order that waits for a missing version.
	Held Status = "held"
	// Quarantined is an order that has an event in quarantine, which its later events do not wait for.
	Quarantined Status = "quarantined"
	// Deferred is an order that waits on purpose: for a quota, a delay or a processor's own reason.
	Deferred Status = "deferred"
	// StatusPending is an order that an applier has not come to yet.
	StatusPending Status = "pending"
	// Unproven is an order of which an applier's state is [Unknown], or that may have events in an in-place
	// applier's backlog.
	Unproven Status = "unknown"
	// NeverSent is an order of which an applier's state is [BeforeStart].
	NeverSent Status = "before_start"
	// OK is an order that waits for nothing, and whose last version every applier has delivered or discarded.
	OK Status = "ok"
)

// statuses has the gravest first.
var statuses = []Status{Parked, Held, Quarantined, Deferred, StatusPending, Unproven, NeverSent, OK}

func (s Status) stuck() bool { return s == Parked || s == Held || s == Quarantined || s == Deferred }

// graver returns the graver of two statuses, of which the first may be empty.
func graver(a, b Status) Status {
	if a == "" || slices.Index(statuses, b) < slices.Index(statuses, a) {
		return b
	}
	return a
}

// Delivery is what an applier has made of a version.
type Delivery string

const (
	// Applied means that the applier has delivered the version, and committed that.
	Applied Delivery = "applied"
	// Acknowledged is Applied for a destination that cannot be read back: an HTTP endpoint, or a sink of your own.
	Acknowledged Delivery = "acknowledged"
	// Pending means that the applier has not come to it yet, or is trying again.
	Pending Delivery = "pending"
	// DeliveryParked means that it, or an earlier version, is in quarantine and needs a repair.
	DeliveryParked Delivery = "parked"
	// Discarded means that an operator has given it up.
	Discarded Delivery = "discarded"
	// LeftOut means that the applier has passed over it, since its type is not among --types.
	LeftOut Delivery = "left_out"
	// BeforeStart means that it was never sent: the pipeline or the applier began after it, or was moved past it.
	BeforeStart Delivery = "before_start"
	// Unknown means that there is no evidence: Kafka did not answer, or the record has been trimmed and is from
	// before the applier was added.
	Unknown Delivery = "unknown"
)

// HeldEvent is an event that waits for an earlier version.
type HeldEvent struct {
	Version    Version         `json:"version"`
	Since      time.Time       `json:"since"`
	AgeSeconds float64         `json:"age_seconds"`
	Origin     codecs.Position `json:"origin"`
}

// Gap is the versions From to To, both included.
type Gap struct {
	From Version `json:"from"`
	To   Version `json:"to"`
}

// QuarantinedEvent is an open entry of the quarantine.
type QuarantinedEvent struct {
	ID string `json:"id"`
	// Stage is the group that refused the event.
	Stage   string    `json:"stage"`
	Reason  string    `json:"reason"`
	Message Text      `json:"message"`
	Version Version   `json:"version"`
	Since   time.Time `json:"since"`
}

// ReasonFailing is the [Block.Reason] of a stage that cannot move on in the order's partition, as when its sink is down.
const ReasonFailing = "failing"

// Block is an order's wait in one stage.
type Block struct {
	// Stage is the stage's group.
	Stage string `json:"stage"`
	// Reason is the quarantine's reason code, or retrying, [ReasonFailing], deferred for a quota, or why the stage has
	// postponed the events.
	Reason  string    `json:"reason"`
	Message Text      `json:"message,omitempty"`
	Since   time.Time `json:"since"`
	// Waiting counts the queued events, without one that is in quarantine.
	Waiting int `json:"waiting"`
	// TenantWide is true if the queue is the whole tenant's, so that the failure may be another order's.
	TenantWide bool `json:"tenant_wide,omitempty"`
	// PartitionWide is true for [ReasonFailing], where the failure may be any order's in the partition. ReportedAt is
	// when the stage last said so: every second while it runs, and once if it has stopped or cannot start.
	PartitionWide bool      `json:"partition_wide,omitempty"`
	ReportedAt    time.Time `json:"reported_at,omitzero"`
	// QuarantineID is the entry to replay or discard. Without one, the stage tries again at RetryAt.
	QuarantineID string    `json:"quarantine_id,omitempty"`
	Attempts     int       `json:"attempts,omitempty"`
	RetryAt      time.Time `json:"retry_at,omitzero"`
}

// Freshness says how current an answer is.
type Freshness struct {
	// AsOf is a time by which all that was committed is in the answer.
	AsOf       time.Time `json:"as_of"`
	AgeSeconds float64   `json:"age_seconds"`
	// SourceUnread counts the source's offsets that the pipeline had not read then, and Unsequenced those
	// between the rekey and the sequencer. An order's events may be among them.
	SourceUnread int64 `json:"source_unread"`
	Unsequenced  int64 `json:"unsequenced"`
	// Problem is why the last refresh failed.
	Problem string `json:"problem,omitempty"`
}

func secondsSince(t time.Time) float64 { return float64(max(time.Since(t).Milliseconds(), 0)) / 1000 }

func timeOf(millis int64) time.Time { return time.UnixMilli(millis).UTC() }

// Text is any bytes. In JSON it is a string if it is UTF-8, and else {"base64":"..."}, so no byte is lost.
type Text string

type binaryText struct {
	Base64 []byte `json:"base64"`
}

// MarshalJSON implements [json.Marshaler].
func (t Text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(binaryText{[]byte(t)})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (t *Text) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var binary binaryText
	err := json.Unmarshal(data, &binary)
	*t = Text(binary.Base64)
	return err
}

// Version is a canonical version. In JSON it is null if empty, a number if every parser keeps its digits, and
// else a string.
type Version string

func versionOf(n uint64) Version { return Version(strconv.FormatUint(n, 10)) }

// MarshalJSON implements [json.Marshaler].
func (v Version) MarshalJSON() ([]byte, error) {
	if v == "" {
		return []byte("null"), nil
	} else if n, err := strconv.ParseUint(string(v), 10, 53); err == nil {
		return json.Marshal(n)
	}
	return json.Marshal(string(v))
}

// UnmarshalJSON implements [json.Unmarshaler].
func (v *Version) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || data[0] == 'n' {
		return json.Unmarshal(data, (*string)(v))
	}
	*v = Version(data)
	return nil
}
