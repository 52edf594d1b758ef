package sink

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// parameter gives the driver value of one named parameter.
type parameter func(t *table, e *Event) any

var parameters = map[string]parameter{
	"@tenant":  func(_ *table, e *Event) any { return e.Tenant },
	"@order":   func(_ *table, e *Event) any { return e.Order },
	"@version": versionValue,
	"@payload": func(t *table, e *Event) any { return t.stream.sqlPayload(e) },
	"@key":     func(_ *table, e *Event) any { return e.Key },
	"@origin":  func(_ *table, e *Event) any { return e.Origin },
	"@time":    func(t *table, e *Event) any { return e.Time.UTC().Format(t.dialect.timeLayout) },
	"@type":    func(_ *table, e *Event) any { return textOrNull(e.Type) },
}

const parameterHint = "the parameters are @tenant, @order, @version, @payload, @key, @origin, @time, @type and @header:NAME"

func parameterNamed(name string) parameter {
	header, isHeader := strings.CutPrefix(name, "@header:")
	if !isHeader {
		return parameters[name]
	}
	return func(_ *table, e *Event) any {
		for _, h := range slices.Backward(e.Headers) {
			switch {
			case h.Key != header:
			case h.Value == nil:
				return nil
			case utf8.Valid(h.Value) && !slices.Contains(h.Value, 0):
				return string(h.Value)
			default:
				return h.Value
			}
		}
		return nil
	}
}

// versionValue is a number where text never equals one. Postgres reads text as whatever type the statement needs.
func versionValue(t *table, e *Event) any {
	n, err := strconv.ParseInt(e.Version, 10, 64)
	if err == nil && t.stream.IntegerVersions && (t.versionKind == sqliteInteger || t.dialect.mysql) {
		return n
	}
	return e.Version
}

// statement is one of the user's, with the engine's placeholders in place of the names.
type statement struct {
	text       string
	names      []string
	parameters []parameter
}

// script is what runs for each event.
type script []*statement

func (s script) uses(name string) bool {
	return slices.ContainsFunc(s, func(one *statement) bool { return slices.Contains(one.names, name) })
}

func parseScript(text string, d dialect) (script, error) {
	var parsed script
	used := false
	for tokens := range splitStatements(text, d) {
		s, err := parseStatement(tokens, d)
		if err != nil {
			return nil, err
		}
		parsed, used = append(parsed, s), used || len(s.names) > 0
	}
	// This also refuses a blank or commented-out statement, which would mark events applied for nothing.
	if !used {
		return nil, errors.New("--sql-statement uses nothing of the event; " + parameterHint)
	}
	return parsed, nil
}

var (
	endsTransaction = []string{"BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT", "PREPARE"}
	// MySQL commits before most other statements.
	staysInTransaction = []string{"INSERT", "UPDATE", "DELETE", "REPLACE", "WITH", "SELECT", "CALL", "DO"}
)

func parseStatement(tokens []string, d dialect) (*statement, error) {
	verb := strings.ToUpper(tokens[0])
	if slices.Contains(endsTransaction, verb) {
		return nil, fmt.Errorf("--sql-statement cannot run %s: its statements run in the sink's transaction, and must leave that open", verb)
	} else if d.mysql && !slices.Contains(staysInTransaction, verb) {
		return nil, fmt.Errorf("--sql-statement has a statement that starts with %.20q; only these are sure to leave MySQL's transaction open: %s",
			verb, strings.Join(staysInTransaction, ", "))
	}
	s := new(statement)
	var text strings.Builder
	for _, token := range tokens {
		if !isParameter(token) {
			text.WriteString(token)
			continue
		}
		at := slices.Index(s.names, token)
		if at < 0 || d.mysql {
			p := parameterNamed(token)
			if p == nil {
				return nil, fmt.Errorf("--sql-statement has an unknown parameter, %s; %s", token, parameterHint)
			}
			at, s.names, s.parameters = len(s.names), append(s.names, token), append(s.parameters, p)
		}
		text.WriteString(d.param(at + 1))
	}
	s.text = text.String()
	return s, nil
}

func (s *sqlSink) checkScript(ctx context.Context) error {
	for i, one := range s.script {
		err := s.engine.check(ctx, s.db, one)
		if err == nil {
			continue
		}
		if len(s.script) > 1 {
			err = fmt.Errorf("statement %d: %w", i+1, err)
		}
		return fmt.Errorf("check --sql-statement: %w; correct it or create what it refers to (%s)", err, parameterHint)
	}
	return nil
}

// runOnce runs the user's mutation for the events that have no deduplication row. The rows go in
// first: another instance with the same event waits on them, and skips it if this one commits.
func (s *sqlSink) runOnce(ctx context.Context, tx *sql.Tx, events []*Event) error {
	added, err := s.engine.claim(ctx, tx, s.table, pluck(events, keyOf))
	if err != nil {
		return err
	}
	for _, e := range s.unseen(events, added) {
		if err := s.run(ctx, tx, e); err != nil {
			return err
		}
	}
	return nil
}

func keyOf(e *Event) string { return e.Key }

// unseen returns the first event of each key that has just got a row. It empties added.
func (s *sqlSink) unseen(events []*Event, added map[string]bool) (fresh []*Event) {
	for _, e := range events {
		if added[e.Key] {
			fresh = append(fresh, e)
		}
		if s.table.stream.Jobs {
			e.Duplicate = !added[e.Key]
		}
		delete(added, e.Key)
	}
	return fresh
}

func (s *sqlSink) run(ctx context.Context, tx *sql.Tx, e *Event) error {
	if s.script == nil {
		return s.config.Apply(ctx, tx, *e)
	}
	for _, one := range s.script {
		values := pluck(one.parameters, func(p parameter) any { return p(s.table, e) })
		if _, err := tx.ExecContext(ctx, one.text, values...); err != nil {
			return err
		}
	}
	return nil
}
