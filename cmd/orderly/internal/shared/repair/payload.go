package repair

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/pipeline/fault"
)

// Decoded is a key or value that has a schema: its content as JSON, or why that cannot be given.
type Decoded struct {
	JSON    json.RawMessage `json:"json,omitempty"`
	Problem string          `json:"problem,omitempty"`
}

// decode returns nil for content that has no schema.
func (d *connection) decode(r *codecs.Record, part payloads.Part) *Decoded {
	doc, err := payloads.Read(d.decoder, r, part)
	if err == nil && !doc.Framed {
		return nil
	}
	var text []byte
	if err == nil {
		text, err = doc.JSON()
	}
	switch {
	case err != nil:
		return &Decoded{Problem: err.Error()}
	case !json.Valid(text) || !utf8.Valid(text):
		return &Decoded{Problem: fmt.Sprintf("the %v is not JSON in UTF-8", part)}
	}
	return &Decoded{JSON: bytes.Clone(text)}
}

// encodeLike writes a JSON payload by the schema of the record that it corrects, since that record's readers expect
// one. Any other payload stays as it is.
func (d *connection) encodeLike(r *codecs.Record, payload []byte) ([]byte, error) {
	text := bytes.TrimSpace(bytes.TrimPrefix(payload, []byte("\uFEFF")))
	meantAsJSON := json.Valid(text) || bytes.HasPrefix(text, []byte{'{'}) && utf8.Valid(text)
	if !meantAsJSON || !d.decoder.HasSchemas() || !d.decoder.Encoded(r) {
		return payload, nil
	}
	encoded, err := d.decoder.Encode(r, text)
	if reason, permanent := fault.Reason(err); permanent && reason != payloads.ReasonUndecodable {
		return nil, refusal(fmt.Sprintf("the payload cannot be encoded as the record is: %v; or give the bytes of a whole record as the payload", err))
	} else if permanent {
		return nil, refusal(fmt.Sprintf("the payload cannot be encoded as the record is: %v", err))
	}
	return encoded, err
}

// parseRekeyed reads a corrected payload of an event that is past the rekey, which has replaced the source's key. What
// the selectors took from that key stays as it was.
func (d *connection) parseRekeyed(old *codecs.Event, payload []byte, e *codecs.Event) error {
	schema := d.parser.Schema
	r := codecs.Record{Value: payload, Headers: slices.Clone(old.Headers)}
	for i, field := range []struct {
		selector *string
		value    []byte
	}{{&schema.TenantField, old.Tenant}, {&schema.OrderField, old.Order}, {&schema.VersionField, old.Version}, {&schema.EventIDField, old.ID}, {&schema.TypeField, nil}} {
		kept := fmt.Sprint("orderly.kept-", i)
		places := strings.Split(*field.selector, ",")
		for j, place := range places {
			if strings.Contains(place, "@key") {
				places[j] = "@header:" + kept
			}
		}
		*field.selector = strings.Join(places, ",")
		r.Headers = append(r.Headers, codecs.Header{Key: kept, Value: field.value})
	}
	parser, err := schema.Parser()
	if err != nil {
		return err
	}
	if why := parser.Parse(&r, e); why != nil {
		return unusable(why)
	}
	e.Headers = old.Headers
	return nil
}
