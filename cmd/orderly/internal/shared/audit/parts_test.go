package audit

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/topology"
)

func TestSorterMergesItsRuns(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, n := range []int{0, 1, 64, 5000} {
		s := newSorter(t.TempDir(), originOf, withinOrigin)
		s.limit = 64
		var want, got []fact
		for i := range n {
			want = append(want, fact{origin: origin(random.IntN(500)), place: uint64(n - i)})
			s.add(want[i])
		}
		slices.SortFunc(want, func(a, b fact) int { return cmp.Or(cmp.Compare(a.origin, b.origin), cmp.Compare(a.place, b.place)) })
		if err := s.each(t.Context(), func(f *fact) { got = append(got, *f) }); err != nil || !slices.Equal(got, want) {
			t.Errorf("%d facts came back as %d, or out of order: %v", n, len(got), err)
		}
		s.close()
	}
}

func TestVersionsSort(t *testing.T) {
	for _, rising := range [][]string{
		{"0", "9", "10", "9999999999999999999", "10000000000000000000", "1000000000000000000000001", "1000000000000000000000002"},
		{"2026-01-01T00:00:00.000000001Z", "2026-01-01T00:00:00.000000002Z", "2027-01-01T00:00:00.000000000Z"},
	} {
		for i := 1; i < len(rising); i++ {
			if versionOf([]byte(rising[i-1])).compare(versionOf([]byte(rising[i]))) >= 0 {
				t.Errorf("%s is not below %s", rising[i-1], rising[i])
			}
		}
	}
}

func TestJSONHashFollowsTheValue(t *testing.T) {
	var h jsonHasher
	seen := map[uint64]string{}
	for _, same := range [][]string{
		{`{"a":1,"b":[true,null]}`, `{ "b": [true, null], "a": 0, "\u0061": 1.0 }`},
		{`{"a":1,"b":[null,true]}`}, {`{"b":1,"a":[true,null]}`}, {`{}`}, {`[]`}, {`"100"`},
		{`100`, `1e2`, `1000E-1`}, {`-100`}, {`10`}, {`0.05`, `5e-2`}, {`0`, `-0.0`},
		{`9007199254740992`}, {`9007199254740993`},
	} {
		sum := h.hash([]byte(same[0]))
		if other, ok := seen[sum]; ok {
			t.Errorf("%s hashes as %s", same[0], other)
		}
		seen[sum] = same[0]
		for _, text := range same[1:] {
			if h.hash([]byte(text)) != sum {
				t.Errorf("%s differs from %s", text, same[0])
			}
		}
	}
}

func TestAGapNeedsAReason(t *testing.T) {
	parser, err := codecs.Schema{}.Parser()
	if err != nil {
		t.Fatal(err)
	}
	for skips, want := range []int64{2, 1, 0} {
		a := account{pass: &pass{routes: make([]route, 1), parser: parser, source: &topology.Source{}}}
		a.count(&fact{kind: inOutput, version: versionOf([]byte("2"))})
		a.count(&fact{kind: inOutput, version: versionOf([]byte("4")), place: 1})
		a.count(&fact{kind: skipped, place: uint64(skips)})
		a.checkGaps()
		if a.Jumped != want {
			t.Errorf("with %d skipped, %d versions were jumped, want %d", skips, a.Jumped, want)
		}
	}
}
