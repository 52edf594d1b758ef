package load

import (
	"bytes"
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
)

// OrderID returns the id of order n, counted from 0.
func (s Spec) OrderID(n int64) string {
	var id [len(orderPrefix) + idLength]byte
	return string(s.appendOrderID(id[:0], n))
}

func (s *Spec) appendOrderID(b []byte, order int64) []byte {
	return s.appendID(append(b, orderPrefix...), order)
}

func (s *Spec) appendID(b []byte, n int64) []byte {
	return appendDigits(b, (uint64(n)+mix(s.Seed))*scramble)
}

func appendDigits(b []byte, x uint64) []byte {
	var digits [idLength]byte
	for i := range digits {
		digits[i] = idDigits[x>>(5*(idLength-1-i))&31]
	}
	return append(b, digits[:]...)
}

func (s *Spec) orderNumber(id []byte) (order int64, ok bool) {
	digits, ok := bytes.CutPrefix(id, []byte(orderPrefix))
	if !ok || len(digits) != idLength {
		return 0, false
	}
	var x uint64
	for _, c := range digits {
		digit := strings.IndexByte(idDigits, c)
		if digit < 0 {
			return 0, false
		}
		x = x<<5 | uint64(digit)
	}
	order = int64((x*unscramble - mix(s.Seed)) & idMask)
	return order, order < s.Orders()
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
