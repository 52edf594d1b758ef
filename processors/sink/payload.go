package sink

import "bytes"

// A schema registry's prefix is a zero byte and a four-byte schema id.
const registryPrefix = 5

// body returns the payload without the framing that a JSON parser would refuse, and nil for none.
func (s Stream) body(e *Event) []byte {
	payload := e.Payload
	if !s.JSON {
		return payload
	}
	if len(payload) >= registryPrefix && payload[0] == 0 {
		payload = payload[registryPrefix:]
	}
	payload = bytes.TrimPrefix(payload, []byte("\uFEFF"))
	if len(payload) == 0 {
		return nil
	}
	return payload
}

// sqlPayload returns the payload as a driver value: text for JSON, else bytes, and NULL for a tombstone.
func (s Stream) sqlPayload(e *Event) any {
	switch body := s.body(e); {
	case body == nil:
		return nil
	case s.JSON:
		return string(body)
	default:
		return body
	}
}
