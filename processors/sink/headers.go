package sink

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/go-faster/jx"
	"golang.org/x/net/http/httpguts"
)

// addHeaders parses NAME: VALUE lines. Its errors quote no value, since one may be a secret.
func addHeaders(header http.Header, flag string, lines []string) error {
	for i, line := range lines {
		if strings.TrimSpace(line) == "" {
			continue
		}
		name, value, found := strings.Cut(line, ":")
		name, value = http.CanonicalHeaderKey(name), strings.TrimSpace(value)
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("%s: header %d is not of the form NAME: VALUE", flag, i+1)
		}
		if strings.HasPrefix(name, "Orderly-") || slices.Contains([]string{"Idempotency-Key", "Host", "Content-Length", "Transfer-Encoding"}, name) {
			return fmt.Errorf("%s: the sink sets %s itself; remove it", flag, name)
		}
		header.Add(name, value)
	}
	return nil
}

// configuredHeaders reads its files on every call, so that a rotated secret takes effect at once.
func (s *httpSink) configuredHeaders() (http.Header, error) {
	if s.fixed != nil {
		return s.fixed, nil
	}
	header := http.Header{}
	if err := addHeaders(header, "--http-header", s.config.Headers); err != nil {
		return nil, err
	}
	if s.config.HeaderFile != "" {
		text, err := os.ReadFile(s.config.HeaderFile)
		if err != nil {
			return nil, fileError("--http-header-file", err)
		}
		if err := addHeaders(header, "--http-header-file", strings.Split(string(text), "\n")); err != nil {
			return nil, err
		}
	}
	if user := s.url.User; user != nil && header.Get("Authorization") == "" {
		inURL, _ := user.Password()
		password, err := s.config.password(inURL)
		if err != nil {
			return nil, err
		}
		(&http.Request{Header: header}).SetBasicAuth(user.Username(), password)
	}
	return header, s.checkCleartext(header)
}

const userAgent = "orderly"

// request returns the headers and the body for one event. The body is a copy, because the transport can still be
// reading it after an early answer.
func (s *httpSink) request(e *Event, configured http.Header) (http.Header, []byte) {
	header := make(http.Header, 8)
	s.forwarder.forward(header, e.Headers, configured)
	own := []string{s.idempotencyKey(e), escape(e.Origin), s.stream.contentType(e), userAgent, escape(e.Tenant), escape(e.Order), escape(e.Version)}
	if s.stream.Jobs {
		own = own[:4]
	}
	for i := range own {
		header[ownHeaders[i]] = own[i : i+1 : i+1]
	}
	body := s.stream.body(e)
	switch s.config.CloudEvents {
	case binaryMode:
		c := s.stream.cloudEvent(e)
		c.setHeaders(header)
		body = c.data
	case structuredMode:
		var w jx.Encoder
		c := s.stream.cloudEvent(e)
		c.encode(&w)
		maps.DeleteFunc(header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Ce-") })
		header["Content-Type"], body = []string{structuredType}, w.Bytes()
	}
	maps.Copy(header, configured)
	return header, bytes.Clone(body)
}

var ownHeaders = [...]string{"Idempotency-Key", "Orderly-Origin", "Content-Type", "User-Agent", "Orderly-Tenant", "Orderly-Order", "Orderly-Version"}

func (s *httpSink) idempotencyKey(e *Event) string {
	if s.stream.QuotedKeys {
		// Of printable ASCII this escapes only " and \, as a structured field's string does.
		return strconv.Quote(escape(e.Key))
	}
	return escape(e.Key)
}

// escape percent-encodes what a header cannot carry, and '+', which some decoders read as a space.
func escape(text string) string { return escapeWith(text, '+') }

func escapeWith(text string, also rune) string {
	needsEscape := func(c rune) bool { return c <= ' ' || c > '~' || c == '%' || c == also }
	if !strings.ContainsFunc(text, needsEscape) {
		return text
	}
	var b strings.Builder
	for _, c := range []byte(text) {
		if needsEscape(rune(c)) {
			fmt.Fprintf(&b, "%%%02X", c)
		} else {
			b.WriteByte(c)
		}
	}
	return b.String()
}
