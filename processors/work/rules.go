package work

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/orderly/orderly/internal/kafka"
)

// rules is a digest of the settings that decide what a job does at its destination. A statement can hold a secret,
// so it is not recorded itself.
func (c Config) rules() string {
	statement := strings.Join(strings.Fields(c.Sink.Statement), " ")
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %t %t", statement, c.Sink.Apply != nil, c.Binary))
	return fmt.Sprintf("%x", sum[:8])
}

// checkRules refuses a process that would treat its jobs differently from a migration's other path.
//
// The direct path can bring new rules while both paths are stopped. The workers can once they have every job.
func (r *runner) checkRules(ctx context.Context, m *Migration, path Path) error {
	if m == nil || m.Rules == "" || m.Rules == r.rules() {
		return nil
	}
	const refusal = "the two paths of a migration must do the same with a job, and --sql-statement or --binary differs from what group %s runs with; " +
		"to change them, stop the workers and `migrate run`, and start `migrate run` with the new ones first"
	stopped := []string{m.FromGroup}
	if path == Direct {
		stopped = append(stopped, r.Group)
	} else if m.Percent < 100 {
		return fmt.Errorf(refusal, r.Group)
	}
	if err := r.cluster.RequireStopped(ctx, stopped...); err != nil {
		return fmt.Errorf(refusal+": %w", r.Group, err)
	}
	return nil
}

// recordRules has the migration, if there is one, go on under a worker's rules.
func (r *runner) recordRules(ctx context.Context) (err error) {
	r.migration, err = kafka.Update(ctx, r.records.Settings, r.migrationKey(), func(m *Migration) (*Migration, error) {
		if err := r.checkRules(ctx, m, Shared); err != nil || m == nil {
			return nil, err
		}
		m.Rules = r.rules()
		return m, nil
	})
	return err
}
