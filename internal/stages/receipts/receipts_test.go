package receipts_test

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/test/testenv"
)

func TestASetAgreesWithABitmap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var set receipts.Set
		var bits [80]bool
		for range random.IntN(15) {
			from := random.Int64N(70)
			to := from + random.Int64N(8)
			set = set.With(receipts.Span{From: from, To: to})
			for offset := from; offset < to; offset++ {
				bits[offset] = true
			}
		}
		from, to := random.Int64N(80), random.Int64N(80)
		gaps := set.Missing(from, to)
		var missing int64
		for offset := range int64(len(bits)) {
			lacks := !bits[offset] && from <= offset && offset < to
			if set.Has(offset) != bits[offset] || gaps.Has(offset) != lacks {
				t.Fatalf("offset %d of %v, whose gaps from %d to %d are %v", offset, set, from, to, gaps)
			} else if lacks {
				missing++
			}
		}
		if gaps.Count() != missing || !slices.Equal(gaps, gaps.With()) {
			t.Fatalf("%v, want %d offsets in spans that are apart", gaps, missing)
		}
	}
}

func TestTheLogStaysShortAndWholeAmongManyWriters(t *testing.T) {
	c := testenv.Kafka(t)
	topic := c.Name("receipts")
	c.CreateTopic(topic, 1, nil)
	cluster, err := kafka.Dial(t.Context(), c.Conn)
	check := func(err error) {
		if err != nil {
			t.Error(err)
		}
	}
	check(err)
	if err != nil {
		return
	}
	defer cluster.Close()
	const writers, each, hole = 4, 200, 333
	page, old := receipts.Page{Topic: "jobs", Life: "new"}, receipts.Page{Topic: "jobs", Life: "old"}
	var running sync.WaitGroup
	for w := range int64(writers) {
		running.Go(func() {
			log := receipts.New(cluster, topic)
			log.Note(old, receipts.Span{To: 1000})
			for i := range int64(each) {
				if offset := i*writers + w; offset != hole {
					log.Note(page, receipts.Span{From: offset, To: offset + 1})
				}
				check(log.Flush(t.Context()))
				if i%20 == 19 {
					check(log.Refresh(t.Context()))
					check(log.Shorten(t.Context(), func(p receipts.Page) bool { return p == old }))
				}
			}
		})
	}
	running.Wait()
	log := receipts.New(cluster, topic)
	check(log.Refresh(t.Context()))
	gaps, records := log.Of(page).Missing(0, writers*each), len(c.Read(topic))
	if !slices.Equal(gaps, receipts.Set{{From: hole, To: hole + 1}}) || log.Of(old) != nil || records > each {
		t.Errorf("%d records leave the gaps %v, and %v of the old life", records, gaps, log.Of(old))
	}
}
