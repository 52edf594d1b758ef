package sink

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
)

// engine is what differs between Postgres, MySQL and SQLite.
type engine interface {
	location() string
	dialect() dialect
	// workers returns how many transactions to run at once, given how many are wanted.
	workers(wanted int) int
	pool() (*sql.DB, error)
	begin(ctx context.Context, db *sql.DB) (*sql.Tx, error)
	// describe returns a table's columns, and none if it is missing.
	describe(ctx context.Context, tx *sql.Tx, t *table) (*sql.Rows, error)
	// keys returns the columns of each of a table's unique keys, the primary key first.
	keys(ctx context.Context, tx *sql.Tx, t *table) ([][]string, error)
	// vet refuses an existing table in which a write would not be atomic or idempotent, unless a write would fail.
	vet(ctx context.Context, tx *sql.Tx, t *table) error
	create(ctx context.Context, tx *sql.Tx, t *table) error
	// lockOwners keeps other claims out until the transaction ends, or its connection.
	lockOwners(ctx context.Context, tx *sql.Tx) error
	// insert writes events, in the order given, to a table of mode Latest or Events.
	insert(ctx context.Context, tx *sql.Tx, t *table, events []*Event) error
	// insertJobs writes to a table of mode Jobs, and returns the keys that had no row.
	insertJobs(ctx context.Context, tx *sql.Tx, t *table, jobs []*Event) (map[string]bool, error)
	// claim writes deduplication rows and returns the keys that had none.
	claim(ctx context.Context, tx *sql.Tx, t *table, keys []string) (map[string]bool, error)
	// check compiles the user's statement and leaves no effect.
	check(ctx context.Context, db *sql.DB, s *statement) error
	blame(err error) culprit
	rowWriter
}

// culprit is what caused a database's error.
type culprit int

const (
	circumstances culprit = iota
	theEvent
	theSetup
	// aRace is another transaction, after which this one can be tried again at once.
	aRace
)

const (
	tableBatch   = 4000
	tableWorkers = 4
	// Each order of a batch costs two rows, so it pays more to have several of its events there. The workers' batches
	// together fill the default window.
	columnsBatch = 12_500
	// The user's statement takes a round trip per event, and locks rows in an order unknown to the
	// sink, so that concurrent batches could deadlock.
	statementBatch   = 100
	statementWorkers = 1
)

// sqlSink applies each batch in one transaction.
type sqlSink struct {
	config Config
	engine engine
	script script

	db    *sql.DB
	table *table
	// claim is set by an Open with an owner.
	claim   ownerRow
	sharers []ownerRow
	// seen is set if the table guards ties.
	seen *table
	// target is the user's table, in mode Columns.
	target *target
}

