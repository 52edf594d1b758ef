package lifecycle

import (
	"context"
	"sync/atomic"
)

// Shutdown is the three steps by which a session ends. Each is a context, and they end in this order.
type Shutdown struct {
	// Admitting ends when no more tasks may enter the windows.
	Admitting context.Context
	// Starting ends when no more tasks may start.
	Starting context.Context
	// Handlers ends when no more tasks may finish. It is the context that handlers get.
	Handlers context.Context

	stopAdmitting, stopStarting, cancelHandlers context.CancelFunc
	cause                                       atomic.Pointer[error]
}

// NewShutdown returns a shutdown that takes its first step when generation ends.
func NewShutdown(generation context.Context) *Shutdown {
	s := new(Shutdown)
	s.Admitting, s.stopAdmitting = context.WithCancel(generation)
	s.Handlers, s.cancelHandlers = context.WithCancel(context.WithoutCancel(generation))
	s.Starting, s.stopStarting = context.WithCancel(s.Handlers)
	return s
}

// Stop takes the first step because of err. Running tasks still finish and commit.
func (s *Shutdown) Stop(err error) {
	s.cause.CompareAndSwap(nil, &err)
	s.stopAdmitting()
}

// StopStarting takes the steps up to the second.
func (s *Shutdown) StopStarting() {
	s.stopAdmitting()
	s.stopStarting()
}

// CancelHandlers takes all the steps.
func (s *Shutdown) CancelHandlers() {
	s.stopAdmitting()
	s.cancelHandlers()
}

// Fail takes all the steps at once, because of err.
func (s *Shutdown) Fail(err error) {
	s.Stop(err)
	s.CancelHandlers()
}

// Cause returns the first error given to Stop or Fail, or nil.
func (s *Shutdown) Cause() error {
	if cause := s.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}
