// Package panics turns a handler's panic into the failure of one record.
package panics

import (
	"fmt"
	"log/slog"
	"runtime/debug"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
)

// Reason is the quarantine's reason code for a panic.
const Reason = "handler_panic"

// Retry is the panic of a function that has no error to return, and needs a service that gave no answer. The record is
// not to blame, and is tried again.
type Retry struct{ Err error }

// Fault logs what recover returned, and makes it a permanent error, unless it is a [Retry]. Call it from the deferred
// function, while the stack is still the panic's.
func Fault(log *slog.Logger, record formats.Position, cause any) error {
	if retry, ok := cause.(Retry); ok {
		return retry.Err
	}
	log.Error("handler panicked", "record", record, "panic", cause, "stack", string(debug.Stack()))
	return fault.Permanent(Reason, fmt.Errorf("%v", cause))
}
