package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/pipeline/conn"
)

// Address says which pipeline on which cluster is meant.
type Address struct {
	conn.Config
	Name string `default:"orders" help:"The pipeline's name, which starts the names of its topics and groups."`
}

// Pipeline returns the name, or the default one.
func (a Address) Pipeline() string { return cmp.Or(a.Name, "orders") }

// Creation says whether and how missing topics are made. With NoCreate none is, and ReplicationFactor, if set, is
// their number of replicas.
type Creation catalog.Creation

// Config is how a stage runs. Only Brokers is required; a zero field has the default that its flag has.
type Config struct {
	Address
	Creation
	Retain           time.Duration `group:"Topics" default:"168h" help:"How long internal streams keep records that every stage has read."`
	Compression      string        `group:"Topics" enum:"snappy,lz4,zstd,gzip,none" default:"snappy" help:"Compression of what the stage writes: ${enum}."`
	AcceptPartitions int32         `group:"Topics" placeholder:"N" help:"Accept that an output topic now has N partitions, although keys move between them."`

	StateDir           string        `group:"Runtime" placeholder:"DIR" help:"Where the instance keeps its identity and its copy of the tables. The default is in the user's cache directory."`
	SessionTimeout     time.Duration `group:"Runtime" default:"10s" help:"How long after an instance dies the others take its partitions."`
	TransactionTimeout time.Duration `group:"Runtime" placeholder:"DURATION" help:"How long a transaction may stay open, and so how long a dead instance can block readers. The default is 10s, less if the broker allows less, and more while single records need it."`
	DrainTimeout       time.Duration `group:"Runtime" default:"25s" help:"How long a stop or a rebalance waits for running handlers before it cancels them."`
	Workers            int           `group:"Runtime" placeholder:"N" help:"Handlers that run at once, each key in order. The default is one per partition, or what a sink asks for."`
	WindowRecords      int           `group:"Runtime" default:"50000" help:"Most records that have been started and cannot be committed yet."`
	WindowMiB          int           `group:"Runtime" name:"window-mib" default:"32" help:"MiB that those records may take."`
	CacheMiB           int           `group:"Runtime" name:"cache-mib" default:"64" help:"MiB of table rows to keep in memory."`
	Standbys           int           `group:"Runtime" placeholder:"N" help:"Keep this many warm copies of each table partition on other instances, and let a new instance warm up before it takes partitions."`
	Isolate            []int32       `group:"Runtime" placeholder:"PARTITION" help:"Give these partitions to this instance alone, and no others while another instance can take them."`

	// FNV places keys as plain goka does, not as Java's murmur2 does. A goka application needs it only if
	// there are no rows or records to tell by at its first start.
	FNV bool `kong:"-"`
	// NoTopics runs a graph of Stateless inputs with no topic of its own and no transaction. There is then no
	// quarantine: a record that fails for good blocks its partition.
	NoTopics bool `kong:"-"`
	// OutageLimit, if set, is how long to wait for a destination that rejects everything, before its
	// rejections are quarantined after all, and stay so. It suits an input that ends.
	OutageLimit time.Duration `kong:"-"`
	Observer    Observer      `kong:"-"`
	// Start is where the stage begins in its inputs: oldest, newest, group:GROUP or time:TIME. It is ignored once
	// the stage has committed a record. Empty is oldest, but is refused if the pipeline has trimmed an input.
	Start string `kong:"-"`
	// BeforeRead, if set, runs each time the instance has joined its group, before it reads. Guard, if set, runs
	// then too, and every few seconds after. A fault.Fatal error from either stops the stage.
	BeforeRead, Guard func(context.Context) error `kong:"-"`
	// Logger defaults to slog's.
	Logger *slog.Logger `kong:"-"`

	decoder *payloads.Decoder
}

// withDefaults fills zero fields, and refuses values that cannot work.
func (c Config) withDefaults() (Config, error) {
	c.Name = c.Pipeline()
	c.Compression = cmp.Or(c.Compression, "snappy")
	c.Retain = cmp.Or(c.Retain, 7*24*time.Hour)
	c.SessionTimeout = cmp.Or(c.SessionTimeout, 10*time.Second)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 25*time.Second)
	c.WindowRecords = cmp.Or(c.WindowRecords, 50_000)
	c.WindowMiB = cmp.Or(c.WindowMiB, 32)
	c.CacheMiB = cmp.Or(c.CacheMiB, 64)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.StateDir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return c, fmt.Errorf("--state-dir is required here: %w", err)
		}
		c.StateDir = filepath.Join(cache, "orderly", "state")
	}
	err := c.Validate()
	if err == nil {
		c.decoder, err = payloads.Open(c.Config)
	}
	return c, err
}

// Validate reports settings that are out of range, by flag.
func (c Config) Validate() error {
	return errors.Join(
		c.Check(),
		kafka.CheckCompression(cmp.Or(c.Compression, "snappy")),
		catalog.CheckName("--name", c.Pipeline()),
		catalog.Point(c.Start).Validate(),
		within("--retain", c.Retain, time.Second, 100*365*24*time.Hour),
		within("--session-timeout", c.SessionTimeout, 100*time.Millisecond, time.Hour),
		within("--transaction-timeout", c.TransactionTimeout, 100*time.Millisecond, 24*time.Hour),
		within("--drain-timeout", c.DrainTimeout, time.Millisecond, 24*time.Hour),
		within("--workers", c.Workers, 1, 100_000),
		within("--window-records", c.WindowRecords, 1, 100_000_000),
		within("--window-mib", c.WindowMiB, 1, 1<<20),
		within("--cache-mib", c.CacheMiB, 1, 1<<20),
		within("--standbys", c.Standbys, 1, 16),
		within("--replication-factor", c.ReplicationFactor, 1, 32),
	)
}

func within[T cmp.Ordered](flag string, value, low, high T) error {
	var unset T
	if value != unset && (value < low || value > high) {
		return fmt.Errorf("%s is %v, and must be from %v to %v", flag, value, low, high)
	}
	return nil
}
