package health

import (
	"cmp"
	"errors"
	"time"
)

// Limits say when waiting becomes a finding. A zero field has the default that its flag has.
type Limits struct {
	MaxLag    time.Duration `group:"Health" default:"15s" help:"How old a stage's oldest unfinished event may be."`
	MaxWait   time.Duration `group:"Health" default:"15s" help:"How long an order may wait for a version, a retry or a quota, and a partition may stand still."`
	MaxJobAge time.Duration `group:"Health" default:"15m" help:"How old the oldest unfinished job of live workers may be."`
}

func (l Limits) withDefaults() Limits {
	return Limits{cmp.Or(l.MaxLag, 15*time.Second), cmp.Or(l.MaxWait, 15*time.Second), cmp.Or(l.MaxJobAge, 15*time.Minute)}
}

// Validate reports settings that cannot work, by flag.
func (l Limits) Validate() error {
	if min(l.MaxLag, l.MaxWait, l.MaxJobAge) < 0 {
		return errors.New("--max-lag, --max-wait and --max-job-age must be positive")
	}
	return nil
}

const (
	// failingAfter is how long a failure must last, so that one refused call raises nothing.
	failingAfter = 5 * time.Second
	// throttledShare is the share of its time for which a quota may delay a process.
	throttledShare = 0.25
	// openTransactionAfter leaves room for producers that commit once a minute.
	openTransactionAfter = 2 * time.Minute
	// retentionNotice is the warning that a reader which lags gets of a deletion.
	retentionNotice = time.Hour
	// confirmAfter is how long a finding that rests on another machine's clock is watched before it is given.
	confirmAfter = 3 * time.Second
)
