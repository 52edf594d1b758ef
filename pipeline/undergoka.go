package pipeline

import (
	"errors"
	"fmt"
	"math"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/pipeline/internal/effects"
	"github.com/orderly/orderly/pipeline/internal/lane"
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
	if s.Gate != nil || s.Tracker != nil || s.Feed != nil || s.Wake != nil || s.Sweep.Handle != nil || s.Timer != nil {
		return unsupported("a Gate, Tracker, Feed, Wake, Sweep or Timer")
	}
	graph, record, err := gokabridge.Inspect(host, value)
	if err != nil {
		return err
	}
	shape, err := shapeOf("goka", graph)
	if err != nil {
		return err
	}
	// goka's producer has the real limit of a record's size. There is no quarantine, so a bad record fails.
	lone, err := loneSession(host.Context(), shape, lonePlace{partition: record.Partition, limit: math.MaxInt32, noQuarantine: true, env: lane.RealEnv()})
	if err != nil {
		return err
	}
	defer lone.shutdown.CancelHandlers()
	lone.host = host
	l := lone.lanes.Lane(record.Partition)
	if table := graph.GroupTable(); table != nil {
		if s.OrderBy != nil && string(s.OrderBy(nil, &record)) != host.Key() {
			return unsupported("a table whose rows are under another key than the record's")
		}
		row, err := gokabridge.Row(host, table.Codec())
		if err != nil {
			return err
		}
		l.Table().Put(record.Key, row)
	}
	done, err := l.RunAlone(record)
	if err != nil {
		return err
	}
	return replay(host, shape, done)
}

// replay does a record's effects through goka. It checks them all first, since goka cannot take one back.
func replay(host goka.Context, shape *shape, done *effects.Buffer) error {
	var errs []error
	out := gokabridge.Effects{Context: host}
	for _, w := range done.Writes {
		codec := shape.codecs[lane.TableOutput]
		if codec == nil || string(w.Key) != host.Key() {
			return unsupported("queues, side rows, or rows without goka.Persist")
		}
		errs = append(errs, out.SetRow(codec, w.Value))
	}
	if done.Out.OverridesKeys() {
		return unsupported("SendInLane")
	}
	done.Out.Each(func(index int, r formats.Record) {
		if index == lane.QuarantineOutput {
			errs = append(errs, unsupported("Note, which writes to the quarantine"))
			return
		}
		topic := shape.layout.Outputs[index].Topic
		loop := shape.graph.LoopStream()
		errs = append(errs, out.Send(topic, loop != nil && loop.Topic() == topic, shape.codecs[index], r))
	})
	if err := errors.Join(errs...); err != nil {
		return err
	}
	out.Apply()
	return nil
}
