package sink

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// limitUnacknowledged ends a connection whose peer acknowledges no data for that long. Keep-alives cover only a
// connection with nothing to send.
func limitUnacknowledged(conn syscall.RawConn, limit time.Duration) {
	// A kernel that refuses leaves the request's own limit.
	_ = conn.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds()))
	})
}
