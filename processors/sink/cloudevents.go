package sink

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-faster/jx"
)

// The values of --http-cloudevents.
const (
	binaryMode     = "binary"
	structuredMode = "structured"
)

const (
	structuredType = "application/cloudevents+json"
	batchType      = "application/cloudevents-batch+json"
)

// attributeName returns the attribute in a header of CloudEvents' Kafka binding.
func attributeName(header string) (string, bool) {
	name, ok := strings.CutPrefix(header, "ce_")
	return name, ok && isAttributeName(name)
}

func isAttributeName(name string) bool {
	return name != "" && name != "data" && name != "datacontenttype" && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789") == ""
}

// escapeAttribute percent-encodes as CloudEvents' HTTP binding says.
func escapeAttribute(value string) string { return escapeWith(value, '"') }

// cloudEvent is an event in neither mode.
type cloudEvent struct {
	// attributes are JSON values.
	attributes  map[string]json.RawMessage
	contentType string
	data        []byte
}

func jsonString(text string) json.RawMessage {
	if !utf8.ValidString(text) {
		text = escape(text)
	}
	var w jx.Writer
	w.Str(text)
	return w.Buf
}

// textOf returns an attribute's canonical text.
func textOf(value json.RawMessage) string {
	text, err := jx.DecodeBytes(value).Str()
	if err != nil {
		return string(value)
	}
	return text
}

// structuredEvent returns the members of a body that is a whole CloudEvent, and otherwise nil.
func structuredEvent(e *Event, body []byte) (members map[string]json.RawMessage) {
	binary := slices.ContainsFunc(e.Headers, func(h Header) bool { return h.Key == "ce_specversion" })
	if binary || !bytes.Contains(body, []byte(`"specversion"`)) || json.Unmarshal(body, &members) != nil || members["specversion"] == nil {
		return nil
	}
	return members
}

// cloudEvent returns the CloudEvent that the source has in either mode, or else makes one.
func (s Stream) cloudEvent(e *Event) cloudEvent {
	body := s.body(e)
	c := cloudEvent{attributes: structuredEvent(e, body)}
	whole := c.attributes != nil && c.takeData()
	if !whole {
		c.attributes, c.contentType, c.data = map[string]json.RawMessage{}, s.contentType(e), body
		for _, h := range e.Headers {
			if name, ok := attributeName(h.Key); ok && h.Value != nil {
				c.attributes[name] = jsonString(string(h.Value))
			}
		}
	}
	// The source does not name the pipeline, so that a relief and its cure send one event under one name.
	topic, _, _ := strings.Cut(e.Origin, "/")
	defaults := [][2]string{{"specversion", "1.0"}, {"id", e.Key}, {"source", "/topics/" + topic}, {"type", cmp.Or(e.Type, "orderly.event")}}
	if c.attributes["specversion"] == nil {
		defaults = append(defaults, [2]string{"subject", e.Order}, [2]string{"time", e.Time.UTC().Format(time.RFC3339Nano)})
	}
	for _, pair := range defaults {
		if c.attributes[pair[0]] == nil && pair[1] != "" {
			c.attributes[pair[0]] = jsonString(pair[1])
		}
	}
	return c
}

// takeData moves a structured event's data out of its members. It reports false if that cannot be read.
func (c *cloudEvent) takeData() bool {
	maps.DeleteFunc(c.attributes, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	c.contentType, c.data = textOf(c.attributes["datacontenttype"]), c.attributes["data"]
	if encoded := c.attributes["data_base64"]; encoded != nil {
		decoded, err := jx.DecodeBytes(encoded).Base64()
		if err != nil {
			return false
		}
		c.contentType, c.data = cmp.Or(c.contentType, "application/octet-stream"), decoded
	} else if c.contentType != "" && c.data != nil && !isJSON(c.contentType, c.data) {
		c.data = []byte(textOf(c.data))
	}
	c.contentType = cmp.Or(c.contentType, jsonType)
	maps.DeleteFunc(c.attributes, func(name string, _ json.RawMessage) bool { return !isAttributeName(name) })
	return true
}

// setHeaders writes the binary mode's.
func (c *cloudEvent) setHeaders(header http.Header) {
	for name, value := range c.attributes {
		header.Set("ce-"+name, escapeAttribute(textOf(value)))
	}
	header.Set("Content-Type", strings.Map(func(c rune) rune { return max(min(c, '~'), ' ') }, c.contentType))
}

// encode writes the structured mode's body.
func (c *cloudEvent) encode(w *jx.Encoder) {
	w.ObjStart()
	for _, name := range slices.Sorted(maps.Keys(c.attributes)) {
		w.FieldStart(name)
		w.Raw(c.attributes[name])
	}
	if len(c.data) > 0 {
		w.FieldStart("datacontenttype")
		w.Str(c.contentType)
		writeBody(w, "data", c.contentType, c.data)
	}
	w.ObjEnd()
}

// writeBody writes a member that has a body as JSON, or else one that has it in base64.
func writeBody(w *jx.Encoder, name, contentType string, body []byte) {
	if isJSON(contentType, body) {
		w.FieldStart(name)
		w.Raw(body)
	} else {
		w.FieldStart(name + "_base64")
		w.Base64(body)
	}
}
