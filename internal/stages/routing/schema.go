package routing

import (
	"fmt"
	"strings"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/topology"
)

// CheckSchema refuses selectors that would read an event differently on the two routes, whose keys differ.
func CheckSchema(schema codecs.Schema) error {
	for _, field := range []struct{ flag, selector string }{
		{"--tenant-field", schema.TenantField},
		{"--version-field", schema.VersionField},
		{"--event-id-field", schema.EventIDField},
		{"--type-field", schema.TypeField},
	} {
		for place := range strings.SplitSeq(field.selector, ",") {
			if strings.TrimSpace(place) == "@key" {
				return fmt.Errorf("%s reads @key, which on the order-keyed topic is the order id; "+
					"have producers put that field in a header or the value, and migrate a pipeline that reads it there", field.flag)
			}
		}
	}
	return nil
}

// RequireMigration returns the source of a pipeline that is moving its producers.
func RequireMigration(records *topology.Catalog) (*topology.Source, error) {
	source, err := records.RequireSource()
	if err == nil && source.Retired != "" {
		err = fmt.Errorf("pipeline %q has retired topic %s; produce to %s, keyed by order id", records.Name, source.Retired, source.Topic)
	} else if err == nil && source.RouteTo == "" {
		err = fmt.Errorf("pipeline %q is not moving its producers; start rekey with --route-to first", records.Name)
	} else if err == nil {
		err = CheckSchema(source.Schema)
	}
	return source, err
}
