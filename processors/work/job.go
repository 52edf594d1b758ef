package work

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/outage"
	"github.com/orderly/orderly/internal/selectors"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/work/internal/share"
)

// Headers of a quarantined job, after its own. A replay drops them.
const (
	headerDeliveries    = headerPrefix + "deliveries"
	headerAttempts      = headerPrefix + "attempts"
	headerSchemaVersion = headerPrefix + "schema-version"

	headerPrefix = "orderly.work."
	// headerOrigin is on a migration's copy. It starts with the work topic, so that it means nothing on a record
	// that inherited it.
	headerOrigin = headerPrefix + "origin"
)

// history travels with a job's copy on the repair topic.
type history struct {
	Deliveries int `json:"deliveries"`
	Attempts   int `json:"attempts"`
	// Strikes are the failures that count towards the attempt limit.
	Strikes int `json:"strikes"`
	// Suspect is true for a job whose workers have twice gone without a word.
	Suspect bool `json:"suspect,omitempty"`
	// Replays is the quarantine entry that the job came back from.
	Replays string `json:"replays,omitempty"`
	// KeptKey is the idempotency key that a replayed job had, which a corrected payload must not change.
	KeptKey string `json:"kept_key,omitempty"`
}

type job struct {
	Job
	history
	// lock is nil on a migration's direct path.
	lock     *share.Record
	acquired time.Time
	// tries counts the attempts under this lock.
	tries int
	// proven is true if another job has succeeded since this one last failed.
	proven   bool
	failedAt time.Time
	// rejections is the evidence that the job, and not its destination, is bad.
	rejections outage.Suspect
	// failsAlone is true if it went on failing after others' successes, and no new jobs fail now.
	failsAlone bool
	// unproven is true if a verdict on its last failure would rest on no recent success.
	unproven bool
	// retrial is set for a job that is in the quarantine, and has no lock.
	retrial *outage.Retrial[unproven]
	// probe is true for a job that was acquired although the dispatcher was full of failed ones.
	probe bool
	// due is when the direct path tries it again.
	due time.Time

	// subscription, partition and offset say where this delivery was read. A copy's Position is its original's.
	subscription *subscription
	partition    int32
	offset       int64
}

// countable reports whether a failure could count towards the attempt limit.
func (res result) countable() bool {
	return res.alone && fault.Wait(res.err) == 0 && !fault.IsRejected(res.err)
}

// strike counts a failure if it is known to be the job's own. In an outage every job fails, so that takes another
// job's success between this attempt and the last, or an earlier one and no sign of an outage since.
func (j *job) strike(res result) bool {
	_, own := errors.AsType[counted](res.err)
	if !res.countable() || !own && !j.proven && !j.failsAlone {
		return false
	}
	j.unproven = !own && !j.proven
	j.Strikes++
	return true
}

func (j *job) exhausted(last error) string {
	return fmt.Sprintf("gave up after %d attempts (--max-attempts): %v", j.Attempts, last)
}

// jobFrom returns the job of a record that was read with a plain consumer.
func jobFrom(f *subscription, record *kgo.Record) *job {
	return &job{Job: Job{Record: original(formats.FromKafka(record))}, subscription: f, partition: record.Partition, offset: record.Offset}
}

// id is the same whenever one life of a job ends in quarantine, so a repeated entry is one entry.
func (j *job) id(stage string) string {
	sum := sha256.Sum256(j.AppendOrigin([]byte(stage + " " + j.Replays + " ")))
	return hex.EncodeToString(sum[:8])
}

// original undoes what a migration's copy or the quarantine added to a record.
func original(r codecs.Record) codecs.Record {
	if topic, origin, _ := bytes.Cut(r.Header(headerOrigin), []byte{' '}); string(topic) == r.Topic {
		if position, err := formats.ParseOrigin(origin); err == nil {
			r.Position = position
		}
	}
	own := func(h codecs.Header) bool { return strings.HasPrefix(h.Key, headerPrefix) }
	if slices.ContainsFunc(r.Headers, own) {
		r.Headers = slices.DeleteFunc(slices.Clone(r.Headers), own)
	}
	return r
}

// fields reads what the worker needs of a record.
type fields struct {
	// prefix is the group, after its scope if it has one.
	prefix      string
	parts       int
	key, schema *selectors.Extractor
	decoder     *codecs.Decoder
}

func newFields(c Config) (*fields, error) {
	var parts []selectors.Field
	for _, selector := range c.KeyFields {
		if selector == "" {
			return nil, errors.New("--key-field is empty")
		}
		parts = append(parts, selectors.Field{Name: "key", Flag: "--key-field", Selector: selector})
	}
	key, errKey := selectors.NewExtractor(parts...)
	schema, errSchema := selectors.NewExtractor(selectors.Field{Name: "schema", Flag: "--schema-field", Selector: c.SchemaField, Optional: true})
	decoder, errDecoder := codecs.NewDecoder(c.Config)
	if err := errors.Join(errKey, errSchema, errDecoder); err != nil {
		return nil, err
	}
	return &fields{c.Group, len(parts), key.Using(decoder), schema.Using(decoder), decoder}, nil
}

// identify sets a job's idempotency key. The origin has the record's timestamp, so a topic that is made anew
// does not repeat its keys.
func (f *fields) identify(j *job) *codecs.Refusal {
	if j.KeptKey != "" {
		j.IdempotencyKey = j.KeptKey
		return nil
	}
	if f.parts == 0 {
		j.IdempotencyKey = string(j.AppendOrigin(append(append(make([]byte, 0, 128), f.prefix...), ':')))
		return nil
	}
	found := make([][]byte, f.parts)
	if refusal := f.key.Extract(&j.Record, found); refusal != nil {
		return refusal
	}
	parts := make([]string, f.parts)
	for i, part := range found {
		parts[i] = url.PathEscape(string(part))
	}
	j.IdempotencyKey = f.prefix + ":" + strings.Join(parts, "/")
	return nil
}

// schemaVersion returns the selected field, or else the id in a schema registry's prefix, or nil.
func (f *fields) schemaVersion(r *codecs.Record) []byte {
	var found [1][]byte
	f.schema.Extract(r, found[:])
	if found[0] == nil && len(r.Value) >= 5 && r.Value[0] == 0 {
		return fmt.Appendf(nil, "registry:%d", binary.BigEndian.Uint32(r.Value[1:]))
	}
	return found[0]
}
