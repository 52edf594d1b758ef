package relief

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/teardown"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
)

// strayPauses is how many of its usual pauses a producer that ignores the routing table must stay silent for.
const strayPauses = 3

// judge measures the migration, and then looks for live evidence that no producer still uses the old topic.
func (s *status) judge(ctx context.Context, streams *cli.IO, records *topology.Catalog, source *topology.Source, mustRun bool) (*Migration, error) {
	if s.Quiet <= 0 || s.Idle < 0 {
		return nil, cli.Usage(errors.New("--quiet must be positive, and --idle must not be negative"))
	}
	cluster, name := records.Cluster, records.Name
	before, err := cluster.Ends(ctx, source.Topic)
	if err != nil {
		return nil, err
	}
	watched := time.Now().Add(s.Quiet)
	m, err := s.measure(ctx, records, source)
	if err != nil {
		return nil, err
	}
	if len(m.Obstacles) == 0 {
		streams.Progress("watching " + source.Topic)
		err := wait.Sleep(ctx, time.Until(watched))
		streams.Progress("")
		if err != nil {
			return nil, err
		}
	}
	after, err := cluster.Ends(ctx, source.Topic)
	if err != nil {
		return nil, err
	}
	if written := kafka.Unread(after[source.Topic], before[source.Topic]); written > 0 {
		m.Obstacles = append(m.Obstacles, fmt.Sprintf("a producer still writes to the old topic: it grew by %d offsets during this check", written))
	}
	if m.mayStray() {
		m.Obstacles = append(m.Obstacles, fmt.Sprintf("a producer ignores the routing table: %d orders began on the old topic after the cutover, the last at %s; "+
			"once it is fixed, wait, or run `orderly route cutover` again", m.Strays, time.UnixMilli(m.lastStray).UTC().Format(time.RFC3339)))
	}
	for _, group := range []string{topology.RekeyGroup(name), topology.RouteGroup(name)} {
		if mustRun && cluster.RequireStopped(ctx, group) == nil {
			m.Obstacles = append(m.Obstacles, fmt.Sprintf("stage %s is not running, and producers wait for it, so a quiet topic proves nothing; start `rekey`", group))
		}
	}
	m.Safe = len(m.Obstacles) == 0
	return m, nil
}

// mayStray reports whether the producer of the stray orders may only be pausing.
func (m *Migration) mayStray() bool {
	if m.Strays == 0 {
		return false
	}
	pause := (m.lastStray - m.Policy.Since) / int64(m.Strays)
	return time.Now().UnixMilli() < m.lastStray+strayPauses*pause
}

type retire struct {
	Common status `embed:""`
}

func (r *retire) Run(ctx context.Context, streams *cli.IO) error {
	return migrating(ctx, r.Common.Address, func(records *topology.Catalog, source *topology.Source) error {
		router := topology.RouteGroup(records.Name)
		requireStopped := func() error { return records.Cluster.RequireStopped(ctx, topology.RekeyGroup(records.Name), router) }
		if err := requireStopped(); err != nil {
			return err
		}
		m, err := r.Common.judge(ctx, streams, records, source, false)
		if err != nil {
			return err
		} else if !m.Safe {
			return fmt.Errorf("it is not safe to retire %s: %s", source.Topic, m.Obstacles[0])
		}
		read, err := records.SourceOffsets(ctx, source, source.Topic)
		if err = errors.Join(err, requireStopped()); err != nil {
			return err
		}
		if err := records.RecordRetirement(ctx, read); err != nil {
			return err
		}
		err = records.ChangeSource(ctx, func(s *topology.Source) {
			s.Topic, s.Retired, s.RouteTo = source.RouteTo, source.Topic, ""
		})
		if err != nil {
			return err
		}
		if err := records.Settings.Refresh(ctx); err != nil {
			return err
		}
		if err := teardown.Run(ctx, streams, records, router, true); err != nil {
			return fmt.Errorf("the topic is retired, but the router is left; run `orderly reset --group %s`: %w", router, err)
		}
		fmt.Fprintf(streams.Out, "Start rekey with --source %s. Topic %s is no longer read: delete it only once an audit finds nothing lost or unchecked.\n",
			source.RouteTo, source.Topic)
		return nil
	})
}
