package topology

import (
	"slices"

	"github.com/orderly/orderly/internal/catalog"
)

// Processors returns the users' own stages. Workers are not among them, and record no input.
func (c *Catalog) Processors() ([]*catalog.Stage, error) {
	stages, err := c.Stages()
	if err != nil {
		return nil, err
	}
	shipped := []string{RekeyGroup(c.Name), SequenceGroup(c.Name), RouteGroup(c.Name)}
	appliers, err := c.Appliers()
	for _, applier := range appliers {
		shipped = append(shipped, ApplyGroup(c.Name, applier.ID))
	}
	return slices.DeleteFunc(stages, func(s *catalog.Stage) bool { return slices.Contains(shipped, s.Group) || len(s.Inputs()) == 0 }), err
}
