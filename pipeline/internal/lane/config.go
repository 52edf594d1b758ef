// Package lane runs a stage's handlers on the partitions that one session owns.
//
// A [Lane] joins the pure parts: it admits records to a window, gives runnable tasks to the scheduler, keeps the
// durable queues, and offers what is behind its watermark to the committer. It never talks to Kafka, and takes its
// clock, goroutines and randomness from an [Env], so the simulation runs the same code as production.
package lane

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/internal/committer"
	"github.com/orderly/orderly/pipeline/internal/lifecycle"
	"github.com/orderly/orderly/pipeline/internal/stats"
)

// Handler runs one attempt at a task.
type Handler func(*Task) error

// Graph is what the lanes read, run and write. pipeline.Stream describes the optional parts.
type Graph struct {
	Group string
	// Inputs end with [RepairInput].
	Inputs []Input
	// Outputs start with the table and the quarantine.
	Outputs []Output

	Scope     func(dst, key []byte) []byte
	Gate      Gate
	Deliver   func(ctx context.Context, batch []formats.Record) error
	Batch     int
	Wake      Handler
	WakeAfter time.Duration
	Command   Handler
	// Combine turns the shares of a partition into records, and cannot fail. The lane is locked during the call.
	Combine func(partition int32, shares []Share, out *kafka.Packed)

	timing *Timing
}

// Input is a topic with its handler.
type Input struct {
	Topic     string
	Handle    Handler
	OrderBy   func(dst []byte, r *formats.Record) []byte
	Stateless bool
	// Time, if set, returns a record's event time.
	Time func(*Task) (time.Time, error)
	// Gated is true if the input's records pass the graph's gate.
	Gated   bool
	Forward *Forward
	// Owner is that of pipeline.Stream.
	Owner func(*formats.Record) (order, tenant []byte)
}

// Output is a topic that handlers or the runtime write.
type Output struct {
	Topic      string
	Partitions int32
	// Limit is the topic's max.message.bytes.
	Limit     int
	Compacted bool
}

// The indexes of the outputs that every graph has, and of the first that it declares itself.
const (
	TableOutput = iota + committer.TableOutput
	QuarantineOutput
	GraphOutputs
)

// Gate is pipeline.Gate.
type Gate interface {
	Limiting() bool
	Name(dst []byte, r *formats.Record) []byte
	Take(name []byte, share float64) time.Duration
}

// Input returns the index of a topic among the inputs, or -1.
func (g *Graph) Input(topic string) int {
	return slices.IndexFunc(g.Inputs, func(in Input) bool { return in.Topic == topic })
}

func (g *Graph) repairs() int { return len(g.Inputs) - 1 }

func (g *Graph) scopeOf(dst, key []byte) []byte {
	if g.Scope == nil || string(key) == looseKey {
		return append(dst, key...)
	}
	return g.Scope(dst, key)
}

func (in *Input) orderingKey(dst []byte, r *formats.Record) []byte {
	if in.OrderBy == nil {
		return append(dst, r.Key...)
	}
	return in.OrderBy(dst, r)
}

// Config is how the lanes of one session run.
type Config struct {
	Graph Graph
	// Workers is shared by all lanes. With zero, each lane runs one task at a time.
	Workers int
	// WindowRecords and WindowBytes bound all the windows together.
	WindowRecords, WindowBytes int64
	// NoQuarantine makes a record that fails for good block its partition.
	NoQuarantine bool
	// OutageLimit, if set, is the longest time to wait for a destination that rejects everything.
	OutageLimit time.Duration

	// Erased is nil if nothing is. The tables must have none of it.
	Erased *erasure.Set

	Env      Env
	Shutdown *lifecycle.Shutdown
	Backlog  *committer.Backlog
	Counters *stats.Counters
	Log      *slog.Logger
	// SetPaused stops or resumes the fetching of a partition's inputs. The lane is locked during the call.
	SetPaused func(partition int32, paused bool)
	// Trace and Latency are those of pipeline.Observer, and may be nil.
	Trace   func(ctx context.Context, group string, r *formats.Record) (context.Context, func(error))
	Latency func(group string, age time.Duration)
}

// Env is all that makes one run of the lanes differ from another.
type Env struct {
	Now func() time.Time
	// Go starts a goroutine, and AfterFunc does so after a delay.
	Go        func(run func())
	AfterFunc func(delay time.Duration, run func())
	// Sleep waits, or returns an error when ctx ends.
	Sleep func(ctx context.Context, d time.Duration) error
	// Random returns a number from zero up to, but not including, n.
	Random func(n int64) int64
}

// RealEnv returns the environment of production.
func RealEnv() Env {
	return Env{
		Now:       time.Now,
		Go:        func(run func()) { go run() },
		AfterFunc: func(delay time.Duration, run func()) { time.AfterFunc(delay, run) },
		Sleep:     wait.Sleep,
		Random:    rand.Int64N,
	}
}
