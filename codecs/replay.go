package codecs

import (
	"bytes"
	"fmt"
	"slices"
)

// headerReplay is the last header of a source record that an operator sends again. It has the record's own origin,
// which tells it from a header that a producer has copied, and may go on with " KEY FINGERPRINT DIGEST".
const headerReplay = "orderly.replay"

// MarkReplay makes r, which e was parsed from, a replay. With a key, the replay keeps that idempotency key and
// stands for e among the order's duplicates, whatever its payload becomes.
func (e *Event) MarkReplay(r *Record, key string) {
	mark := bytes.Clone(e.Origin)
	if key != "" {
		mark = fmt.Appendf(mark, " %s %d %d", key, e.Fingerprint(), e.Digest())
	}
	r.Headers = append(slices.Clip(e.Headers), Header{Key: headerReplay, Value: mark})
}

// readReplay takes the mark of a replay off the source's headers.
func (e *Event) readReplay() {
	last := len(e.Headers) - 1
	if last < 0 || e.Headers[last].Key != headerReplay {
		return
	}
	origin, rest, _ := bytes.Cut(e.Headers[last].Value, []byte{' '})
	if !bytes.Equal(origin, e.Origin) {
		return
	}
	e.Replayed, e.Headers = true, e.Headers[:last:last]
	var key []byte
	original := e.original // a copy keeps e off the heap
	if _, err := fmt.Sscan(string(rest), &key, &original.Fingerprint, &original.Digest); err == nil {
		e.Key, e.original = key, original
	}
}
