package rekey

import (
	"errors"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/topology"
)

// Graph returns the rekey graph without asking a broker, for goka's own processor and tester and for
// pipeline.NewTester. Unlike [Config.Open] it records and checks no settings, so it takes no start point or route.
func (c Config) Graph() (*goka.GroupGraph, error) {
	switch {
	case c.Events.Source == "":
		return nil, errors.New("--source is required")
	case c.RouteTo != "" || c.ToTopic != "" || c.Events.Start != "" && c.Events.Start != "oldest":
		return nil, errors.New("--start, --route-to and --to-topic are recorded in Kafka, so they need Config.Open")
	}
	return c.Outline()
}

// Outline returns a graph that has the stage's group and topics, for [pipeline.PlanFor]. It is not for running.
func (c Config) Outline() (*goka.GroupGraph, error) {
	unrecorded := &topology.Source{Topic: c.Events.Source, RouteTo: c.RouteTo, Schema: c.Events.Schema, DecodesKeys: true}
	if err := unrecorded.Bind(c.Stage.Config); err != nil {
		return nil, err
	}
	source, err := ingest.Of(unrecorded)
	if err != nil {
		return nil, err
	}
	return graph(c.Stage.Pipeline(), source, c.Partitions), nil
}
