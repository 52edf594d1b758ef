package pipeline

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/wait"
)

// standbys is how an instance's copies of other instances' partitions stand. It outlasts the sessions.
type standbys struct {
	mu     sync.Mutex
	copies kafka.Copies
	// tables has the last measure of each table's copies.
	tables []warmth
	// ran is the generation that the instance last ran in.
	ran kafka.Generation
}

// warmth is the partitions whose copies were current at some time.
type warmth struct {
	warm []int32
	at   time.Time
}

// warmthLasts keeps an instance that was frozen or cut off from vouching for its copies.
const warmthLasts = 5 * time.Second

// assign begins a session. What was current in the last one counts as warm until it is measured again.
func (sb *standbys) assign(g kafka.Generation, tables []*mirror.Mirror) {
	_, warm := sb.status()
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if sb.ran.ID+1 == g.ID {
		warm = append(warm, sb.ran.Lanes...)
	}
	sb.copies, sb.tables = g.Copies, slices.Repeat([]warmth{{warm, time.Now()}}, len(tables))
	for _, table := range tables {
		table.SetStandby(g.Copies.Standby)
	}
}

func (sb *standbys) running(g kafka.Generation) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.ran = g
}

func (sb *standbys) report(table int, warm []int32) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.tables[table] = warmth{warm, time.Now()}
}

// status returns the copies, and those among them that are warm in every table.
func (sb *standbys) status() (copies kafka.Copies, warm []int32) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	warm = slices.Clone(sb.copies.Standby)
	for _, table := range sb.tables {
		warm = slices.DeleteFunc(warm, func(p int32) bool { return !slices.Contains(table.warm, p) || time.Since(table.at) > warmthLasts })
	}
	return sb.copies, warm
}

// wantedStandbys is [Config.Standbys], or zero for a stage that would have nothing to restore.
func (st *Stage) wantedStandbys() int {
	if st.config.NoTopics || !st.shape.keepsState() && len(st.shape.layout.Lookups) == 0 {
		return 0
	}
	return st.config.Standbys
}

// standbyJobs keep the copies warm, and end the session once the instance is ready for partitions that wait for it.
func (s *session) standbyJobs() (jobs []func(context.Context) error) {
	st := s.stage
	if copies, _ := st.standbys.status(); len(copies.Standby) == 0 {
		return nil
	}
	for i, table := range st.topics.Partitioned() {
		jobs = append(jobs, func(ctx context.Context) error {
			// A copy that fails must not interrupt the partitions that the instance runs.
			for range (wait.Backoff{First: time.Second, Max: time.Minute}).Attempts(ctx) {
				err := table.KeepWarm(ctx, func(warm []int32) { st.standbys.report(i, warm) })
				if ctx.Err() == nil {
					st.standbys.report(i, nil)
					st.log.Warn("cannot keep the standby copies warm, and will try again", "table", table.Topic.Name, "error", err)
				}
			}
			return nil
		})
	}
	return append(jobs, s.awaitWarmth)
}

// restBetweenRebalances lets the group work off one pause before it is asked for the next.
const restBetweenRebalances = 2 * time.Second

func (s *session) awaitWarmth(ctx context.Context) error {
	st := s.stage
	for began := time.Now(); ; {
		copies, warm := st.standbys.status()
		if len(warm) == len(copies.Standby) && (len(copies.Awaited) == 0 || time.Since(began) > restBetweenRebalances) {
			st.log.Info("the standby copies are warm", "group", st.shape.group, "partitions", warm, "taking", copies.Awaited)
			if len(copies.Awaited) > 0 {
				return kafka.ErrRejoin
			}
			return nil
		}
		if err := wait.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

// abortOrphans spares the group the wait for a dead instance's transaction. It works in the background, until the
// returned function is called.
func (st *Stage) abortOrphans(ctx context.Context, g kafka.Generation) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	if slices.Contains(g.Lanes, 0) && !st.config.NoTopics { // so that one instance does it
		running.Go(func() {
			aborted, err := st.cluster.AbortOrphans(ctx, g, st.flow)
			if len(aborted) > 0 {
				st.log.Info("aborted the open transactions of instances that have left the group", "group", g.Group, "instances", aborted)
			}
			if err != nil && !errors.Is(err, context.Canceled) {
				st.log.Debug("transactions of instances that have left the group must time out", "group", g.Group, "error", err)
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}