func newSQL(c Config, newEngine func(Config) (engine, error)) (shippedSink, error) {
	custom := c.Statement != "" || c.Apply != nil
	if c.Mode == "" && custom {
		c.Mode = Statement
	}
	if c.Mode == "" && c.Mapping.given() {
		c.Mode = Columns
	}
	c.Mode = cmp.Or(c.Mode, Latest)
	switch {
	case len(c.Headers) > 0 || c.HeaderFile != "":
		return nil, errors.New("--http-header and --http-header-file need an http(s):// sink")
	case !slices.Contains([]Mode{Latest, Events, Columns, Jobs, Statement}, c.Mode):
		return nil, fmt.Errorf("--sql-mode is %q; use latest, events, columns, jobs or statement", c.Mode)
	case custom && c.Mode != Statement:
		return nil, fmt.Errorf("--sql-mode %s runs no --sql-statement; drop one of the two", c.Mode)
	case !custom && c.Mode == Statement:
		return nil, errors.New("--sql-mode statement needs --sql-statement")
	case c.Statement != "" && c.Apply != nil:
		return nil, errors.New("set Config.Statement or Config.Apply, not both")
	case c.Mapping.given() && c.Mode != Columns:
		return nil, fmt.Errorf("--sql-column, --sql-row, --sql-delete and --sql-time-unit are for --sql-mode columns, not %s", c.Mode)
	case c.Mode == Columns && c.Table == "":
		return nil, errors.New("--sql-mode columns needs --sql-table, the name of a table that you have created")
	case c.Batch < 0:
		return nil, errors.New("--sql-batch must be positive")
	}
	if _, err := c.Mapping.places(); err != nil {
		return nil, err
	}
	e, err := newEngine(c)
	if err != nil {
		return nil, err
	}
	if c.Table != "" {
		if _, err := tableName(c, "", e.dialect()); err != nil {
			return nil, err
		}
	}
	s := &sqlSink{config: c, engine: e}
	if c.Statement != "" {
		if s.script, err = parseScript(c.Statement, e.dialect()); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *sqlSink) destination() string {
	where := fmt.Sprintf("%s mode=%s", s.engine.location(), s.config.Mode)
	if s.config.Table != "" {
		where += " table=" + s.config.Table
	}
	return where
}

func (s *sqlSink) Open(ctx context.Context, stream Stream) (Limits, error) {
	limits := Limits{Batch: tableBatch, Workers: tableWorkers}
	switch s.config.Mode {
	case Statement:
		limits = Limits{Batch: statementBatch, Workers: statementWorkers}
	case Jobs:
		limits.Batch = jobsBatch
	case Columns:
		limits.Batch = columnsBatch
	}
	if err := s.suits(stream); err != nil {
		return Limits{}, misconfigured(err)
	}
	limits.Batch = cmp.Or(s.config.Batch, limits.Batch)
	limits.Workers = s.engine.workers(cmp.Or(stream.Workers, limits.Workers))

	var err error
	if s.table, err = newTable(s.config, stream, s.engine.dialect()); err != nil {
		return Limits{}, misconfigured(err)
	}
	if s.db == nil {
		if s.db, err = s.engine.pool(); err != nil {
			return Limits{}, misconfigured(err)
		}
	}
	s.db.SetMaxOpenConns(limits.Workers)
	s.db.SetMaxIdleConns(0) // MySQL's lock on the owners ends with its connection
	defer s.db.SetMaxIdleConns(limits.Workers)

	ctx, cancel := context.WithTimeout(ctx, s.config.Timeout)
	defer cancel()
	// The statement is checked first, so that a start which it fails claims nothing.
	if s.script != nil {
		err = s.transact(ctx, func(context.Context, *sql.Tx) error { return nil })
		if err == nil {
			err = s.checkScript(ctx)
		}
	}
	if err == nil {
		err = s.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
			if err := s.prepare(ctx, tx); err != nil {
				return err
			}
			return s.config.checkConstraints(ctx, tx)
		})
	}
	if err != nil {
		return Limits{}, s.classify(err, theSetup, misconfigured)
	}
	limits.Types = s.script.uses("@type") || s.config.Apply != nil || s.table.typed() || s.target != nil && s.target.needsTypes()
	if s.target != nil {
		limits.Filled = pluck(s.target.mapped, func(c mappedColumn) string { return c.name })
	}
	return limits, nil
}

func (s *sqlSink) prepare(ctx context.Context, tx *sql.Tx) error {
	if s.config.Mode == Columns {
		if err := s.prepareTarget(ctx, tx); err != nil {
			return err
		}
	}
	if s.table.stream.Owner != nil {
		if err := s.claimTable(ctx, tx); err != nil {
			return err
		}
	}
	if s.table.guardsTies() {
		if err := s.prepareSeen(ctx, tx); err != nil {
			return err
		}
	}
	return s.prepareTable(ctx, tx)
}

// columns returns a table's, and none if it is missing.
func (s *sqlSink) columns(ctx context.Context, tx *sql.Tx, t *table) ([]foundColumn, error) {
	found, err := scanColumns(s.engine.describe(ctx, tx, t))
	if err != nil {
		return nil, fmt.Errorf("read the columns of %s: %w", t, err)
	}
	return found, nil
}

// prepareTable looks before it creates, since even CREATE TABLE IF NOT EXISTS needs the right to create.
func (s *sqlSink) prepareTable(ctx context.Context, tx *sql.Tx) error {
	found, err := s.columns(ctx, tx, s.table)
	if err != nil {
		return err
	}
	s.table.addType(found)
	if len(found) == 0 {
		if err := s.engine.create(ctx, tx, s.table); err != nil {
			return fmt.Errorf("create the table: %w; correct --sql-table or the user's rights, or run: %s", err, s.table.definition())
		}
		return nil
	}
	if err := s.table.matches(found); err != nil {
		return misconfigured(s.table.wrongShape(err))
	}
	if err := s.engine.vet(ctx, tx, s.table); err != nil {
		return err
	}
	// Writing nothing proves that the unique key is there and that the user may write.
	err = s.apply(ctx, tx, nil)
	if s.engine.blame(err) == theSetup {
		return s.table.wrongShape(err)
	}
	return err
}

