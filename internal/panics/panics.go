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

// Fault logs what recover returned, and makes it a permanent error. Call it from the deferred function, while the
// stack is still the panic's.
func Fault(log *slog.Logger, record formats.Position, cause any) error {
	log.Error("handler panicked", "record", record, "panic", cause, "stack", string(debug.Stack()))
	return fault.Permanent(Reason, fmt.Errorf("%v", cause))
}
