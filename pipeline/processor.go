package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/internal/lane"
	"github.com/orderly/orderly/pipeline/internal/lifecycle"
	"github.com/orderly/orderly/pipeline/internal/topics"
)

// This file has what a Stage offers in place of a goka.Processor.

// ErrNotOwned reports a key whose partition another instance has.
var ErrNotOwned = errors.New("another instance has the key's partition")

// prepareTimeout bounds how long New tries to create a goka application's table.
const prepareTimeout = 15 * time.Second

// callbackKind says what kind of goka callback an input has. A Stream of the user's has none.
type callbackKind byte

const (
	noCallback       callbackKind = iota
	declaredCallback              // of [Input]
	plainCallback                 // of goka.Input or goka.Loop
)

// describeForGoka tells the layout what decides whether the stage takes over from plain goka, and how.
func (s *shape) describeForGoka() {
	l := &s.layout
	l.Goka = topics.Goka{Callbacks: true, Persists: s.graph.GroupTable() != nil}
	for _, in := range s.inputs {
		l.Goka.Callbacks = l.Goka.Callbacks && in.callback != noCallback
		l.Goka.Plain = l.Goka.Plain || in.callback == plainCallback
		l.OwnKeys = l.OwnKeys || in.OrderBy != nil
	}
	l.Goka.Plain = l.Goka.Plain && l.Goka.Callbacks
	if loop := s.graph.LoopStream(); loop != nil {
		l.Goka.Loop = loop.Topic()
	}
	for _, edge := range s.graph.JointTables() {
		if _, keyed := edge.Codec().(rowKeyer); !keyed && !l.OwnKeys {
			l.BareJoins = append(l.BareJoins, edge.Topic())
		}
	}
}

// takeOptions applies goka's options. The configuration comes first where both say something.
func (c *Config) takeOptions(graph *goka.GroupGraph, given []goka.ProcessorOption) (gokabridge.Options, error) {
	options, err := gokabridge.ReadOptions(graph, given)
	if err != nil {
		return options, fmt.Errorf("graph %s: %w", graph.Group(), err)
	}
	if c.FNV && options.Hasher != nil && topics.HashedBy(options.Hasher).Name != topics.FNV.Name {
		return options, fmt.Errorf("graph %s: give Config.FNV or goka.WithHasher, not both", graph.Group())
	}
	c.ClientID = cmp.Or(c.ClientID, options.ClientID)
	if options.Standby {
		c.Standbys = cmp.Or(c.Standbys, 1)
	}
	return options, nil
}

// givenPlacement returns the placement that the user has asked for, if any.
func (st *Stage) givenPlacement() topics.Placement {
	switch {
	case st.config.FNV:
		return topics.FNV
	case st.options.Hasher != nil:
		return topics.HashedBy(st.options.Hasher)
	default:
		return topics.Placement{}
	}
}

// prepareTable creates a goka application's table, as goka.NewProcessor does, so that a view can be made before Run.
func (st *Stage) prepareTable() {
	layout := st.shape.layout
	if !layout.Goka.Persists || !layout.Goka.Plain && st.givenPlacement().Name == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), prepareTimeout)
	defer cancel()
	cluster, err := st.monitor.Dial(ctx, st.config.Config)
	if err == nil {
		defer cluster.Close()
		err = topics.PrepareTable(ctx, cluster, &layout, st.topicsConfig(""))
	}
	if err != nil { // Run waits for what is missing, or reports it
		st.log.Debug("the table is not created before Run", "group", st.shape.group, "error", err)
	}
}

// announce calls goka's rebalance callback.
func (st *Stage) announce(partitions []int32) {
	if st.options.Rebalance == nil {
		return
	}
	assignment := goka.Assignment{}
	for _, p := range partitions {
		assignment[p] = sarama.OffsetNewest
	}
	st.options.Rebalance(assignment)
}

// WaitForReady returns once the instance has its partitions and their tables. Its error is [ErrNotRunning] if the stage
// has stopped.
func (st *Stage) WaitForReady(ctx context.Context) error {
	return wait.Every(5*time.Millisecond).Until(ctx, func() (bool, error) {
		if state, _ := st.state.Current(); state == lifecycle.Stopped {
			return false, ErrNotRunning
		}
		return st.current.Load() != nil, nil
	})
}

// Get returns a key's committed row, decoded by the codec of goka.Persist, or nil. It may be called at any time. Its
// error is [ErrNotOwned] for a key of another instance, and [ErrNotRunning] during a start or a rebalance.
func (st *Stage) Get(key string) (any, error) {
	codec := st.shape.codecs[lane.TableOutput]
	if codec == nil {
		return nil, fmt.Errorf("graph %s has no table; add goka.Persist", st.shape.group)
	}
	s := st.current.Load()
	if s == nil {
		return nil, ErrNotRunning
	}
	row, err := s.committedRow([]byte(key))
	if st.current.Load() != s {
		return nil, ErrNotRunning // another instance may have changed the row
	}
	if row == nil || err != nil {
		return nil, err
	}
	value, err := codec.Decode(bytes.Clone(row))
	if err != nil {
		return nil, fmt.Errorf("decode row %q of group %s: %w", key, st.shape.group, err)
	}
	return value, nil
}

// committedRow tries the key's own partition first. A row is where its records came, which producers decide.
func (s *session) committedRow(key []byte) ([]byte, error) {
	if bytes.HasPrefix(key, []byte(formats.RuntimePrefix)) {
		return nil, nil
	}
	partitions := s.outputs[lane.TableOutput].Partitions
	home := s.stage.placement.Partition(key, partitions)
	var owned int32
	for i := range partitions {
		l := s.lanes.Lane((home + i) % partitions)
		if l == nil {
			continue
		}
		if row, err := l.Table().GetCommitted(key); row != nil || err != nil {
			return row, err
		}
		owned++
	}
	if owned < partitions && (s.lanes.Lane(home) == nil || s.stage.shape.layout.OwnKeys) {
		return nil, fmt.Errorf("key %q: %w", key, ErrNotOwned)
	}
	return nil, nil
}
