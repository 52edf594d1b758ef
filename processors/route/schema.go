package route

import (
	"fmt"
	"strings"

	"github.com/orderly/orderly/codecs"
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
