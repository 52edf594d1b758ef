package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
)

var (
	errTopicsChanged = errors.New("a topic has changed")
	errStandby       = errors.New("an operator has told the stage to stand by")
)

// guardEvery is how many rounds of the watch there are to one call of [Config.Guard].
const guardEvery = 2

// watch ends the session for what no fetch or commit would show.
func (s *session) watch() error {
	for round := 1; ; round++ {
		if err := wait.Sleep(s.admitting, 2*time.Second); err != nil {
			return err
		}
		for _, l := range s.lanes {
			if l.table != nil && l.table.Err() != nil {
				return l.table.Err() // of a save in the background
			}
		}
		s.refreshLag()
		if s.config.Guard != nil && round%guardEvery == 0 {
			if err := s.config.Guard(s.admitting); fault.IsFatal(err) {
				return err
			}
		}
		// A failed look-up is no reason to stop: fetches and commits show whether the cluster works.
		changed, err := s.topicsChanged(s.admitting)
		switch {
		case errors.Is(err, kafka.ErrNoTopic):
			return err
		case len(changed) > 0:
			return errTopicsChanged
		case errors.Is(s.followHandback(s.admitting), errStandby):
			return errStandby
		case !s.config.Bare && len(s.lanes) > 0:
			_ = s.catalog.DropPosition(s.admitting, s.group) // a copy that was made just as this instance joined
		}
	}
}

// refreshLag keeps the lag true for lanes that have stopped fetching.
func (s *session) refreshLag() {
	if s.lanesBehind.Load() == 0 {
		return
	}
	ends, _ := s.cluster.StableEnds(s.admitting, s.subscribed()...) // the last ones stand
	for _, l := range s.lanes {
		l.mu.Lock()
		for input, in := range s.inputs {
			if end, ok := ends[in.Topic][l.number]; ok && l.behind {
				l.ends[input] = end
			}
		}
		l.mu.Unlock()
	}
}

func (st *Stage) standsBy() bool {
	return !st.config.Bare && st.catalog.Settings.Has(catalog.StandbyKey(st.group))
}

// stillStandsBy reads the mark again. It stands until it is seen to be gone.
func (st *Stage) stillStandsBy(ctx context.Context) bool {
	return st.catalog.Settings.Refresh(ctx) != nil || st.standsBy()
}

// trim deletes from the internal streams what is old and read. It also looks after stages that were killed.
func (s *session) trim() error {
	for {
		if err := wait.Sleep(s.admitting, min(s.config.Retain, 10*time.Minute)); err != nil {
			return err
		}
		s.keepOthersPositions(s.admitting)
		for i := graphOutputs; i < len(s.outputs); i++ {
			if !s.outputs[i].own || s.outputs[i].compact {
				continue
			}
			behind, err := s.catalog.Trim(s.admitting, s.written[i], time.Now().Add(-s.config.Retain))
			if err != nil && s.admitting.Err() == nil {
				s.log.Warn("cannot trim", "error", err)
			} else if len(behind) > 0 {
				s.log.Warn("trimming waits for groups that have not read the old records", "topic", s.outputs[i].topic, "groups", behind)
			}
		}
	}
}
