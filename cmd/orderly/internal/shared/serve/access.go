package serve

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
)

// TokenVariable holds the token when no file is named for it.
const TokenVariable = "ORDERLY_TOKEN"

const minTokenBytes = 16

// Token says where the secret is that a server and its clients share.
type Token struct {
	TokenFile string `placeholder:"FILE" help:"File with the API's bearer token. Without it, ORDERLY_TOKEN is used."`
}

// read returns the token, which may be empty.
func (t Token) read() (string, error) {
	token := os.Getenv(TokenVariable)
	if t.TokenFile != "" {
		content, err := os.ReadFile(t.TokenFile)
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			// The path is left out, because a common slip is to pass the token itself.
			return "", fmt.Errorf("--token-file must name a readable file: %w", pathErr.Err)
		}
		token = string(content)
	} else if token == "" {
		return "", nil
	}
	token = strings.TrimSpace(token)
	if len(token) < minTokenBytes || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("the token must be at least %d printable ASCII characters with no space; `openssl rand -hex 24` makes one", minTokenBytes)
	}
	return token, nil
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// guard sets the headers of every response, and refuses names that the server was not given: another site
// can point a name of its own at this address, and so have a browser read from it.
func guard(names []string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		host := (&url.URL{Host: r.Host}).Hostname()
		_, err := netip.ParseAddr(host)
		if err != nil && !isLoopback(host) && !slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, host) }) {
			refuse(w, http.StatusMisdirectedRequest, "this server does not go by that host name; add it to --allow-hosts")
			return
		}
		next.ServeHTTP(w, r)
	})
}

// sameOrigin refuses a change that a browser asks for on behalf of another site. The token is no cookie, so such a
// request lacks it too, unless a proxy adds it.
func sameOrigin(next http.Handler) http.Handler {
	protection := http.NewCrossOriginProtection()
	protection.SetDenyHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusForbidden, "the request comes from another site; if a proxy is before this server, have it keep the Host header")
	}))
	return protection.Handler(next)
}

// authorize asks for the token, if there is one.
func authorize(token string, next http.Handler) http.Handler {
	if token == "" {
		return next
	}
	want := sha256.Sum256([]byte(token)) // so that the time does not tell the length
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if got := sha256.Sum256([]byte(given)); !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			w.Header().Set("WWW-Authenticate", "Bearer")
			refuse(w, http.StatusUnauthorized, "the token is missing or wrong; give it in --token-file or "+TokenVariable)
			return
		}
		next.ServeHTTP(w, r)
	})
}
