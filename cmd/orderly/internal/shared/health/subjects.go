package health

import (
	"cmp"
	"slices"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/sharegroup"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/topology"
)

// subject is a part as the pipeline's records describe it.
type subject struct {
	*catalog.Stage
	kind   Kind
	inputs []string
	// applier is set for an applier, and shareGroup for workers.
	applier     topology.Applier
	shareGroup  string
	destination string
	standsBy    bool
	// replay is an applier's last, or nil.
	replay *topology.Replay
}

// subjectsOf returns the parts in the order of the stream.
func subjectsOf(records *topology.Catalog) (subjects []subject, err error) {
	stages, errStages := records.Stages()
	appliers, errAppliers := records.Appliers()
	source, errSource := records.Source()
	if err := cmp.Or(errStages, errAppliers, errSource); err != nil {
		return nil, err
	}
	name, byGroup := records.Name, map[string]subject{}
	// A part that is recorded or implied, and has yet to make its topics, must not go unnoticed.
	expect := func(group string, s subject) {
		s.Stage = &catalog.Stage{Group: group}
		byGroup[group] = s
	}
	if source != nil && source.InPlace == "" {
		expect(topology.RekeyGroup(name), subject{kind: Rekey})
		expect(topology.SequenceGroup(name), subject{kind: Sequence, destination: cmp.Or(source.Output, new(topology.Output)).Topic})
	}
	if source != nil && source.InPlace != "" {
		expect(topology.ApplyGroup(name, source.InPlace), subject{kind: Apply})
	}
	if source != nil && source.RouteTo != "" {
		expect(topology.RouteGroup(name), subject{kind: Route})
	}
	for _, a := range appliers {
		replay, err := records.Replay(a.ID)
		if err != nil {
			return nil, err
		}
		expect(topology.ApplyGroup(name, a.ID), subject{kind: Apply, applier: a, destination: cmp.Or(a.Sink, a.Topic), replay: replay})
	}
	for _, stage := range stages {
		s, expected := byGroup[stage.Group]
		if !expected && stage.Group == topology.RouteGroup(name) {
			continue // the router ends with its migration
		}
		s.Stage, s.kind, s.standsBy = stage, cmp.Or(s.kind, Processor), records.Settings.Has(catalog.StandbyKey(stage.Group))
		s.inputs = slices.DeleteFunc(stage.Inputs(), func(topic string) bool { return s.kind == Rekey && topic == source.Retired })
		if group, ok := sharegroup.Of(name, stage); ok {
			s.kind, s.shareGroup = Workers, group
		}
		byGroup[stage.Group] = s
	}
	for _, s := range byGroup {
		subjects = append(subjects, s)
	}
	order := []Kind{Rekey, Sequence, Route, Apply, Processor, Workers}
	slices.SortFunc(subjects, func(a, b subject) int {
		return cmp.Or(slices.Index(order, a.kind)-slices.Index(order, b.kind), cmp.Compare(a.Group, b.Group))
	})
	return subjects, nil
}

func (s subject) part() Part {
	return Part{Group: s.Group, Kind: s.kind, Inputs: append([]string{}, s.inputs...), Destination: s.destination}
}
