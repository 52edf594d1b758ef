package apply

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sink"
)

// countLeftOut counts the events that --types leaves out.
const countLeftOut = "left_out"

// content is what an applier reads of an event beside its identity.
type content struct {
	parser *codecs.Parser
	// types are the only ones to deliver, if there are any.
	types []string
	// firstLeftOut logs the first event that is left out, so that a misspelt type shows.
	firstLeftOut *sync.Once
	log          *slog.Logger
	// decodes is true if the sink gets Avro and Protobuf as JSON, and typed if it gets each event's type.
	decodes, typed bool
}

func (c Config) content(source *ingest.Source) content {
	return content{
		parser: source.Parser, types: c.Types, firstLeftOut: new(sync.Once), log: c.logger(),
		decodes: c.sendsJSON(source) && source.Decoder().HasSchemas(),
	}
}

// sendsJSON reports whether the sink is to take payloads as JSON. An endpoint is told an envelope's own content type,
// but a table's column has one type for all.
func (c Config) sendsJSON(source *ingest.Source) bool {
	if c.Sink.Payload != "" {
		return c.Sink.Payload == sink.JSON
	}
	enveloped := source.Format != "" && c.toDatabase()
	return source.JSON() || enveloped || c.Sink.Mapped()
}

// typeInHeader reports whether the first place of an event's type is a header.
func typeInHeader(source *ingest.Source) bool {
	first, _, _ := strings.Cut(source.TypeField, ",")
	return strings.HasPrefix(first, "@header:") || source.Format == "cloudevents"
}

// leavesOut reports whether --types keeps an event from the destination, and counts it if so.
func (n *content) leavesOut(c *pipeline.Context, e *codecs.Event) bool {
	if len(n.types) == 0 {
		return false
	}
	kind, err := n.parser.ReadType(&codecs.Record{Value: e.Payload, Headers: e.Headers})
	if err != nil {
		c.Fail(err)
	}
	if slices.Contains(n.types, string(kind)) {
		return false
	}
	n.firstLeftOut.Do(func() {
		n.log.Warn("--types leaves out events for good, and this is the first", "type", fmt.Sprintf("%.100s", kind), "types", strings.Join(n.types, ","))
	})
	c.Count(countLeftOut)
	return true
}

// fill gives a sink's event its type, and its payload as JSON.
func (n *content) fill(to *sink.Event, e *codecs.Event) error {
	if !n.typed && !n.decodes {
		return nil
	}
	r := &codecs.Record{Value: e.Payload, Headers: e.Headers}
	var kind []byte
	var errType, errValue error
	if n.typed {
		kind, errType = n.parser.ReadType(r)
	}
	if n.decodes {
		to.Payload, errValue = n.parser.Decoder().Value(r)
		to.Decoded = n.parser.Decoder().Encoded(r)
		if to.Decoded {
			to.Encoded = e.Payload
		}
	}
	to.Type = string(kind)
	return cmp.Or(errType, errValue)
}
