package sink

import (
	"cmp"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// longSecret is the length from which a value is taken for a secret when its name leaves that open.
const longSecret = 16

var (
	// nameWord finds the words of snake_case, kebab-case and camelCase names.
	nameWord = regexp.MustCompile(`[A-Z]?[a-z0-9]+|[A-Z0-9]+`)

	// credentialEnding matches names, in lower case and without separators, that can only be a credential's.
	credentialEnding = regexp.MustCompile(`(token|secret|password|passwd|passphrase|passcode|signature|credentials?|authorization|` +
		`(api|access|secret|auth|private|subscription|app|client|license|signing|functions?)key|(auth|access)code)$`)
	// credentialWords are a credential's only as a name's whole last word: sig, and not design.
	credentialWords = []string{"auth", "sig", "pwd", "pass", "jwt", "hmac", "cookie"}

	// plainHeader matches the standard headers that describe a request, whatever their values.
	plainHeader = regexp.MustCompile(`^(Accept(-.+)?|Content-.+|Cache-Control|Prefer|User-Agent|Origin|From)$`)
)

// namesCredential goes by a name's ending, which says what the value is: token_type is a type.
func namesCredential(name string) bool {
	words := nameWord.FindAllString(name, -1)
	if len(words) == 0 {
		return false
	}
	last := strings.ToLower(words[len(words)-1])
	return slices.Contains(credentialWords, last) || credentialEnding.MatchString(strings.ToLower(strings.Join(words, "")))
}

// credentialParameter reports whether a query parameter says who calls, and not where the events go.
func credentialParameter(name string, values []string) bool {
	// Google's APIs take ?key= and Azure's functions ?code=, but ?code=de is a country.
	if strings.EqualFold(name, "key") || strings.EqualFold(name, "code") {
		return slices.ContainsFunc(values, isLong)
	}
	return namesCredential(name)
}

// credentialHeader errs towards yes, since services name their headers as they like.
func credentialHeader(name string, values []string) bool {
	if plainHeader.MatchString(name) {
		return false
	}
	return namesCredential(name) || strings.HasSuffix(name, "Key") || slices.ContainsFunc(values, isLong)
}

func isLong(value string) bool { return len(value) >= longSecret }

// credential names one that a request with these headers would carry, or is empty.
func (s *httpSink) credential(configured http.Header) string {
	if s.url.User != nil {
		return "the password of its user"
	}
	for name, values := range s.url.Query() {
		if credentialParameter(name, values) || strings.EqualFold(name, "key") {
			return "a credential in its query"
		}
	}
	for name, values := range configured {
		// A file is where secrets are kept.
		if credentialHeader(name, values) || s.config.HeaderFile != "" && !plainHeader.MatchString(name) {
			return "the header " + name
		}
	}
	return ""
}

var (
	// ordinarySegment and ordinaryValue match what is too ordinary to be taken for a secret, such as orders, v2 or 42.
	ordinarySegment = regexp.MustCompile(`^([A-Z]?[a-z]{1,14}([-_.][a-z]{1,14}){0,2}|v?[0-9]{1,3}|.{0,3})$`)
	ordinaryValue   = regexp.MustCompile(`^([A-Z]?[a-z]{1,7}|.{0,3})$`)
)

// redact removes from an answer all that the request had and that may be secret.
func (s *httpSink) redact(answer string, configured http.Header) string {
	var r redactor
	var literal []string
	add := func(secret bool, ordinary *regexp.Regexp, values ...string) {
		for _, value := range values {
			if secret || !ordinary.MatchString(value) {
				r.add(value)
			} else if len(value) >= sharedRun {
				literal = append(literal, value, blank)
			}
		}
	}
	add(false, ordinarySegment, strings.Split(s.url.Path, "/")...)
	// Not url.Query, which drops a malformed pair.
	for pair := range strings.SplitSeq(s.url.RawQuery, "&") {
		name, value, _ := strings.Cut(pair, "=")
		decoded, _ := url.QueryUnescape(value)
		add(namesCredential(name) || strings.EqualFold(name, "key"), ordinaryValue, cmp.Or(value, name), decoded)
	}
	for name, values := range configured {
		if !plainHeader.MatchString(name) {
			add(credentialHeader(name, values) || s.config.HeaderFile != "", ordinaryValue, values...)
		}
	}
	if user, password, ok := (&http.Request{Header: configured}).BasicAuth(); ok {
		r.add(user)
		r.add(password)
	}
	if s.proxy != nil && s.proxy.User != nil {
		password, _ := s.proxy.User.Password()
		r.add(password)
	}
	return strings.NewReplacer(literal...).Replace(r.redact(answer))
}
