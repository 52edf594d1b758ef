package formats

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
)

// A named timer is two rows. One lists the timers of its ordering key. The other is in an index that sorts by time,
// so that a lane keeps no pending timer in memory.
const (
	timersPrefix = RuntimePrefix + "T"
	// DuePrefix starts the keys of the index.
	DuePrefix = RuntimePrefix + "D"
)

// TimerOffset is the offset of the record that stands for a timer that fires, as a queue or the quarantine may show
// it. Its timestamp is the timer's time, and [DecodeDue] reads its value.
const TimerOffset = -1

// Timer is a pending timer of an ordering key. At is in Unix milliseconds.
type Timer struct {
	Name string
	At   int64
}

// AppendTimersKey appends the table key of the row that lists an ordering key's timers.
func AppendTimersKey(dst, key []byte) []byte { return append(append(dst, timersPrefix...), key...) }

// Setting says that a key's timer of one name was set or cancelled at an event time, Since.
type Setting struct {
	Timer
	Since int64
}

// Cancelled is the At of a [Setting] that will not fire.
const Cancelled = math.MaxInt64

// EncodeSettings returns the row that lists a key's timers, which is nil for none.
func EncodeSettings(settings []Setting) []byte {
	if len(settings) == 0 {
		return nil
	}
	row := append(make([]byte, 0, 24), format)
	for _, s := range settings {
		row = kbin.AppendVarlong(kbin.AppendVarlong(kbin.AppendVarintString(row, s.Name), s.At), s.At-s.Since)
	}
	return row
}

// DecodeSettings reverses [EncodeSettings].
func DecodeSettings(row []byte) (settings []Setting, err error) {
	if row == nil {
		return nil, nil
	}
	err = decode("timers", row, func(in *kbin.Reader) {
		for len(in.Src) > 0 && in.Ok() {
			timer := Timer{in.VarintString(), in.Varlong()}
			settings = append(settings, Setting{timer, timer.At - in.Varlong()})
		}
	})
	return settings, err
}

// DecodeTimers returns the timers of such a row that are still to fire.
func DecodeTimers(row []byte) (timers []Timer, err error) {
	settings, err := DecodeSettings(row)
	for _, s := range settings {
		if s.At != Cancelled {
			timers = append(timers, s.Timer)
		}
	}
	return timers, err
}

// Due is an entry of the index.
type Due struct {
	Timer
	Key []byte
	// Unlisted is true for a timer that its key no longer lists, because it is quarantined or the list was full. It
	// fires all the same.
	Unlisted bool
}

// Append appends the entry. After DuePrefix, that is its table key.
func (d *Due) Append(dst []byte) []byte {
	dst = kbin.AppendBool(AppendMillis(dst, d.At), d.Unlisted)
	return append(kbin.AppendVarintString(dst, d.Name), d.Key...)
}

// DecodeDue reverses [Due.Append]. The key shares the bytes.
func DecodeDue(data []byte) (d Due, err error) {
	in := kbin.Reader{Src: data}
	d.At, d.Unlisted, d.Name = readMillis(&in), in.Bool(), in.VarintString()
	if !in.Ok() {
		return d, decode("timer", nil, nil)
	}
	d.Key = in.Src
	return d, nil
}

// EncodeSetAt returns the value of an index row: when the timer was set, by the clock, in Unix milliseconds.
func EncodeSetAt(millis int64) []byte { return encodeNumber(millis) }

// DecodeSetAt reverses [EncodeSetAt].
func DecodeSetAt(row []byte) (int64, error) { return decodeNumber("timer", row) }

func encodeNumber(n int64) []byte { return kbin.AppendVarlong(append(make([]byte, 0, 8), format), n) }

func decodeNumber(what string, row []byte) (n int64, err error) {
	err = decode(what, row, func(in *kbin.Reader) { n = in.Varlong() })
	return n, err
}

const signBit = 1 << 63

// AppendMillis appends a time so that earlier ones sort first.
func AppendMillis(dst []byte, millis int64) []byte {
	return binary.BigEndian.AppendUint64(dst, uint64(millis)^signBit)
}

func readMillis(in *kbin.Reader) int64 { return int64(uint64(in.Int64()) ^ signBit) }

// QueueOf returns the key of the queue whose head a table key names, and reports false for any other row.
func QueueOf(tableKey []byte) (kind QueueKind, key []byte, ok bool) {
	rest, ok := bytes.CutPrefix(tableKey, []byte(RuntimePrefix+"q"))
	if !ok || len(rest) == 0 {
		return 0, nil, false
	}
	return QueueKind(rest[0]), rest[1:], true
}
