package sink

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

const (
	ledgerWorkers = 8
	// A key's two rows differ in this suffix of the applier column, which no group's name can contain.
	registered, completed = " registered", " completed"
)

// ledger keeps the keys of a sink whose effects cannot commit with them. It is [Tracked] by its completed keys.
type ledger struct {
	Sink
	registered, completed *sqlSink
}

// WithLedger returns a sink of jobs that registers each key in the database at url before it calls inner,
// marks it completed afterwards, and does not call inner for a completed key. A crash between the call and the
// mark repeats the call, with the same key.
// Of c it takes only the consent to cleartext secrets and to sharing.
func (c Config) WithLedger(inner Sink, url string) (Sink, error) {
	c = Config{URL: url, Share: c.Share, AllowCleartextSecrets: c.AllowCleartextSecrets, Apply: func(context.Context, *sql.Tx, Event) error { return nil }}
	first, errFirst := New(c)
	second, errSecond := New(c)
	if !c.SQL() || errFirst != nil || errSecond != nil {
		return nil, errors.New("--ledger must be a valid postgres://, mysql:// or sqlite: URL, written as for --sink")
	}
	return &ledger{inner, first.(*sqlSink), second.(*sqlSink)}, nil
}

// HasLedger reports whether s came from [WithLedger].
func HasLedger(s Sink) bool {
	_, ok := s.(*ledger)
	return ok
}

func (l *ledger) Open(ctx context.Context, stream Stream) (Limits, error) {
	own := Stream{Pipeline: stream.Pipeline, Applier: stream.Applier + completed, Workers: ledgerWorkers, Jobs: true, Owner: stream.Owner}
	// First, since the other would create a table whose absence this one must see.
	_, err := l.completed.Open(ctx, own)
	if err == nil {
		own.Applier, own.Owner = stream.Applier+registered, nil
		_, err = l.registered.Open(ctx, own)
	}
	if err != nil {
		return Limits{}, fmt.Errorf("--ledger: %w", err)
	}
	stream.Owner = nil
	return l.Sink.Open(ctx, stream)
}

// Workers find a ledger's position through this interface.
var _ Tracked = (*ledger)(nil)

func (l *ledger) Sharers() []Sharer { return nil }

func (l *ledger) Claim() Claim { return l.completed.Claim() }

func (l *ledger) Positions(ctx context.Context) (map[string]Position, error) {
	return l.completed.Positions(ctx)
}

func (l *ledger) Refill(ctx context.Context, batch []Event, part string, from int64, to Position) error {
	return l.completed.Refill(ctx, batch, part, from, to)
}

func (l *ledger) Write(ctx context.Context, batch []Event) error {
	return l.writeEach(ctx, batch, l.completed.Write)
}

// WriteAt marks a key even in a ledger that is behind, since its call has been made by then.
func (l *ledger) WriteAt(ctx context.Context, batch []Event, at map[string]Position) (writes map[string]int64, err error) {
	if len(batch) == 0 {
		return l.completed.WriteAt(ctx, nil, at)
	}
	err = l.writeEach(ctx, batch, func(ctx context.Context, one []Event) (err error) {
		writes, err = l.completed.WriteAt(ctx, one, at)
		if errors.Is(err, ErrBehind) {
			return l.completed.Write(ctx, one)
		}
		return err
	})
	return writes, err
}

func (l *ledger) writeEach(ctx context.Context, batch []Event, complete func(context.Context, []Event) error) error {
	for i := range batch {
		if err := l.write(ctx, batch[i:i+1], complete); err != nil {
			return err
		}
	}
	return nil
}

func (l *ledger) write(ctx context.Context, one []Event, complete func(context.Context, []Event) error) error {
	err := l.registered.Write(ctx, one)
	if err == nil && one[0].Duplicate {
		one[0].Duplicate, err = l.completed.has(ctx, one[0].Key)
	}
	if err != nil {
		return fmt.Errorf("register the key in --ledger: %w", err)
	}
	if one[0].Duplicate {
		return nil
	}
	if err := l.Sink.Write(ctx, one); err != nil {
		return err
	}
	if err := complete(ctx, one); err != nil {
		return fmt.Errorf("complete the key in --ledger: %w", err)
	}
	return nil
}

// has reports whether a key has a deduplication row.
func (s *sqlSink) has(ctx context.Context, key string) (found bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.config.Timeout)
	defer cancel()
	query := "SELECT EXISTS (SELECT 1 FROM " + s.table.String() + " WHERE " + s.table.dialect.equal(s.table.unique...) + ")"
	err = s.db.QueryRowContext(ctx, query, s.table.stream.Pipeline, s.table.stream.Applier, key).Scan(&found)
	return found, err
}

func (l *ledger) Close() error {
	return errors.Join(l.Sink.Close(), l.registered.Close(), l.completed.Close())
}
