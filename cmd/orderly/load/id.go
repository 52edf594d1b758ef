package load

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"strconv"
	"strings"
)

// HotTenant is the tenant that owns the Hot share of the orders.
const HotTenant = "t0"

// An id is a 40-bit number, scrambled so that a store gets no help from sorted
// keys, and reversibly so that checking needs no map.
const (
	idLength   = 8
	idMask     = 1<<(5*idLength) - 1
	idDigits   = "0123456789abcdefghjkmnpqrstvwxyz"
	scramble   = 0x9e3779b97f4a7c15
	unscramble = 0xf1de83e19937733d // the inverse of scramble, modulo 2^64

	orderPrefix = "o-"

	uuidLength = 36
	uuidTail   = 10 // the hex digits that hold the id
)

// OrderID returns the id of order n, counted from 0.
func (s Spec) OrderID(n int64) string {
	var id [uuidLength]byte
	return string(s.appendOrderID(id[:0], n))
}

func (s *Spec) appendOrderID(b []byte, order int64) []byte {
	return s.appendID(b, orderPrefix, order)
}

// appendID writes id n, as a UUID or else as prefix and digits.
func (s *Spec) appendID(b []byte, prefix string, n int64) []byte {
	x := (uint64(n) + mix(s.Seed)) * scramble
	if s.UUIDs {
		r := newRandom(x, int64(len(prefix))) // an event and an order of one number differ
		return appendUUID(b, r.next(), r.next()&^idMask|x&idMask)
	}
	return appendDigits(append(b, prefix...), x)
}

func appendUUID(b []byte, high, low uint64) []byte {
	var id [16]byte
	binary.BigEndian.PutUint64(id[:], high)
	binary.BigEndian.PutUint64(id[8:], low)
	id[6], id[8] = 0x40|id[6]&0x0f, 0x80|id[8]&0x3f // version 4
	for _, part := range [][]byte{id[:4], id[4:6], id[6:8], id[8:10]} {
		b = append(hex.AppendEncode(b, part), '-')
	}
	return hex.AppendEncode(b, id[10:])
}

func appendDigits(b []byte, x uint64) []byte {
	var digits [idLength]byte
	for i := range digits {
		digits[i] = idDigits[x>>(5*(idLength-1-i))&31]
	}
	return append(b, digits[:]...)
}

func (s *Spec) orderNumber(id []byte) (order int64, ok bool) {
	digits, alphabet := bytes.TrimPrefix(id, []byte(orderPrefix)), idDigits
	if s.UUIDs {
		digits, alphabet = id[max(0, len(id)-uuidTail):], idDigits[:16]
	}
	var x uint64
	for _, c := range digits {
		x = x*uint64(len(alphabet)) + uint64(strings.IndexByte(alphabet, c))
	}
	order = int64((x*unscramble - mix(s.Seed)) & idMask)
	var want [uuidLength]byte
	return order, order < s.Orders() && bytes.Equal(id, s.appendOrderID(want[:0], order))
}

func (s *Spec) appendTenant(b []byte, order int64) []byte {
	r := newRandom(s.Seed, ^order)
	if s.Tenants == 1 || r.chance(s.Hot) {
		return append(b, HotTenant...)
	}
	return strconv.AppendInt(append(b, 't'), 1+r.below(int64(s.Tenants-1)), 10)
}

// random is SplitMix64. Unlike math/rand it is free to seed, which lets every
// event draw from a stream of its own.
type random uint64

func newRandom(seed uint64, stream int64) random {
	return random(mix(mix(seed) ^ uint64(stream)))
}

func (r *random) next() uint64 {
	*r += scramble
	return mix(uint64(*r))
}

func (r *random) below(n int64) int64 {
	hi, _ := bits.Mul64(r.next(), uint64(n))
	return int64(hi)
}

func (r *random) chance(p float64) bool {
	return float64(r.next()>>11) < p*(1<<53)
}

func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// shuffled returns where i lands in a permutation of [0, n) chosen by key. It
// stores nothing, so one giant order can be shuffled too: a Feistel network
// permutes the next power of four, and is reapplied until the result fits.
func shuffled(i, n int64, key uint64) int64 {
	half := (bits.Len64(uint64(n-1)) + 1) / 2
	mask := uint64(1)<<half - 1
	for {
		left, right := uint64(i)>>half, uint64(i)&mask
		for round := range uint64(6) {
			left, right = right, left^mix(key+round<<32+right)&mask
		}
		i = int64(left<<half | right)
		if i < n {
			return i
		}
	}
}
