// Package intake has the settings that turn a source's records into events.
package intake

import (
	"fmt"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
)

// Config says which topic is the source, and how to read it.
type Config struct {
	Source string `group:"Events" placeholder:"TOPIC" help:"The topic that has the events. A rekey with dense versions takes several, with commas."`
	Start  string `group:"Events" placeholder:"POINT" help:"Where to begin: oldest, newest, group:GROUP or time:TIME. It is ignored after the first commit."`
	// NewestSuffices accepts a compacted source whose keys each belong to one order.
	NewestSuffices bool `group:"Events" help:"Accept a compacted source that is keyed by order: each event has the order's whole state, so older ones may be lost."`
	codecs.Schema
}

// Validate reports a start or selector that cannot be read.
func (c Config) Validate() error {
	if err := catalog.Point(c.Start).Validate(); err != nil {
		return fmt.Errorf("--start: %w", err)
	}
	_, err := c.Parser()
	return err
}

// CountTombstones names the counter, in a stage's status, of tombstones that were passed over.
const CountTombstones = "tombstones"
