package formats

import (
	"bytes"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
)

const (
	// WindowPrefix starts the keys of the rows of open windows. Their values are JSON, as pipeline.Result has it.
	WindowPrefix = RuntimePrefix + "W"
	closedPrefix = RuntimePrefix + "C"
	// windowOrderPrefix starts a window's ordering key, which must not be one of the runtime's.
	windowOrderPrefix = "\x00window/"
)

// Window names one window of one key.
type Window struct {
	// Aggregate is the topic that gets its result.
	Aggregate, Key string
	// Start and End are in Unix milliseconds. Both are zero for a running total.
	Start, End int64
}

// AppendWindowsOf appends what the table keys of a key's windows start with. They sort by their starts, which
// follow as [AppendMillis] writes them.
func AppendWindowsOf(dst []byte, aggregate, key string) []byte {
	return appendWindowsOf(append(dst, WindowPrefix...), aggregate, key)
}

// The key's NULs are escaped, so that keys sort as their text does.
func appendWindowsOf(dst []byte, aggregate, key string) []byte {
	dst = append(append(dst, aggregate...), 0)
	for i := range len(key) {
		dst = append(dst, key[i])
		if key[i] == 0 {
			dst = append(dst, 0xFF)
		}
	}
	return append(dst, 0, 1)
}

func (w *Window) append(dst []byte) []byte {
	return AppendMillis(AppendMillis(appendWindowsOf(dst, w.Aggregate, w.Key), w.Start), w.End)
}

// AppendRowKey appends the window's table key.
func (w *Window) AppendRowKey(dst []byte) []byte { return w.append(append(dst, WindowPrefix...)) }

// AppendOrderingKey appends the key that the window's timer, queue and quarantine entries are under.
func (w *Window) AppendOrderingKey(dst []byte) []byte {
	return w.append(append(dst, windowOrderPrefix...))
}

// IsWindowKey reports whether an ordering key is a window's.
func IsWindowKey(key []byte) bool { return bytes.HasPrefix(key, []byte(windowOrderPrefix)) }

// WindowOf reads a window's table key or ordering key, and reports false for any other.
func WindowOf(key []byte) (w Window, ok bool) {
	rest, ok := bytes.CutPrefix(key, []byte(windowOrderPrefix))
	if !ok {
		rest, ok = bytes.CutPrefix(key, []byte(WindowPrefix))
	}
	if !ok {
		return w, false
	}
	aggregate, rest, _ := bytes.Cut(rest, []byte{0})
	escaped, rest, _ := bytes.Cut(rest, []byte{0, 1})
	in := kbin.Reader{Src: rest}
	w = Window{string(aggregate), string(bytes.ReplaceAll(escaped, []byte{0, 0xFF}, []byte{0})), readMillis(&in), readMillis(&in)}
	return w, in.Ok() && len(in.Src) == 0
}

// AppendClosedKey appends the table key of the row with the end of the last window that an aggregate has closed in
// the partition.
func AppendClosedKey(dst []byte, aggregate string) []byte {
	return append(append(dst, closedPrefix...), aggregate...)
}

// EncodeClosed returns that row.
func EncodeClosed(end int64) []byte { return encodeNumber(end) }

// DecodeClosed reverses [EncodeClosed]. No row is before all time.
func DecodeClosed(row []byte) (end int64, err error) {
	if row == nil {
		return math.MinInt64, nil
	}
	return decodeNumber("closed windows", row)
}

// Partial is what some events of one input partition add to a window. It is a record of a stage's regroup topic.
type Partial struct {
	Window Window
	// Newest is the latest event time among them, in Unix milliseconds.
	Newest int64
	// Topic, Partition and Offsets say where the events stand.
	Topic     string
	Partition int32
	Offsets   []int64
	// Value is their merged value, as JSON.
	Value []byte
}

// Append appends the record's value. It starts with the window's ordering key.
func (p *Partial) Append(dst []byte) []byte {
	dst = kbin.AppendVarintBytes(append(dst, format), p.Window.AppendOrderingKey(nil))
	dst = kbin.AppendVarintBytes(kbin.AppendVarlong(dst, p.Newest), p.Value)
	dst = kbin.AppendVarint(kbin.AppendVarintString(dst, p.Topic), p.Partition)
	last := int64(0)
	for _, offset := range p.Offsets {
		dst, last = kbin.AppendVarlong(dst, offset-last), offset
	}
	return dst
}

// PartialKey returns the ordering key in what [Partial.Append] wrote.
func PartialKey(value []byte) []byte {
	return (&kbin.Reader{Src: value[min(len(value), 1):]}).VarintBytes()
}

// DecodePartial reverses [Partial.Append]. The value shares the bytes.
func DecodePartial(data []byte) (p Partial, err error) {
	named := false
	err = decode("partial sum", data, func(in *kbin.Reader) {
		p.Window, named = WindowOf(in.VarintBytes())
		p.Newest, p.Value, p.Topic, p.Partition = in.Varlong(), in.VarintBytes(), in.VarintString(), in.Varint()
		for offset := int64(0); len(in.Src) > 0 && in.Ok(); {
			offset += in.Varlong()
			p.Offsets = append(p.Offsets, offset)
		}
	})
	if !named {
		return p, decode("partial sum", nil, nil)
	}
	return p, err
}
