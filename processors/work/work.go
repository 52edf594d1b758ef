// Package work runs independent jobs from a share group, in no order and on more workers than there are partitions.
//
// The guarantee is at least once plus idempotence: a job can run again, always with the same idempotency key, and it
// ends done or in quarantine.
package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/stages/worktopics"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/work/internal/share"
)

// Job is one record to work on.
type Job struct {
	// Record is the job as it was first produced, also on a retry, a replay or a migration's copy.
	codecs.Record
	// IdempotencyKey is GROUP:KEY, where KEY is the business key or else the record's origin. It starts with NAME/ if
	// another pipeline had a group of that name first.
	IdempotencyKey string
	// Attempt counts from 1.
	Attempt int

	decoder *codecs.Decoder
}

// Handler does a job, and must return soon after ctx ends. It is called concurrently. Its result is:
//   - nil: the job is acknowledged.
//   - fault.Permanent, or a panic: the job is quarantined.
//   - fault.Fatal: the job is given back, and the worker stops.
//   - any other error: the job is tried again after a backoff. The failure counts towards the attempt limit
//     only while other jobs succeed, or if it is marked with [Counted].
type Handler func(ctx context.Context, job *Job) error

type counted struct{ error }

func (c counted) Unwrap() error { return c.error }

// Counted marks a transient error as the job's own and no outage, so that it always counts towards the attempt limit.
func Counted(err error) error { return counted{err} }

// Causes with which a handler's context ends.
var (
	// ErrLockLost says that another worker may have the job.
	ErrLockLost = share.ErrLockLost
	// ErrTooLong says that the attempt has reached MaxJobTime.
	ErrTooLong = errors.New("the attempt took longer than --max-job-time")
)

// Attempt is the end of one call for one job.
type Attempt struct {
	Key    string `json:"key"`
	Origin string `json:"origin"`
	Number int    `json:"attempt"`
	// Outcome is done, duplicate, failed (it may pass later), rejected or lock_lost.
	Outcome string  `json:"outcome"`
	Error   string  `json:"error,omitempty"`
	Seconds float64 `json:"seconds"`
}

// Team says which workers are meant.
type Team struct {
	pipeline.Address
	Group string `required:"" placeholder:"GROUP" help:"The workers' share group."`
}

// Stage names the workers in the quarantine, and starts the names of their own topics.
func (t Team) Stage() string { return worktopics.Stage(t.Pipeline(), t.Group) }

// Validate reports settings that cannot work, by flag.
func (t Team) Validate() error {
	return errors.Join(t.Check(), catalog.CheckName("--name", t.Pipeline()), catalog.CheckName("--group", t.Group))
}

// Queue is a team and the topic of its jobs.
type Queue struct {
	Team
	pipeline.Creation
	Source    string `required:"" placeholder:"TOPIC" help:"The topic with the jobs."`
	Unordered bool   `help:"Order does not matter, so read a pipeline's sequenced topic anyway."`
}

// Config is a worker's settings. A zero field has the default that its flag has.
type Config struct {
	Queue
	Start Point `placeholder:"POINT" help:"Where a new group starts: oldest (the default), newest, group:GROUP or time:TIME."`

	Sink       sink.Config `embed:"" group:"Destination"`
	Ledger     string      `group:"Destination" placeholder:"URL" help:"postgres://, mysql:// or sqlite: database in which an HTTP sink's keys are registered before each call."`
	AcceptLoss bool        `group:"Destination" help:"Catch a restored database up with the jobs that Kafka still has, although some that it needs are gone."`
	// Handler or Custom takes the place of Sink.
	Handler Handler   `kong:"-"`
	Custom  sink.Sink `kong:"-"`

	KeyFields    []string      `group:"Jobs" name:"key-field" sep:"none" placeholder:"PLACE" help:"Where the business key is: a dotted JSON path, @key or @header:NAME. Repeat it for a key of several parts. The default is the record's origin."`
	SchemaField  string        `group:"Jobs" placeholder:"PLACE" help:"Where the schema version is, for the quarantine (default: schema_version,@header:schema_version)."`
	Binary       bool          `group:"Jobs" help:"The payloads are not JSON."`
	Workers      int           `group:"Jobs" placeholder:"N" help:"Calls at once. The default is what the sink asks for."`
	MaxAttempts  int           `group:"Jobs" default:"5" help:"Failures of a job, while others succeed, after which it is quarantined."`
	Backoff      time.Duration `group:"Jobs" default:"200ms" help:"Wait after a job's first failure. It doubles with each attempt."`
	MaxBackoff   time.Duration `group:"Jobs" default:"10s" help:"Longest such wait."`
	MaxJobTime   time.Duration `group:"Jobs" default:"15m" help:"How long one attempt's lock is renewed before the attempt is cancelled."`
	DrainTimeout time.Duration `group:"Jobs" default:"20s" help:"How long a stop waits for running jobs before it cancels them."`
	SweepEvery   time.Duration `group:"Jobs" default:"5s" help:"How often to look for jobs that the broker gave up on. A job whose receipt takes longer than this runs again."`

	// OnAttempt is called, concurrently, at the end of each attempt.
	OnAttempt func(Attempt) `kong:"-"`
	Meter     metric.Meter  `kong:"-"`
	// Observer's Trace is called for each attempt.
	Observer pipeline.Observer `kong:"-"`
	// Logger defaults to slog's.
	Logger *slog.Logger `kong:"-"`
}

func (c Config) withDefaults() Config {
	c.Sink = c.Sink.ForJobs()
	c.SchemaField = cmp.Or(c.SchemaField, "schema_version,@header:schema_version")
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 5)
	c.Backoff, c.MaxBackoff = cmp.Or(c.Backoff, 200*time.Millisecond), cmp.Or(c.MaxBackoff, 10*time.Second)
	c.MaxJobTime, c.DrainTimeout = cmp.Or(c.MaxJobTime, 15*time.Minute), cmp.Or(c.DrainTimeout, 20*time.Second)
	c.SweepEvery = cmp.Or(c.SweepEvery, 5*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Meter == nil {
		c.Meter = noop.Meter{}
	}
	return c
}

// Validate reports settings that cannot work, by flag.
func (c Config) Validate() error {
	c = c.withDefaults()
	var err error
	switch {
	case c.Source == "":
		err = errors.New("--source is required")
	case c.Workers < 0 || c.Workers > 100_000:
		err = fmt.Errorf("--workers is %d, and must be from 1 to 100000", c.Workers)
	case c.MaxAttempts < 2:
		err = errors.New("--max-attempts must be at least 2, since one failure cannot be told from an outage")
	case min(c.Backoff, c.MaxBackoff, c.MaxJobTime, c.DrainTimeout) < 0:
		err = errors.New("--backoff, --max-backoff, --max-job-time and --drain-timeout must be positive")
	case c.SweepEvery < minSweepEvery:
		err = fmt.Errorf("--sweep-every must be at least %v, or jobs would run again while their receipts are on the way", minSweepEvery)
	}
	_, errSink := c.newSink()
	if c.Sink.Payload != "" {
		errSink = errors.New("a worker sends JSON, or with --binary each payload as it is; drop --sink-payload")
	}
	_, errFields := newFields(c)
	return errors.Join(c.Team.Validate(), err, errSink, errFields, c.Start.Validate())
}
