package pipeline

import (
	"errors"
	"fmt"
	"math"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/gokabridge"
)

// runUnderGoka is the callback that goka's own processor calls for a Stream. The handler runs on a lane that lasts
// for this one record, and what it did is then done through goka's context.
func (s *Stream) runUnderGoka(host goka.Context, message any) {
	value, _ := message.([]byte) // it is nil under goka.NilProcess
	if err := s.handleUnderGoka(host, value); err != nil {
		host.Fail(fmt.Errorf("record %s/%d/%d: %w", host.Topic(), host.Partition(), host.Offset(), err))
	}
}

func unsupported(what string) error {
	return fmt.Errorf("goka's own processor cannot run %s; use pipeline.Run or pipeline.NewTester", what)
}

func (s *Stream) handleUnderGoka(host goka.Context, value []byte) error {
	if s.Gate != nil || s.Tracker != nil || s.Wake != nil || s.Sweep.Handle != nil {
		return unsupported("a Gate, Tracker, Wake or Sweep")
	}
	graph, record, err := gokabridge.Inspect(host, value)
	if err != nil {
		return err
	}
	shape, err := shapeOf("goka", graph)
	if err != nil {
		return err
	}
	l, err := loneLane(host.Context(), shape, math.MaxInt32) // goka's producer has the real limit
	if err != nil {
		return err
	}
	l.host, l.number = host, record.Partition
	l.config.Bare = true // there is no quarantine, so a bad record fails
	if table := graph.GroupTable(); table != nil {
		if string(s.orderingKey(nil, &record)) != host.Key() {
			return unsupported("a table whose rows are under another key than the record's")
		}
		row, err := gokabridge.Row(host, table.Codec())
		if err != nil {
			return err
		}
		l.table.Put(record.Key, row)
	}
	done, err := l.runAlone(record)
	if err != nil {
		return err
	}
	return replay(host, shape, done)
}

// replay does a record's effects through goka. It checks them all first, since goka cannot take one back.
func replay(host goka.Context, shape *shape, done *effects) error {
	var errs []error
	out := gokabridge.Effects{Context: host}
	for _, w := range done.writes {
		codec := shape.outputs[tableOutput].codec
		if codec == nil || string(w.key) != host.Key() {
			return unsupported("queues, side rows, or rows without goka.Persist")
		}
		errs = append(errs, out.SetRow(codec, w.value))
	}
	if done.out.OverridesKeys() {
		return unsupported("SendInLane")
	}
	done.out.Each(func(index int, r formats.Record) {
		if index == quarantineOutput {
			errs = append(errs, unsupported("Note, which writes to the quarantine"))
			return
		}
		output := &shape.outputs[index]
		loop := shape.graph.LoopStream()
		errs = append(errs, out.Send(output.topic, loop != nil && loop.Topic() == output.topic, output.codec, r))
	})
	if err := errors.Join(errs...); err != nil {
		return err
	}
	out.Apply()
	return nil
}
