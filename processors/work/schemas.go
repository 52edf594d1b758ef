package work

import (
	"context"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/processors/sink"
)

// ValueJSON returns the job's value as JSON, whether it is JSON, Avro or Protobuf. A handler returns its error as it
// is: a registry that is down then costs the job no attempt, and a value that cannot be read is quarantined.
func (j *Job) ValueJSON() ([]byte, error) { return j.decoder.Value(&j.Record) }

// identify sets a job's idempotency key, and waits for the schema registry if that needs it. The refusal is transient
// only if ctx has ended.
func (r *runner) identify(ctx context.Context, j *job) (refusal *codecs.Refusal) {
	j.decoder = r.fields.decoder
	for range wait.Every(250 * time.Millisecond).Attempts(ctx) {
		refusal = r.fields.identify(j)
		if refusal == nil || !refusal.Transient {
			break
		}
		r.warn("a job cannot be read yet", "record", j.Position, "error", refusal.Message)
	}
	return refusal
}

// decode gives a shipped sink JSON in place of Avro and Protobuf, unless the payloads are said to be binary.
func (r *runner) decode(jobs []*job, events []sink.Event) (err error) {
	if r.Binary || r.Handler != nil || r.Custom != nil || !r.fields.decoder.HasSchemas() {
		return nil
	}
	for i, j := range jobs {
		events[i].Payload, err = r.fields.decoder.Value(&j.Record)
		if err != nil {
			return err
		}
	}
	return nil
}