func (s *sqlSink) Write(ctx context.Context, batch []Event) error {
	return s.writeBatch(ctx, batch, func(ctx context.Context, tx *sql.Tx) error { return s.apply(ctx, tx, batch) })
}

// write runs a transaction within the timeout, and says whether an event is to blame for its failure.
func (s *sqlSink) write(ctx context.Context, work func(context.Context, *sql.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.config.Timeout)
	defer cancel()
	if err := s.transact(ctx, work); err != nil {
		return s.classify(err, theEvent, rejected)
	}
	return nil
}

func (s *sqlSink) apply(ctx context.Context, tx *sql.Tx, batch []Event) error {
	for i := range batch {
		if batch[i].Replayed {
			return s.applyMixed(ctx, tx, batch)
		}
	}
	return s.applyOnce(ctx, tx, batch)
}

// applyOnce writes the events that the database has not had.
func (s *sqlSink) applyOnce(ctx context.Context, tx *sql.Tx, batch []Event) error {
	switch s.config.Mode {
	case Latest, Columns:
		if s.table.guardsTies() {
			return s.insertUnsequenced(ctx, tx, batch)
		}
		return s.insertNewest(ctx, tx, batch)
	case Events:
		return s.engine.insert(ctx, tx, s.table, inLockOrder(every(batch)))
	case Jobs:
		jobs := byKey(every(batch))
		added, err := s.engine.insertJobs(ctx, tx, s.table, jobs)
		s.unseen(jobs, added)
		return err
	default:
		if s.table.stream.Jobs {
			return s.runOnce(ctx, tx, byKey(every(batch)))
		}
		return s.runOnce(ctx, tx, inLockOrder(every(batch)))
	}
}

func (s *sqlSink) insertNewest(ctx context.Context, tx *sql.Tx, batch []Event) error {
	if s.config.Mode == Columns {
		return s.changeRows(ctx, tx, batch)
	}
	return s.engine.insert(ctx, tx, s.table, inLockOrder(newest(batch)))
}

// transact runs work in a transaction, and again if that has lost a race.
func (s *sqlSink) transact(ctx context.Context, work func(context.Context, *sql.Tx) error) error {
	const maxRaces = 8
	for races := 0; ; races++ {
		err := s.transactOnce(ctx, work)
		if err == nil || races == maxRaces || s.engine.blame(err) != aRace {
			return err
		}
		if err := wait.Sleep(ctx, wait.Backoff{First: 2 * time.Millisecond, Max: 200 * time.Millisecond}.Delay(races)); err != nil {
			return err
		}
	}
}

func (s *sqlSink) transactOnce(ctx context.Context, work func(context.Context, *sql.Tx) error) error {
	tx, err := s.engine.begin(ctx, s.db)
	if err != nil {
		return &blameless{err}
	}
	defer tx.Rollback() //nolint:errcheck // A connection that cannot roll back is discarded.
	if err = work(ctx, tx); err == nil {
		err = tx.Commit()
	}
	if err != nil && ctx.Err() != nil {
		// The driver's account of an interrupted call says nothing about the event.
		return ctx.Err()
	}
	return err
}

// blameless is the failure of a statement that has no event, so no event is to blame whatever its code.
type blameless struct{ error }

func (e *blameless) Unwrap() error { return e.error }

// classify marks err with permanent if it is the suspect's fault.
func (s *sqlSink) classify(err error, suspect culprit, permanent func(error) error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w (--sink-timeout is %s)", err, s.config.Timeout)
	}
	if errors.Is(err, driver.ErrBadConn) && s.config.toMySQL() {
		err = fmt.Errorf("%w (the connection was lost, or the server is read-only)", err)
	}
	err = fmt.Errorf("%s: %w", s.engine.location(), err)
	_, marked := fault.Reason(err)
	_, apart := errors.AsType[*blameless](err)
	if marked || fault.Wait(err) > 0 || apart && suspect == theEvent || s.engine.blame(err) != suspect {
		return err
	}
	return permanent(err)
}

func (s *sqlSink) Close() error {
	if s.db == nil {
		return nil
	}
	return s.db.Close()
}
