package order

import (
	"testing"

	"github.com/orderly/orderly/internal/versions"
)

func TestEpochTimesWithDecimalsSortAmongWholeOnes(t *testing.T) {
	var last []byte
	for _, c := range [][2]string{
		{"999999999.999", "999999999.999"}, {"1700000000.000", "1700000000"}, {"1700000000.000001", "1700000000.000001"},
		{"1.70000000025e9", "1700000000.25"}, {"1700000000.50", "1700000000.5"}, {"1700000001", "1700000001"}, {"1700000001000.5", "1700000001000.5"},
	} {
		version, err := Increasing.Canonical([]byte(c[0]))
		if string(version) != c[1] || err != nil {
			t.Fatalf("%s: got %s, %v; want %s", c[0], version, err, c[1])
		}
		if versions.Compare(last, version) >= 0 || Increasing.Rank(last) >= Increasing.Rank(version) {
			t.Errorf("%s does not sort before %s", last, version)
		}
		last = version
	}
	if _, err := Increasing.Canonical([]byte("1.10")); err == nil {
		t.Error("1.10 is accepted, although it may come after 1.9")
	}
	if _, err := Dense.Canonical([]byte("1700000000.5")); err == nil {
		t.Error("a dense version may have decimals")
	}
}
