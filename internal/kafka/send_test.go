package kafka

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/test/testenv"
)

// writeMuch makes two writes that do not wait, each of more batches than can be in flight.
func (r *writerRig) writeMuch(w *Writer) (written []formats.Record, err error) {
	r.flow.allowance.Store(maxAllowance)
	for write := range 2 {
		var records []formats.Record
		for i := range maxInFlight + 2 {
			records = append(records, formats.Record{Key: fmt.Append(nil, write, i), Value: text(batchBytes * 2 / 3)})
		}
		written, err = append(written, records...), errors.Join(err, w.Write(r.t.Context(), []*Outbox{outbox(1, records...)}))
	}
	return written, err
}

func TestBatchesInFlightArriveInOrder(t *testing.T) {
	t.Parallel()
	r := newWriterRig(t, testenv.Kafka(t))
	w := r.writer()
	var all []formats.Record
	for range 2 {
		written, err := r.writeMuch(w)
		r.must(err)
		if w.flight == nil {
			t.Error("the write has waited")
		}
		r.must(r.commit(w, 1))
		all = append(all, written...)
	}
	expectRecords(t, r.Read(r.topic.Name), all)
}

func TestAFailureAmongBatchesInFlightNeitherLosesNorRepeats(t *testing.T) {
	t.Parallel()
	for _, code := range []*kerr.Error{nil, kerr.NotLeaderForPartition, kerr.NotEnoughReplicasAfterAppend} {
		for _, nth := range []int32{1, 3, maxInFlight} {
			t.Run(fmt.Sprint(code, nth), func(t *testing.T) {
				t.Parallel()
				r := newWriterRig(t, testenv.Embedded(t))
				w := r.writer()
				r.must(r.transact(w, 1))
				var seen atomic.Int32
				r.Fake.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
					if seen.Add(1) != nth {
						return nil, nil, false
					} else if code == nil {
						return nil, io.EOF, true
					}
					r.fail(kmsg.Produce, code)
					return nil, nil, false
				})
				written, err := r.writeMuch(w)
				r.must(err)
				r.must(r.commit(w, 2))
				expectRecords(t, slices.DeleteFunc(r.Read(r.topic.Name), func(r *kgo.Record) bool { return string(r.Value) == "1" }), written)
			})
		}
	}
}

func TestTheErrorOfAWriteThatDidNotWaitStopsTheCommit(t *testing.T) {
	t.Parallel()
	r := newWriterRig(t, testenv.Embedded(t))
	w := r.writer()
	r.must(r.transact(w, 1))
	r.flow.allowance.Store(maxAllowance)
	r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidRecord})
	r.must(w.Write(t.Context(), []*Outbox{outbox(1, formats.Record{Value: text(batchBytes)})}))
	if err := r.commit(w, 2); !errors.Is(err, kerr.InvalidRecord) {
		t.Errorf("got %v", err)
	}
	w.Close()
	r.expect("1", 1)
}
