package telemetry

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/pipeline"
)

// Running is the [pipeline.Status.State] of something that is ready.
const Running = "running"

// hungAfter is how long a stage may take to tell its status before the process counts as hung.
const hungAfter = time.Minute

func allRunning(statuses []pipeline.Status) bool {
	return len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s pipeline.Status) bool { return s.State != Running })
}

func unfinishedFor(lane pipeline.LaneStatus) time.Duration {
	if lane.Oldest == nil {
		return 0
	}
	return time.Since(lane.Oldest.Since)
}

// health is the answer of /status.
type health struct {
	Ready bool `json:"ready"`
	// Why has a line per stage, and one per stuck partition.
	Why    []string          `json:"why"`
	Stages []pipeline.Status `json:"stages"`
}

// health leaves keys and errors out, unless the reader is trusted.
func (t *Telemetry) health(trusted bool) health {
	h := health{Stages: t.statuses()}
	h.Ready = allRunning(h.Stages)
	if len(h.Stages) == 0 {
		why := "starting"
		if warning := t.warning.Load(); warning != nil {
			why += ", " + *warning
		}
		h.Why = append(h.Why, shown(why, trusted))
	}
	for i := range h.Stages {
		s := &h.Stages[i]
		s.State, s.Lanes = shown(s.State, trusted), slices.Clone(s.Lanes)
		why := s.Group + ": " + s.State
		if s.Restoring > 0 {
			why += fmt.Sprintf(", %d offsets to go", s.Restoring)
		}
		h.Why = append(h.Why, why)
		for j := range s.Lanes {
			lane := &s.Lanes[j]
			if lane.Oldest != nil && !trusted {
				lane.Oldest = &pipeline.Unfinished{Topic: lane.Oldest.Topic, Offset: lane.Oldest.Offset, Since: lane.Oldest.Since}
			}
			if unfinishedFor(*lane) >= t.stuckAfter {
				h.Why = append(h.Why, s.Group+": stuck at"+words(holder(*lane)))
			}
		}
	}
	return h
}

// shown cuts a state before its error, unless the reader is trusted.
func shown(state string, trusted bool) string {
	if !trusted {
		state, _, _ = strings.Cut(state, ":")
	}
	return state
}

// holder describes the record that holds a lane's watermark.
func holder(lane pipeline.LaneStatus) []slog.Attr {
	u := lane.Oldest
	attrs := []slog.Attr{
		slog.String("topic", u.Topic), slog.Int("partition", int(lane.Partition)), slog.Int64("offset", u.Offset),
		slog.String("for", unfinishedFor(lane).Round(time.Millisecond).String()),
	}
	if order, tenant, ok := orderkey.Split([]byte(u.Key)); ok {
		attrs = append(attrs, slog.String("order", string(order)), slog.String("tenant", string(tenant)))
	} else if u.Key != "" {
		attrs = append(attrs, slog.String("key", u.Key))
	}
	if u.Error != "" {
		attrs = append(attrs, slog.String("error", u.Error))
	}
	return attrs
}

func words(attrs []slog.Attr) (text string) {
	for _, a := range attrs {
		if a.Value.Kind() == slog.KindInt64 {
			text += " " + a.String()
		} else {
			text += fmt.Sprintf(" %s=%q", a.Key, a.Value)
		}
	}
	return text
}

// startChecks logs each stage's longest stuck partition once per period, and records that it has run, for /livez.
func (t *Telemetry) startChecks() {
	ctx, stop := context.WithCancel(context.Background())
	t.closers = append(t.closers, func(context.Context) error {
		stop()
		return nil
	})
	go func() {
		ticker := time.NewTicker(min(t.stuckAfter/2, time.Second))
		defer ticker.Stop()
		logged := map[string]time.Time{}
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			for _, s := range t.statuses() {
				if time.Since(logged[s.Group]) >= t.stuckAfter && t.logStuck(ctx, s) {
					logged[s.Group] = time.Now()
				}
			}
			t.checked.Store(new(time.Now()))
		}
	}()
}

func (t *Telemetry) logStuck(ctx context.Context, s pipeline.Status) bool {
	stuck := slices.DeleteFunc(slices.Clone(s.Lanes), func(lane pipeline.LaneStatus) bool { return unfinishedFor(lane) < t.stuckAfter })
	if len(stuck) == 0 {
		return false
	}
	worst := slices.MinFunc(stuck, func(a, b pipeline.LaneStatus) int { return a.Oldest.Since.Compare(b.Oldest.Since) })
	t.Log.LogAttrs(ctx, slog.LevelWarn, "an unfinished record holds the commit back",
		append(holder(worst), slog.String("group", s.Group), slog.Int("stuck_partitions", len(stuck)))...)
	return true
}

// lastWarning remembers the latest warning, which is how code that waits before any stage exists says why.
type lastWarning struct {
	slog.Handler
	text *atomic.Pointer[string]
}

func (h lastWarning) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn || h.Handler.Enabled(ctx, level)
}

func (h lastWarning) Handle(ctx context.Context, r slog.Record) error {
	if r.Level >= slog.LevelWarn {
		h.text.Store(new(r.Message + ":" + words(slices.Collect(r.Attrs))))
	}
	if !h.Handler.Enabled(ctx, r.Level) {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

func (h lastWarning) WithAttrs(attrs []slog.Attr) slog.Handler {
	return lastWarning{h.Handler.WithAttrs(attrs), h.text}
}
