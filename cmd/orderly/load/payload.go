package load

import (
	"bytes"
	"strconv"
	"time"
)

const (
	versionField = `"version":`
	sentField    = `"sent_us":`

	noiseLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"

	// The most bytes that each optional part of a payload needs.
	dataRoom     = len(`,"type":"delivered","data":{"cents":99999,"note":""}}`)
	customerRoom = len(`,"customer":"c-01234567","note":""}}`)
	itemRoom     = len(`,"items":[{"sku":"01234567","qty":9}],"note":""}}`)
)

var (
	types = [...]string{"created", "priced", "reserved", "paid", "picked", "packed", "shipped", "delivered"}
	words = [...]string{
		"leave ", "at ", "the ", "door ", "call ", "before ", "noon ", "gift ",
		"wrap ", "fragile ", "ring ", "twice ", "back ", "gate ", "no ", "invoice ",
	}
)

// appendPayload writes an event. Its bytes follow from the arguments alone, so
// a checker can write them again. Events too small for type and data omit them.
func (s *Spec) appendPayload(b []byte, e ref) []byte {
	var room [len(versionField) + 20]byte
	version := strconv.AppendInt(append(room[:0], `,`+versionField...), e.version, 10)
	if s.VersionLast {
		b = s.appendFields(b, e, nil, s.Size-len(version))
		return append(append(b[:len(b)-1], version...), '}')
	}
	return s.appendFields(b, e, version, s.Size)
}

// appendFields writes an object of the given size, with version after the ids.
func (s *Spec) appendFields(b []byte, e ref, version []byte, size int) []byte {
	end := len(b) + size
	number := e.order*s.PerOrder + e.version - 1
	b = s.appendID(append(b, `{"event_id":"`...), "", number)
	b = s.appendTenant(append(b, `","tenant_id":"`...), e.order)
	b = s.appendOrderID(append(b, `","order_id":"`...), e.order)
	b = append(append(b, '"'), version...)
	b = strconv.AppendInt(append(b, `,`+sentField...), e.sent, 10)
	if end-len(b) < dataRoom {
		return append(b, '}')
	}

	r := newRandom(s.Seed, number)
	b = append(append(b, `,"type":"`...), types[(e.version-1)%int64(len(types))]...)
	b = strconv.AppendInt(append(b, `","data":{"cents":`...), r.below(100_000), 10)
	if end-len(b) >= customerRoom+uuidLength || end-len(b) >= customerRoom && !s.UUIDs {
		b = append(s.appendID(append(b, `,"customer":"`...), "c-", ^e.order), '"')
	}
	if end-len(b) >= itemRoom && !s.Noise {
		b = append(b, `,"items":`...)
		for separator := byte('['); separator == '[' || end-len(b) >= itemRoom; separator = ',' {
			b = appendDigits(append(append(b, separator), `{"sku":"`...), r.next())
			b = append(append(b, `","qty":`...), byte('1'+r.below(9)), '}')
		}
		b = append(b, ']')
	}
	b = append(b, `,"note":"`...)
	end -= len(`"}}`)
	for s.Noise && len(b) < end {
		b = append(b, noiseLetters[r.below(int64(len(noiseLetters)))])
	}
	for len(b) < end {
		word := words[r.below(int64(len(words)))]
		b = append(b, word[:min(len(word), end-len(b))]...)
	}
	return append(b, `"}}`...)
}

// SentAt returns when an event produced at a set Rate was due to be sent. Taking
// the due time means that a stalled producer shows up as latency.
func SentAt(value []byte) time.Time {
	return time.UnixMicro(numberAfter(value, sentField))
}

// numberAfter returns the digits that follow field, or 0 if there are none.
func numberAfter(value []byte, field string) (n int64) {
	_, rest, _ := bytes.Cut(value, []byte(field))
	for _, c := range rest {
		if c < '0' || c > '9' {
			break
		}
		n = n*10 + int64(c-'0')
	}
	return n
}
