package sink

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"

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
	header := http.Header{}
	if err := addHeaders(header, "--http-header", s.config.Headers); err != nil {
		return nil, err
	}
	if s.config.HeaderFile != "" {
		text, err := os.ReadFile(s.config.HeaderFile)
		if err != nil {
			return nil, fmt.Errorf("--http-header-file: %w", err)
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
	return header, nil
}

func (s *httpSink) eventHeaders(e *Event, configured http.Header) http.Header {
	header := http.Header{
		"Idempotency-Key": {escape(e.Key)},
		"Orderly-Origin":  {escape(e.Origin)},
		"Content-Type":    {"application/octet-stream"},
		"User-Agent":      {"orderly"},
	}
	if !s.stream.Jobs {
		header.Set("Orderly-Tenant", escape(e.Tenant))
		header.Set("Orderly-Order", escape(e.Order))
		header.Set("Orderly-Version", escape(e.Version))
	}
	if s.stream.JSON {
		header.Set("Content-Type", "application/json")
	}
	for _, h := range e.Headers {
		// A broken trace header is dropped: the transport would refuse the request at every retry.
		trace := strings.EqualFold(h.Key, "traceparent") || strings.EqualFold(h.Key, "tracestate")
		if trace && len(h.Value) <= maxTraceHeader && httpguts.ValidHeaderFieldValue(string(h.Value)) {
			header.Set(h.Key, string(h.Value))
		}
	}
	maps.Copy(header, configured)
	return header
}

const maxTraceHeader = 512

// escape percent-encodes what a header cannot carry, and '+', which some decoders read as a space.
func escape(text string) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		if c <= ' ' || c > '~' || c == '%' || c == '+' {
			fmt.Fprintf(&b, "%%%02X", c)
		} else {
			b.WriteByte(c)
		}
	}
	return b.String()
}

// minSecret keeps redact from blanking every "1" and "v2" in an answer.
const minSecret = 4

// redact removes what may be secret from an answer, since servers often echo the request.
func (s *httpSink) redact(answer string, configured http.Header) string {
	secrets := strings.FieldsFunc(s.url.Path+"/"+s.url.EscapedPath(), func(r rune) bool { return r == '/' })
	for pair := range strings.SplitSeq(s.url.RawQuery, "&") {
		_, value, _ := strings.Cut(pair, "=")
		secrets = append(secrets, cmp.Or(value, pair))
	}
	for _, values := range s.url.Query() {
		secrets = append(secrets, values...)
	}
	for _, values := range configured {
		secrets = append(secrets, strings.Fields(strings.Join(values, " "))...)
	}
	user, password, _ := (&http.Request{Header: configured}).BasicAuth()
	secrets = append(secrets, user, password)

	// Longest first, so that a secret that contains another goes whole.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, secret := range secrets {
		if len(secret) >= minSecret {
			pairs = append(pairs, secret, "***")
		}
	}
	return strings.NewReplacer(pairs...).Replace(strings.TrimSpace(answer))
}
