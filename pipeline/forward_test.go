package pipeline_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/test/stagetest"
)

func TestABatchIsForwardedOnlyIfItsHandlersWouldCopyIt(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	producer, err := p.Conn.Franz(kgo.ManualFlushing(), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.SnappyCompression()))
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()
	keys := map[int32][]string{}
	for i := range 20 {
		key := fmt.Sprint("k", i)
		partition := kafka.Murmur2.Partition([]byte(key), 2)
		keys[partition] = append(keys[partition], key)
	}
	a, b, elsewhere := keys[0][0], keys[0][1], keys[1][0]

	var handled atomic.Int64
	good := func(r *formats.Record) bool { return !strings.HasPrefix(string(r.Value), "bad") }
	running := p.Start(stagetest.Graph{Config: p.Config, Graph: goka.DefineGroup(goka.Group(p.Config.Name+".copy"),
		goka.Output(goka.Stream(p.Output), new(codec.Bytes)),
		pipeline.Stream{Topic: p.Source, Forward: pipeline.Forward{Topic: p.Output, Match: good}, Handle: func(c *pipeline.Context) error {
			handled.Add(1)
			r := c.Record()
			if !good(r) {
				return fault.Permanent("bad", errors.New("planted"))
			}
			c.Send(p.Output, r.Key, r.Value, r.Headers)
			return nil
		}}.Edge())})

	for _, batch := range []struct {
		name    string
		records [][2]string
		handled int64
	}{
		{"copies", [][2]string{{a, "1"}, {b, "2"}}, 0},
		{"a key of another partition", [][2]string{{a, "3"}, {elsewhere, "4"}}, 2},
		{"copies again", [][2]string{{a, "5"}, {b, "6"}}, 0},
		{"a record that does not match", [][2]string{{a, "bad"}, {b, "7"}}, 2},
		{"a key that is parked", [][2]string{{a, "8"}, {b, "9"}}, 1},
	} {
		now := time.Now()
		for _, r := range batch.records {
			value := r[1] + strings.Repeat(" ", 200)
			producer.Produce(t.Context(), &kgo.Record{Topic: p.Source, Key: []byte(r[0]), Value: []byte(value), Timestamp: now}, nil)
		}
		if err := producer.Flush(t.Context()); err != nil {
			t.Fatal(err)
		}
		running.Drain()
		if got := handled.Swap(0); got != batch.handled {
			t.Errorf("%s: the handler ran %d times, want %d", batch.name, got, batch.handled)
		}
	}
	var got [2]string
	for _, r := range p.Read(p.Output) {
		got[r.Partition] += strings.TrimSpace(string(r.Value))
	}
	if want := [2]string{"1235679", "4"}; got != want {
		t.Errorf("the output has %q, want %q", got, want)
	}
}
