package sink

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	"golang.org/x/net/http/httpproxy"
)

const acceptCleartext = "or accept that with --allow-cleartext-secrets"

// Allowing returns c with the consent that a command's --allow-cleartext-secrets gives, if it is set.
func (c Config) Allowing(cleartextSecrets bool) Config {
	c.AllowCleartextSecrets = c.AllowCleartextSecrets || cleartextSecrets
	return c
}

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// proxyFor returns the proxy that the environment names for a URL, or nil.
func proxyFor(u *url.URL) (*url.URL, error) {
	if isLoopback(u.Hostname()) {
		return nil, nil
	}
	proxy, err := httpproxy.FromEnvironment().ProxyFunc()(u)
	if err != nil {
		// The error quotes the proxy's URL.
		return nil, errors.New("HTTP_PROXY or HTTPS_PROXY cannot be used for --sink")
	}
	return proxy, nil
}

// checkCleartext refuses a request whose credentials, or whose proxy's, would leave this machine without TLS.
func (s *httpSink) checkCleartext(configured http.Header) error {
	if s.config.AllowCleartextSecrets {
		return nil
	}
	if p := s.proxy; p != nil && p.User != nil && p.Scheme != "https" && !isLoopback(p.Hostname()) {
		return errors.New("the password in HTTP_PROXY or HTTPS_PROXY would go to the proxy unencrypted: use an https:// proxy, " + acceptCleartext)
	}
	if s.url.Scheme == "https" || isLoopback(s.url.Hostname()) {
		return nil
	}
	if credential := s.credential(configured); credential != "" {
		return fmt.Errorf("--sink would send %s unencrypted to %s: use https://, %s", credential, s.url.Host, acceptCleartext)
	}
	return nil
}

// checkAddress holds a sink on localhost to that, whatever the name resolves to.
func (s *httpSink) checkAddress(_, address string, _ syscall.RawConn) error {
	host, _, _ := net.SplitHostPort(address)
	if s.url.Scheme == "http" && isLoopback(s.url.Hostname()) && !isLoopback(host) && !s.config.AllowCleartextSecrets {
		return fmt.Errorf("%s resolves to %s, which would get the requests unencrypted: use https://, %s", s.url.Hostname(), host, acceptCleartext)
	}
	return nil
}
