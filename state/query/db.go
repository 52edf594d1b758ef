// Package query answers questions about a pipeline's tables: where an order is, which orders are stuck, and
// what a processor has stored. It reads only what is committed to Kafka, so it works with any number of stage
// instances, or none.
//
// [Get] answers once. A [DB] keeps a local copy of the tables for many questions.
package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/statedir"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
)

var (
	// ErrNotReady reports a question that came before the local copy could answer it.
	ErrNotReady = errors.New("the tables are not loaded yet")
	// ErrInvalid reports a question that no state could answer.
	ErrInvalid = errors.New("invalid query")
)

// refreshEvery is how often Follow asks how far the stages are.
const refreshEvery = 500 * time.Millisecond

// Config says which tables to copy, and where to. Only Brokers is required.
type Config struct {
	pipeline.Address
	// StateDir keeps the copy for the next run. Without it the copy is temporary.
	StateDir string `placeholder:"DIR" help:"Keep the copy of the tables here, so that the next run reads only what is new."`
	CacheMiB int    `name:"cache-mib" default:"64" help:"MiB of each table's rows to keep in memory."`

	// Tables are the groups of the processors whose tables [DB.Table] reads.
	Tables []string `kong:"-"`
	// AllTables adds those of all the users' processors in the pipeline, whenever they start.
	AllTables bool `kong:"-"`
	// NoOrders leaves out what only questions about orders need: the stages' tables and the quarantine.
	NoOrders bool `kong:"-"`
	// Logger defaults to slog's.
	Logger *slog.Logger `kong:"-"`
}

// DB is a local copy of a pipeline's tables. It is safe for concurrent use.
type DB struct {
	config  Config
	cluster *kafka.Cluster
	dir     string
	lock    *statedir.Dir // nil if dir is temporary
	// only, if set, is the one order that the copy is made for.
	only *Lookup

	current atomic.Pointer[snapshot]
	problem atomic.Pointer[error]
	loading atomic.Pointer[replica]

	index    *waitIndex
	backlogs *backlogs

	refreshing sync.Mutex // guards the rest
	watch      topology.Watch
	replicas   map[string]*replica
	quarantine *quarantineIndexer
}

// Open connects, and returns once the copy has all that was committed before the call.
func Open(ctx context.Context, c Config) (*DB, error) {
	db, err := Connect(ctx, c)
	if err != nil {
		return nil, err
	}
	if err := db.Refresh(ctx); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// Connect is [Open] without the wait: questions get [ErrNotReady] until Refresh or Follow has loaded the tables.
func Connect(ctx context.Context, c Config) (*DB, error) {
	c.Name, c.CacheMiB, c.Logger = c.Pipeline(), cmp.Or(c.CacheMiB, 64), cmp.Or(c.Logger, slog.Default())
	if err := (pipeline.Config{Address: c.Address, CacheMiB: c.CacheMiB}).Validate(); err != nil {
		return nil, err
	}
	cluster, err := kafka.Dial(ctx, c.Config)
	if err != nil {
		return nil, err
	}
	db := &DB{config: c, cluster: cluster, watch: topology.Watch{Cluster: cluster, Name: c.Name}, replicas: map[string]*replica{}}
	err = db.claimDir()
	if err == nil {
		db.index, err = openWaitIndex(filepath.Join(db.dir, indexDir), c.CacheMiB<<20/4)
	}
	if err != nil {
		cluster.Close()
		return nil, fmt.Errorf("--state-dir: %w", err)
	}
	db.backlogs = &backlogs{cluster: cluster, index: db.index, spans: map[lane]kafka.Span{}}
	db.quarantine = newQuarantineIndexer(db.index, func() { db.current.Store(nil) })
	return db, nil
}

// claimDir takes the first directory that no other process has, so that several can share a StateDir.
func (db *DB) claimDir() (err error) {
	if db.config.StateDir == "" {
		db.dir, err = os.MkdirTemp("", "orderly-query-")
		return err
	}
	if db.lock, err = statedir.Claim(db.config.StateDir, db.config.Name+".query"); err != nil {
		return err
	}
	db.dir = db.lock.Path
	return nil
}

// Refresh returns once the copy has all that was committed before the call.
func (db *DB) Refresh(ctx context.Context) error { return db.refresh(ctx, false) }

// Follow keeps the copy current until ctx ends, and takes in stages that start later. While Kafka is away
// the copy still answers, with a [Freshness] that says how old it is.
func (db *DB) Follow(ctx context.Context) {
	var logged string
	for ctx.Err() == nil {
		if err := db.refresh(ctx, true); err == nil {
			logged = ""
		} else if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			db.config.Logger.Warn("cannot refresh the tables, and will try again", "error", err)
		}
		_ = wait.Sleep(ctx, refreshEvery) // the loop sees the end
	}
	db.refreshing.Lock()
	defer db.refreshing.Unlock()
	db.stopFollowing()
}

func (db *DB) stopFollowing() {
	for _, r := range db.replicas {
		r.stop()
	}
}

// Loading returns the table that is being read in bulk, if any, and how many of its offsets are left.
func (db *DB) Loading() (table string, left int64) {
	if r := db.loading.Load(); r != nil {
		return r.Topic.Name, r.Unread()
	}
	return "", 0
}

// Freshness says how current an answer given now would be.
func (db *DB) Freshness() (Freshness, error) {
	s, err := db.snapshot()
	if err != nil {
		return Freshness{}, err
	}
	return db.freshness(s), nil
}

func (db *DB) freshness(s *snapshot) Freshness {
	f := s.freshness
	f.AgeSeconds = secondsSince(f.AsOf)
	if problem := db.problem.Load(); problem != nil {
		f.Problem = (*problem).Error()
	}
	return f
}

func (db *DB) snapshot() (*snapshot, error) {
	if s := db.current.Load(); s != nil {
		return s, nil
	} else if table, left := db.Loading(); table != "" {
		return nil, fmt.Errorf("%w: %s has %d offsets to go", ErrNotReady, table, left)
	} else if problem := db.problem.Load(); problem != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotReady, *problem)
	}
	return nil, ErrNotReady
}

// Close saves the copy, or removes a temporary one. Follow must have returned.
func (db *DB) Close() (err error) {
	db.refreshing.Lock()
	defer db.refreshing.Unlock()
	defer db.cluster.Close()
	err = db.index.close()
	for _, r := range db.replicas {
		if db.lock == nil {
			err = errors.Join(err, r.Discard())
		} else {
			err = errors.Join(err, r.Close())
		}
	}
	if db.lock == nil {
		return errors.Join(err, os.RemoveAll(db.dir))
	}
	return errors.Join(err, db.lock.Release())
}
