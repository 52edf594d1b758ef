package routing

import (
	"fmt"

	"github.com/orderly/orderly/internal/topology"
)

// RequireMigration returns the source of a pipeline that is moving its producers.
func RequireMigration(records *topology.Catalog) (*topology.Source, error) {
	source, err := records.RequireSource()
	if err == nil && source.Retired != "" {
		err = fmt.Errorf("pipeline %q has retired topic %s; produce to %s, keyed by order id", records.Name, source.Retired, source.Topic)
	} else if err == nil && source.RouteTo == "" {
		err = fmt.Errorf("pipeline %q is not moving its producers; start rekey with --route-to first", records.Name)
	}
	return source, err
}
