package topics

import "github.com/orderly/orderly/internal/mirror"

// Partitioned returns the tables of which a lane needs its own partition: the stage's, and those that it joins.
func (s *Set) Partitioned() []*mirror.Mirror {
	tables := []*mirror.Mirror{s.Rows}
	for _, table := range s.Foreign {
		if !table.Whole {
			tables = append(tables, table.Rows)
		}
	}
	return tables
}
