// Package pipeline runs goka group graphs exactly once, and in parallel by key.
//
// A stage's emits, table writes and input offsets commit in one Kafka transaction, so a read-committed reader
// sees the effects of each input record once, and each key's in input order. Effects outside Kafka are at least
// once and made idempotent by the handler.
//
// Any goka graph runs unchanged, one record at a time per partition. Inputs declared with [Input], [Typed] or
// [Stream] are called without goka's channels and can run in parallel: see [Config.Workers].
//
// A handler that fails is retried with backoff. After a panic or an error marked with fault.Permanent, the
// record goes to the pipeline's quarantine, and later records of its key wait in the table until an operator
// repairs it. Other keys go on either way.
package pipeline
