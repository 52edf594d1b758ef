package sink

import (
	"encoding/json"
	"mime"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/orderly/orderly/codecs"
)

// Servers refuse more, and would then refuse the event at every retry.
const (
	maxForwardedBytes   = 6 << 10
	maxForwardedHeaders = 64
	maxTraceHeader      = 512
)

// reservedHeader matches, in lower case and with dashes, the names that would change how a request is framed, routed,
// authorised or answered, and not only say something of its event.
var reservedHeader = regexp.MustCompile(`^(-.*|orderly-.*|(x-)?idempotency-key|` +
	// The connection and the message.
	`host|connection|keep-alive|te|trailers?|transfer-encoding|upgrade|http2-settings|expect|via|max-forwards|proxy(-.+)?|content-.+|` +
	`(repr-|want-.*)?digest|date|user-agent|priority|early-data|` +
	// The answer.
	`accept(-.+)?|if(-.+)?|range|prefer|cache-control|pragma|` +
	// Who calls, and from where.
	`origin|referer|from|sec-.+|access-control-.+|forwarded(-.+)?|cf-.+|.*-(client|real|remote|originating)-(ip|addr)|client-ip|` +
	`(x-)?(remote|ssl|client-cert|oidc)(-.+)?|metadata(-flavor)?|impersonate-.+|(.+-)?(auth[nz]?|authenticated|authorization|cookie|csrf|xsrf|dpop|signature|token|secret|password)(-.+)?|` +
	`x-(forwarded|original|rewrite|http|method|host|envoy|amzn?|aws|goog|ms|appengine|middleware|consumer|client-principal)(-.+)?)$`)

// dashed returns a name as a server may come to read it: some take _ and . for -.
func dashed(name string) string {
	return strings.Map(func(c rune) rune {
		if c == '_' || c == '.' {
			return '-'
		}
		return c
	}, strings.ToLower(name))
}

// forwarder decides which of a record's headers go into a request.
type forwarder struct {
	// only lists the names to pass on, dashed. If it is empty, all that are safe are.
	only []string
	// names has the outcome for each name of a record, up to a number.
	names sync.Map
	known atomic.Int64
}

// nameFor returns the request's name for a record's header, which is empty if that must stay behind.
func (f *forwarder) nameFor(key string) string {
	const remembered = 1000
	if name, ok := f.names.Load(key); ok {
		return name.(string)
	}
	key = strings.Clone(key)
	name := f.decide(key)
	if f.known.Add(1) <= remembered {
		f.names.Store(key, name)
	}
	return name
}

func (f *forwarder) decide(key string) string {
	plain := dashed(key)
	attribute, isAttribute := attributeName(key)
	switch {
	case isAttribute:
		return http.CanonicalHeaderKey("ce-" + attribute)
	case plain == "traceparent" || plain == "tracestate":
	case !httpguts.ValidHeaderFieldName(key), reservedHeader.MatchString(plain), namesCredential(key), namesCredential(plain):
		return ""
	case len(f.only) > 0 && (!slices.Contains(f.only, plain) || f.only[0] == codecs.None):
		return ""
	}
	return http.CanonicalHeaderKey(key)
}

// forward adds a record's headers, unless the operator has set one of that name.
func (f *forwarder) forward(to http.Header, headers []Header, configured http.Header) {
	size, count, dropped := 0, 0, 0
	for _, h := range headers {
		name := f.nameFor(h.Key)
		if name == "" || h.Value == nil || overrides(name, configured) {
			continue
		}
		value := string(h.Value)
		single := strings.HasPrefix(name, "Ce-") || name == "Traceparent" || name == "Tracestate"
		switch {
		case strings.HasPrefix(name, "Ce-"):
			value = escapeAttribute(value)
		case single && (len(value) > maxTraceHeader || !httpguts.ValidHeaderFieldValue(value)):
			continue // a broken trace is worse than none
		case !httpguts.ValidHeaderFieldValue(value):
			value = escape(value)
		}
		switch {
		case size+len(name)+len(value) > maxForwardedBytes || count == maxForwardedHeaders:
			dropped++
			continue
		case single:
			to[name] = []string{value}
		default:
			to[name] = append(to[name], value)
		}
		size, count = size+len(name)+len(value), count+1
	}
	if dropped > 0 {
		to["Orderly-Headers-Dropped"] = []string{strconv.Itoa(dropped)}
	}
}

func overrides(name string, configured http.Header) bool {
	for own := range configured {
		if len(own) == len(name) && dashed(own) == dashed(name) {
			return true
		}
	}
	return false
}

const jsonType = "application/json"

// contentType returns the type of the body that an event has.
func (s Stream) contentType(e *Event) string {
	isEnvelope := s.Format != ""
	for _, h := range slices.Backward(e.Headers) {
		if !e.Decoded && len(h.Value) <= maxTraceHeader && (strings.EqualFold(h.Key, "content-type") || strings.EqualFold(h.Key, "contentType")) {
			// Spring writes its contentType as a JSON string.
			value := strings.Trim(string(h.Value), " ")
			if strings.HasPrefix(value, `"`) {
				value = strings.Trim(value, `"`)
			}
			if kind, _, err := mime.ParseMediaType(value); err == nil && strings.Contains(kind, "/") && httpguts.ValidHeaderFieldValue(value) {
				return value
			}
		}
		isEnvelope = isEnvelope || h.Key == "ce_specversion"
	}
	switch {
	case s.Format == "cloudevents" && structuredEvent(e, s.body(e)) != nil:
		return structuredType
	case s.JSON, isEnvelope && json.Valid(e.Payload):
		return jsonType
	}
	return "application/octet-stream"
}

// isJSON reports whether a body of some type can stand in a JSON document as it is.
func isJSON(contentType string, body []byte) bool {
	kind, _, _ := strings.Cut(strings.ToLower(contentType), ";")
	return strings.HasSuffix(strings.TrimSpace(kind), "json") && json.Valid(body) && utf8.Valid(body)
}
