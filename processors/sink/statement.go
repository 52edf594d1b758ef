package sink

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// parameter gives the driver value of one named parameter.
type parameter func(t *table, e *Event) any

// statement is the user's SQL, with $1, $2… in place of the names. Both engines read that form.
type statement struct {
	text       string
	parameters []parameter
}

func parseStatement(text string) (*statement, error) {
	known := pgx.NamedArgs{
		"tenant":  parameter(func(_ *table, e *Event) any { return e.Tenant }),
		"order":   parameter(func(_ *table, e *Event) any { return e.Order }),
		"version": parameter(versionValue),
		"payload": parameter(func(t *table, e *Event) any { return t.stream.sqlPayload(e) }),
		"key":     parameter(func(_ *table, e *Event) any { return e.Key }),
		"origin":  parameter(func(_ *table, e *Event) any { return e.Origin }),
	}
	text, used, err := known.RewriteQuery(context.Background(), nil, strings.TrimSpace(text), nil)
	if err != nil {
		return nil, fmt.Errorf("--sql-statement: %w", err)
	}
	// This also refuses a blank or commented-out statement, which would mark events applied for nothing.
	if len(used) == 0 {
		return nil, errors.New("--sql-statement uses nothing of the event; " + parameterHint)
	}
	s := &statement{text: text}
	for _, u := range used {
		p, ok := u.(parameter)
		if !ok {
			return nil, errors.New("--sql-statement has an unknown parameter; " + parameterHint)
		}
		s.parameters = append(s.parameters, p)
	}
	return s, nil
}

const parameterHint = "the parameters are @tenant, @order, @version, @payload, @key and @origin"

// versionValue is a number for SQLite, where text never equals one. Postgres reads text as whatever
// type the statement needs.
func versionValue(t *table, e *Event) any {
	if n, err := strconv.ParseInt(e.Version, 10, 64); err == nil && t.versionKind == sqliteInteger {
		return n
	}
	return e.Version
}

func (s *sqlSink) checkStatement(ctx context.Context) error {
	if err := s.engine.check(ctx, s.db, s.statement); err != nil {
		return fmt.Errorf("check --sql-statement: %w; correct it or create what it refers to (%s)", err, parameterHint)
	}
	return nil
}

// runOnce runs the user's mutation for the events that have no deduplication row. The rows go in
// first: another instance with the same event waits on them, and skips it if this one commits.
func (s *sqlSink) runOnce(ctx context.Context, tx *sql.Tx, events []*Event) error {
	fresh, err := s.unseen(events, func(events []*Event) (*sql.Rows, error) {
		return s.engine.claim(ctx, tx, s.table, pluck(events, func(e *Event) string { return e.Key }))
	})
	if err != nil {
		return err
	}
	for _, e := range fresh {
		if err := s.run(ctx, tx, e); err != nil {
			return err
		}
	}
	return nil
}

// unseen returns the first event of each key for which insert added a row.
func (s *sqlSink) unseen(events []*Event, insert func([]*Event) (*sql.Rows, error)) (fresh []*Event, err error) {
	rows, err := insert(events)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	added := make(map[string]bool, len(events))
	for rows.Next() {
		var key string
		if err := rows.Scan(&key); err != nil {
			return nil, err
		}
		added[key] = true
	}
	for _, e := range events {
		if added[e.Key] {
			fresh = append(fresh, e)
		}
		if s.table.stream.Jobs {
			e.Duplicate = !added[e.Key]
		}
		delete(added, e.Key)
	}
	return fresh, rows.Err()
}

func (s *sqlSink) run(ctx context.Context, tx *sql.Tx, e *Event) error {
	if s.statement == nil {
		return s.config.Apply(ctx, tx, *e)
	}
	values := pluck(s.statement.parameters, func(p parameter) any { return p(s.table, e) })
	_, err := tx.ExecContext(ctx, s.statement.text, values...)
	return err
}
