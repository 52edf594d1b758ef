//go:build !linux

package sink

import (
	"syscall"
	"time"
)

// limitUnacknowledged needs Linux.
func limitUnacknowledged(syscall.RawConn, time.Duration) {}
