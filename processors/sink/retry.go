package sink

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	httpStatus = regexp.MustCompile(`^[345][0-9][0-9]$`)
	sqlState   = regexp.MustCompile(`^[0-9A-Z]{2}([0-9A-Z]{3})?$`)
)

// checkRetry refuses a name that no error of this kind of sink can have.
func (c Config) checkRetry() error {
	for _, name := range c.Retry {
		switch {
		case !c.SQL() && !httpStatus.MatchString(name):
			return fmt.Errorf("--sink-retry %q is not an HTTP status, such as 422", name)
		case strings.HasPrefix(c.URL, "sqlite:") && !sqlState.MatchString(name):
			return fmt.Errorf("--sink-retry %q is not a SQLSTATE code or class, such as 23503; SQLite does not report constraint names", name)
		case c.SQL() && (name == "" || httpStatus.MatchString(name)):
			return fmt.Errorf("--sink-retry %q is not a SQLSTATE code or class, such as 23503, or a constraint's name", name)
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
