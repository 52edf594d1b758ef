package topology

import (
	"cmp"
	"fmt"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/payloads"
)

// ByOrderTopic names the stream that is keyed by order id and not yet in sequence.
func ByOrderTopic(name string) string { return name + ".by-order" }

// SequencedTopic names the stream of released events.
func SequencedTopic(name string) string { return name + ".sequenced" }

// RekeyGroup names the group that reads the source.
func RekeyGroup(name string) string { return name + ".rekey" }

// SequenceGroup names the group whose table has the orders.
func SequenceGroup(name string) string { return name + ".sequence" }

// ApplyGroup names an applier's group.
func ApplyGroup(name, id string) string { return name + ".apply." + id }

// RouteGroup names the group that decides each order's route in a migration.
func RouteGroup(name string) string { return name + ".route" }

// Source is what decides the meaning of a pipeline's order state.
type Source struct {
	// Topic is the source's name, or several with commas, sorted.
	Topic  string        `json:"topic"`
	Schema codecs.Schema `json:"schema"`
	// Start is the --start of the first run. Records of the original topic below Cutoffs, by [Source.Slot], only seed
	// their orders.
	Start   string          `json:"start"`
	Cutoffs map[int32]int64 `json:"cutoffs,omitempty"`
	// Expired is true if the source had already lost records then.
	Expired bool `json:"expired,omitempty"`
	// InPlace is the id of the applier that reads the source itself, in a pipeline that has no rekey.
	InPlace string `json:"in_place,omitempty"`
	// TenantWide is true if that applier keeps each tenant's events in order, and not only each order's.
	TenantWide bool `json:"tenant_wide,omitempty"`
	// RouteTo is the order-keyed topic that producers are moving to, which is read beside Topic.
	// When the move is over it becomes Topic, and Retired names the old one.
	RouteTo string `json:"route_to,omitempty"`
	Retired string `json:"retired,omitempty"`
	// Output is the topic that the sequencer writes itself, if it has one.
	Output *Output `json:"output,omitempty"`
	// Schemas says where those of Avro and Protobuf records are.
	Schemas payloads.Settings `json:"schemas,omitzero"`
	// DecodesKeys is false in a pipeline whose ids were first made from the bytes of keys, with any schema id in them.
	DecodesKeys bool `json:"decodes_keys,omitempty"`
	// Trial is nil once the pipeline is known to have committed a record from its start on.
	Trial *catalog.Trial `json:"trial,omitempty"`
}

// Seed returns the mark for the source record at a position, which is empty from the start on.
func (s *Source) Seed(at *codecs.Position) codecs.Seed {
	if len(s.Cutoffs) == 0 {
		return ""
	}
	slot, original := s.Slot(at.Topic, at.Partition)
	switch {
	case !original || at.Offset >= s.Cutoffs[slot]:
		return ""
	case s.Expired && !s.Several(): // with several topics, a version that seems expired may be unread in another
		return codecs.PartialPast
	default:
		return codecs.WholePast
	}
}

// Original returns the topic that the pipeline started on.
func (s *Source) Original() string { return cmp.Or(s.Retired, s.Topic) }

// Routes returns the original topics, and then the order-keyed one if a migration has ever begun.
func (s *Source) Routes() []string {
	if s.Retired != "" {
		return []string{s.Retired, s.Topic}
	}
	return s.Topics()
}

// Topics returns the topics that have the pipeline's events.
func (s *Source) Topics() []string {
	if s.RouteTo == "" {
		return SplitTopics(s.Topic)
	}
	return []string{s.Topic, s.RouteTo}
}

const sourceKey = "source"

// Source returns the pipeline's source, or nil if no stage has read one yet.
func (c *Catalog) Source() (*Source, error) {
	source, err := kafka.Setting[Source](c.Settings, sourceKey)
	if source == nil || err != nil {
		return nil, err
	}
	return source, c.decoders.bind(source, c.Cluster.Conn)
}

// RequireSource is Source, with an error in place of nil.
func (c *Catalog) RequireSource() (*Source, error) {
	source, err := c.Source()
	if err == nil && source == nil {
		err = fmt.Errorf("the rekey stage of pipeline %q %w", c.Name, catalog.ErrNoPipeline)
	}
	return source, err
}

// OrderGroup names the group whose table has the orders.
func (s *Source) OrderGroup(name string) string {
	if s.InPlace != "" {
		return ApplyGroup(name, s.InPlace)
	}
	return SequenceGroup(name)
}

// Group names the group that reads the source.
func (s *Source) Group(name string) string {
	if s.InPlace != "" {
		return ApplyGroup(name, s.InPlace)
	}
	return RekeyGroup(name)
}
