package pipeline

import (
	"bytes"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// ValueJSON returns the record's value as JSON, whether it is JSON, Avro or Protobuf. The schemas come from
// Config.Registry. A handler returns its error as it is: the record is then tried again if the registry is down, and
// else quarantined.
func (c *Context) ValueJSON() ([]byte, error) {
	return c.session.stage.config.decoder.Value(c.Record())
}

// undecodable returns a codec's error as a handler's. It is permanent, unless the codec has asked for a retry.
func undecodable(err error) error {
	if fault.Wait(err) > 0 {
		return err
	}
	return fault.Permanent(lane.ReasonUndecodable, err)
}

// blameCodec is [undecodable] for goka's own report, which keeps only the text of the codec's error.
func (c *Context) blameCodec(reported error) error {
	for _, input := range c.shape().graph.InputStreams() {
		if input.Topic() != c.shape().declared(c.Record().Topic) {
			continue
		}
		_, err := input.Codec().Decode(bytes.Clone(c.Record().Value))
		if err == nil || fault.Wait(err) > 0 {
			return fault.RetryAfter(time.Second, reported)
		}
	}
	return undecodable(reported)
}

// withoutValueSchema returns a record's headers for another value, which the first one's schema does not describe.
func withoutValueSchema(headers []formats.Header) []formats.Header {
	namesSchema := func(h formats.Header) bool { return h.Key == payloads.Value.Header() }
	if !slices.ContainsFunc(headers, namesSchema) {
		return headers
	}
	return slices.DeleteFunc(slices.Clone(headers), namesSchema)
}
