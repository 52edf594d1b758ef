// Package versions reads and compares the canonical versions and the ranks that package order writes.
package versions

import (
	"bytes"
	"cmp"
	"strings"
)

func isTime(version []byte) bool { return len(version) > 0 && version[len(version)-1] == 'Z' }

// SameKind reports whether two canonical versions are both numbers or both times.
func SameKind(a, b []byte) bool { return isTime(a) == isTime(b) }

// Compare orders two canonical versions of one kind. Times all have one length.
func Compare(a, b []byte) int { return cmp.Or(cmp.Compare(Width(a), Width(b)), bytes.Compare(a, b)) }

// Width returns a canonical version's length, without the decimals of a number. Versions of one width sort bytewise.
func Width(version []byte) int {
	if len(version) > FewestEpochDigits && !isTime(version) {
		if point := bytes.IndexByte(version, '.'); point >= 0 {
			return point
		}
	}
	return len(version)
}

// A version may have decimals only if its whole part is as long as an epoch time in seconds or milliseconds. A
// shorter one, such as 1.10, may not be a number at all.
const (
	FewestEpochDigits = 9
	MostEpochDigits   = 15
)

// EraMark starts the rank of a version in a later era than the first. It sorts above every digit.
const EraMark = "E"

// EraDigits is how many digits of the era follow [EraMark].
const EraDigits = 19

// EraOf returns the era in a rank.
func EraOf(rank string) int64 {
	digits, marked := strings.CutPrefix(rank, EraMark)
	if !marked || len(digits) < EraDigits {
		return 0
	}
	return int64(Number([]byte(digits[:EraDigits])))
}

// Number returns the value of a canonical dense or arrival version.
func Number(version []byte) (n uint64) {
	for _, c := range version {
		n = n*10 + uint64(c-'0')
	}
	return n
}
