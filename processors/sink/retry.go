package sink

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

var (
	httpStatus = regexp.MustCompile(`^[345][0-9][0-9]$`)
	mysqlError = regexp.MustCompile(`^[1-9][0-9]{3}$`)
	sqlState   = regexp.MustCompile(`^[0-9A-Z]{2}([0-9A-Z]{3})?$`)
)

// checkRetry refuses a name that no error of this kind of sink can have.
func (c Config) checkRetry() error {
	for _, name := range c.Retry {
		switch {
		case !c.SQL() && !httpStatus.MatchString(name):
			return fmt.Errorf("--sink-retry %q is not an HTTP status, such as 422", name)
		case strings.HasPrefix(c.URL, "sqlite:") && !isSQLiteState(name):
			return fmt.Errorf("--sink-retry %q is not an error that SQLite reports: 23502, 23503, 23505, 23514, P0001, or the class 23 or P0", name)
		case c.toMySQL() && !mysqlError.MatchString(name) && !sqlState.MatchString(name):
			return fmt.Errorf("--sink-retry %q is not a MySQL error number, such as 1452, or a SQLSTATE code or class", name)
		case c.toMySQL():
		case c.SQL() && strings.Trim(name, "0123456789") == "" && !sqlState.MatchString(name):
			return fmt.Errorf("--sink-retry %q is not a SQLSTATE code or class, such as 23503, or a constraint's name", name)
		}
	}
	return nil
}

func isSQLiteState(name string) bool {
	hasName := func(code string) bool { return name == code || name == code[:2] }
	return slices.ContainsFunc(slices.Collect(maps.Values(sqliteStates)), hasName)
}

// checkConstraints refuses a name that no constraint or unique index has. Only Postgres takes such names.
func (c Config) checkConstraints(ctx context.Context, tx *sql.Tx) error {
	for _, name := range c.Retry {
		if sqlState.MatchString(name) || c.toMySQL() {
			continue
		}
		var found bool
		err := tx.QueryRowContext(ctx, `SELECT EXISTS (SELECT FROM pg_constraint WHERE conname::text = $1::text)
			OR EXISTS (SELECT FROM pg_class WHERE relname::text = $1::text AND relkind IN ('i', 'I'))`, name).Scan(&found)
		if err != nil {
			return err
		}
		if !found {
			return misconfigured(fmt.Errorf("--sink-retry %q is no constraint of this database; "+
				"name a kind of error by its SQLSTATE code, such as 23503 for foreign_key_violation", name))
		}
	}
	return nil
}

// retries reports whether the user has named an error as one to retry.
func (c Config) retries(name string) bool { return slices.Contains(c.Retry, name) }

// retriesState is retries for a SQLSTATE code or its class.
func (c Config) retriesState(code string) bool {
	return c.retries(code) || c.retries(fmt.Sprintf("%.2s", code))
}
