package diagnose

import "encoding/json"

// Observations are what was measured. Rates are per second, and count offsets, as Kafka's own lag does.
type Observations struct {
	Topic string `json:"topic"`
	// Group is empty when no group reads the topic, and OtherGroups are its other readers if none was named.
	Group       string   `json:"group"`
	OtherGroups []string `json:"other_groups,omitempty"`
	Seconds     float64  `json:"window_seconds"`

	Partitions []Partition `json:"partitions"`
	Brokers    []Broker    `json:"brokers"`
	Members    int         `json:"members"`
	Rebalances int         `json:"rebalances"`
	// Unstable is the share of the window that the group spent rebalancing.
	Unstable float64 `json:"rebalancing_share"`

	// RetentionSeconds and RetentionBytes, which is per partition, are zero for no limit.
	RetentionSeconds float64 `json:"retention_seconds,omitempty"`
	RetentionBytes   float64 `json:"retention_bytes,omitempty"`

	Sampled        int   `json:"sampled_records"`
	TopKeys        []Key `json:"top_keys"`
	TopKeysByBytes []Key `json:"top_keys_by_bytes"`
	Rekey          Rekey `json:"rekey"`
	// Instances are the reports of Orderly's own stages.
	Instances []Instance `json:"instances,omitempty"`
	// Share is set for a share group. No records are sampled then.
	Share *Share `json:"share_group,omitempty"`
	// Unseen says what could not be measured.
	Unseen []string `json:"cannot_see"`
}

// Partition is one partition of the topic, and the group's progress in it.
type Partition struct {
	Number int32  `json:"partition"`
	Leader int32  `json:"leader"`
	Owner  string `json:"owner"`

	In      float64 `json:"records_in"`
	Out     float64 `json:"records_out"`
	BytesIn float64 `json:"bytes_in"`
	// RecordBytes is the mean size of a record, uncompressed.
	RecordBytes float64 `json:"record_bytes"`
	// Share is the partition's part of the input, or in an idle topic of the stored records.
	Share float64 `json:"share"`

	Lag int64 `json:"lag"`
	// LagSeconds is the age of the oldest unread record.
	LagSeconds float64 `json:"lag_seconds"`
	// Commits counts the commits that were seen, and LagAtCommit is what the last of them left unread.
	Commits     int   `json:"commits"`
	LagAtCommit int64 `json:"lag_at_commit"`
	// LastOnly is true if the record at the committed offset is all that is left. Some consumers commit the offset
	// that they have read, and not the next one, so it may have been handled.
	LastOnly bool `json:"last_only,omitempty"`
	// Deleted counts the offsets that Kafka deleted before the group read them.
	Deleted int64 `json:"deleted_unread,omitempty"`

	// The rest is set by [Judge]. With Unmeasured, the window had too few commits for Out and Slope, which are
	// then null in JSON.
	Unmeasured bool    `json:"unmeasured,omitempty"`
	Slope      float64 `json:"lag_slope"`
	Behind     bool    `json:"behind"`
}

// MarshalJSON implements [json.Marshaler].
func (p Partition) MarshalJSON() ([]byte, error) {
	type plain Partition
	if !p.Unmeasured {
		return json.Marshal(plain(p))
	}
	return json.Marshal(struct {
		plain
		Out   *float64 `json:"records_out"`
		Slope *float64 `json:"lag_slope"`
	}{plain: plain(p)})
}

// Broker is a leader of some of the partitions, with the median seconds that it took to answer.
type Broker struct {
	ID int32 `json:"id"`
	// Fetch is for a fetch that need not wait for data, and Ping for a request that does no work.
	Fetch float64 `json:"fetch_seconds"`
	Ping  float64 `json:"ping_seconds"`
}

// Key is a key with its share of the topic, from 0 to 1, and the partition that has most of it.
type Key struct {
	Key       string  `json:"key"`
	Share     float64 `json:"share"`
	Partition int32   `json:"partition"`
}

// Rekey is what keying the sample by another field gives.
type Rekey struct {
	Field string `json:"field"`
	// Found is the share of the records that have the field.
	Found float64 `json:"found"`
	// Spread is each partition's share of those records afterwards.
	Spread []float64 `json:"spread"`
	// Top are the field's heaviest values, with the partitions that they are in now.
	Top []Key `json:"top_values"`
}

// Instance is where one instance of an Orderly stage spent its time.
type Instance struct {
	ID      string `json:"id"`
	Workers int    `json:"workers"`
	// Handling, Sink and GC are in seconds per second. Handling is summed over the workers, and includes Sink.
	Handling float64   `json:"handling"`
	Sink     float64   `json:"sink"`
	GC       float64   `json:"gc"`
	Keys     []KeyTime `json:"keys"`
}

// KeyTime is the seconds per second that handlers spent on one ordering key.
type KeyTime struct {
	Key      string  `json:"key"`
	Handling float64 `json:"handling"`
}
