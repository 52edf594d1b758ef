package query

import (
	"encoding/json"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/orderly/orderly/codecs"
)

// MaxListed is how many held events an [Order] lists.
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

	// Blocked has the stages where events of the order wait behind a failure.
	Blocked []Block `json:"blocked,omitempty"`
	// StuckSince is when the longest of the order's waits began.
	StuckSince time.Time `json:"stuck_since,omitzero"`

	// Appliers says, by applier id, what has become of Version. Only a lookup fills it.
	Appliers map[string]Delivery `json:"appliers,omitzero"`
	// Cursor, as [Filter.After], goes on after this order. Only a scan fills it.
	Cursor string `json:"cursor,omitempty"`
}

// Status says whether an order moves.
type Status string

const (
	// OK is an order that waits for nothing.
	OK Status = "ok"
	// Held is an order that waits for a missing version.
	Held Status = "held"
	// Parked is an order that waits behind a failure in some stage, for a retry or a repair. It may hold events too.
	Parked Status = "parked"
)

// Delivery is what an applier has made of a version.
type Delivery string

const (
	// Applied means that the applier has delivered the version, and committed that.
	Applied Delivery = "applied"
	// Pending means that the applier has not come to it yet, or is trying again.
	Pending Delivery = "pending"
	// DeliveryParked means that it, or an earlier version, is in quarantine and needs a repair.
	DeliveryParked Delivery = "parked"
	// Discarded means that an operator has given it up.
	Discarded Delivery = "discarded"
	// BeforeStart means that it is from before the pipeline's --start, so it was never sent.
	BeforeStart Delivery = "before_start"
	// Unknown means that only Kafka could tell, and it did not answer.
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

// Block is an order's wait behind a failure in one stage.
type Block struct {
	// Stage is the stage's group.
	Stage string `json:"stage"`
	// Reason is the quarantine's reason code, or retrying, or why the stage has postponed the events.
	Reason  string    `json:"reason"`
	Message Text      `json:"message,omitempty"`
	Since   time.Time `json:"since"`
	// Waiting counts the queued events, without one that is in quarantine.
	Waiting int `json:"waiting"`
	// TenantWide is true if the queue is the whole tenant's, so that the failure may be another order's.
	TenantWide bool `json:"tenant_wide,omitempty"`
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
