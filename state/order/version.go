package order

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/orderly/orderly/internal/versions"
)

// Mode says what an event's version means.
type Mode string

const (
	// Dense versions count 1, 2, 3, so a gap shows that an event is missing.
	Dense Mode = "dense"
	// Increasing versions are whole numbers or times that never fall, with gaps and ties.
	Increasing Mode = "increasing"
	// Arrival has no version field: events are numbered as they come.
	Arrival Mode = "arrival"
)

const (
	// maxDigits bounds a version, above all one such as 1e999999999.
	maxDigits = 1024
	// denseDigits keeps dense versions, and the next one, within a SQL bigint.
	denseDigits = 18
	timeLayout  = "2006-01-02T15:04:05.000000000Z"
)

// Canonical returns the one spelling of a version: a whole number without leading zeros, an epoch time without
// trailing ones, or a time in UTC with nine decimals. The result may share text's bytes.
func (m Mode) Canonical(text []byte) ([]byte, error) {
	number, fraction, ok := decimal(text)
	if ok && len(fraction) > 0 {
		ok = len(number) >= versions.FewestEpochDigits && len(number) <= versions.MostEpochDigits
		number = slices.Concat(number, []byte{'.'}, fraction)
	}
	if ok && (m != Dense || len(number) <= denseDigits && len(fraction) == 0) {
		return number, nil
	}
	at, isTime := parseTime(string(text))
	switch {
	case isTime && m == Increasing:
		return at.AppendFormat(nil, timeLayout), nil
	case isTime || ok:
		return nil, errors.New("is a time or has over 18 digits, which needs --versions increasing")
	case m == Dense:
		return nil, errors.New("is not a whole number of zero or more; see --version-field and --versions")
	default:
		return nil, errors.New("is not a whole number of zero or more, an epoch time with decimals, or a time in RFC 3339 or SQL style; see --version-field")
	}
}

func allDigits(text []byte) bool {
	for _, c := range text {
		if c < '0' || c > '9' {
			return false
		}
	}
	return len(text) > 0
}

// decimal reads a number exactly, since floats lose digits. Neither part has a zero to spare.
func decimal(text []byte) (whole, fraction []byte, ok bool) {
	if !allDigits(text) {
		mantissa, exponent, scaled := strings.Cut(strings.ToLower(string(text)), "e")
		before, after, _ := strings.Cut(mantissa, ".")
		shift, err := strconv.ParseInt(exponent, 10, 16)
		text = []byte(before + after)
		if before == "" || !allDigits(text) || scaled && err != nil || shift > maxDigits {
			return nil, nil, false
		}
		point := max(len(before)+int(shift), 0)
		text = append(text, bytes.Repeat([]byte{'0'}, max(point-len(text), 0))...)
		text, fraction = append([]byte{'0'}, text[:point]...), bytes.TrimRight(text[point:], "0")
	}
	for len(text) > 1 && text[0] == '0' {
		text = text[1:]
	}
	return text, fraction, len(text)+len(fraction) <= maxDigits
}

func parseTime(text string) (time.Time, bool) {
	text = strings.ToUpper(strings.Replace(text, " ", "T", 1))
	for _, zone := range [...]string{"Z07:00", "", "Z07", "Z0700", " Z07:00", " Z0700", " UTC"} {
		if at, err := time.Parse("2006-01-02T15:04:05"+zone, text); err == nil {
			at = at.UTC()
			return at, at.Year() >= 0 && at.Year() <= 9999
		}
	}
	return time.Time{}, false
}

// Rank returns ASCII text that sorts bytewise as the canonical versions do. It is empty with arrival
// numbers, which restart when an order expires: there the tie alone decides.
func (m Mode) Rank(version []byte) string {
	if m == Arrival {
		return ""
	}
	n := versions.Width(version)
	return string([]byte{'0' + byte(n/1000), '0' + byte(n/100%10), '0' + byte(n/10%10), '0' + byte(n%10)}) + string(version)
}

// RankIn is [Mode.Rank] for a release in an era, which sorts above every release of an earlier one.
func (m Mode) RankIn(era int64, version []byte) string {
	if era == 0 {
		return m.Rank(version)
	}
	return fmt.Sprintf("%s%0*d%s", versions.EraMark, versions.EraDigits, era, m.Rank(version))
}
