package pipeline_test

import (
	"testing"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/pipeline"
)

// BenchmarkCall times calling one callback directly and through a goka.Processor.
func BenchmarkCall(b *testing.B) {
	for name, input := range map[string]func(goka.Stream, goka.Codec, goka.ProcessCallback) goka.Edge{"pipeline.Input": pipeline.Input, "goka.Input": goka.Input} {
		b.Run(name, func(b *testing.B) {
			tester, err := pipeline.NewTester(b.Context(), goka.DefineGroup("g", input("in", new(codec.Bytes), func(goka.Context, any) {})))
			for record := (codecs.Record{Key: []byte("k"), Value: make([]byte, 240)}); err == nil && b.Loop(); {
				err = tester.Consume("in", record)
			}
			if err != nil {
				b.Fatal(err)
			}
		})
	}
}
