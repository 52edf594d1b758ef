package sink

import (
	"cmp"
	"regexp"
)

// Matches reports whether a destination that was recorded earlier is this one. The caller then records
// [Config.Destination] in its place, since the first release's form leaves out more of an HTTP query.
func (c Config) Matches(recorded string) bool {
	built, err := c.build()
	if err != nil {
		return recorded == ""
	}
	if s, ok := built.(*httpSink); ok && recorded == s.firstDestination() {
		return true
	}
	return recorded == built.destination()
}

// destination never equals a firstDestination, which would let a URL gain ?country_code=fr unnoticed.
func (s *httpSink) destination() string {
	// Webhook URLs often carry their secret in the path.
	return s.server() + "/" + digest("2 "+s.resource(credentialParameter))
}

var firstCredentialName = regexp.MustCompile(`(?i)auth|code|credential|key|pass|pwd|secret|sig|token`)

// firstDestination is what the first release recorded.
func (s *httpSink) firstDestination() string {
	return s.server() + "/" + digest(s.resource(func(name string, _ []string) bool { return firstCredentialName.MatchString(name) }))
}

// resource returns the path and the query, without the parameters that leaveOut accepts.
func (s *httpSink) resource(leaveOut func(name string, values []string) bool) string {
	query := s.url.Query()
	for name, values := range query {
		if leaveOut(name, values) {
			query.Del(name)
		}
	}
	return cmp.Or(s.url.EscapedPath(), "/") + "?" + query.Encode()
}
