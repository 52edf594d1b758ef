package catalog

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/formats"
)

func TestTheLedgerTakesRecordsInAnyOrderAndTwice(t *testing.T) {
	at := time.UnixMilli(1777636800123).UTC()
	records := []formats.Quarantined{
		{ID: "open"}, {ID: "open"}, {ID: "skip", Repair: formats.Command}, {ID: "no entry", Repair: formats.Discard},
		{ID: "replayed"}, {ID: "replayed"}, {ID: "replayed", Repair: formats.Replay, At: at},
		{ID: "discarded"}, {ID: "discarded", Repair: formats.Discard, At: at}, {ID: "discarded", Repair: formats.Discard, At: at},
	}
	want := map[string]Repaired{"open": {}, "skip": {}, "replayed": {formats.Replay, at}, "discarded": {formats.Discard, at}}
	for seed := range uint64(100) {
		var ledger Ledger
		firsts := 0
		for _, i := range rand.New(rand.NewPCG(seed, 0)).Perm(len(records)) {
			if ledger.Add(&records[i]) {
				firsts++
			}
		}
		if ledger.Open() != 1 || firsts != 7 {
			t.Fatalf("seed %d: %d open, and %d records were new", seed, ledger.Open(), firsts)
		}
		for id, repaired := range want {
			if got := ledger.Repaired(id); got != repaired {
				t.Fatalf("seed %d: %s is %v, want %v", seed, id, got, repaired)
			}
		}
	}
}
