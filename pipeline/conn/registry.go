package conn

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2"
)

const (
	registryPasswordVariable = "ORDERLY_SCHEMA_REGISTRY_PASSWORD"
	registryTimeout          = 5 * time.Second
)

// Registry says where the schemas of Avro and Protobuf records are: in a Confluent-compatible registry, or in files.
type Registry struct {
	URLs []string `group:"Schemas" name:"schema-registry" placeholder:"URL" help:"Schema registry for Avro, Protobuf and JSON Schema records; several with commas."`

	User         string   `group:"Schemas" name:"schema-registry-user" placeholder:"USER" help:"User or API key for basic authentication."`
	PasswordFile string   `group:"Schemas" name:"schema-registry-password-file" placeholder:"FILE" help:"File with the password. Without it, ORDERLY_SCHEMA_REGISTRY_PASSWORD is used."`
	TokenFile    string   `group:"Schemas" name:"schema-registry-token-file" placeholder:"FILE" help:"File with a bearer token, read again for every request."`
	OAuth        bool     `group:"Schemas" name:"schema-registry-oauth" help:"Send the registry the bearer token of --sasl oauthbearer."`
	Headers      []string `group:"Schemas" name:"schema-registry-header" placeholder:"NAME=VALUE" help:"Header to send the registry, such as target-sr-cluster. Repeat it for several."`

	CAFile   string `group:"Schemas" name:"schema-registry-ca-file" placeholder:"FILE" help:"PEM certificates to trust instead of the system's."`
	CertFile string `group:"Schemas" name:"schema-registry-cert-file" placeholder:"FILE" help:"PEM client certificate, for mutual TLS."`
	KeyFile  string `group:"Schemas" name:"schema-registry-key-file" placeholder:"FILE" help:"PEM key of the client certificate."`

	Files []string `group:"Schemas" name:"schema-file" placeholder:"[FOR=]FILE" help:"An .avsc or .proto[#MESSAGE] file for values that have no schema id. FOR is key, a schema id, or import. Repeat it for several."`
}

func (c Config) checkRegistry() error {
	r := c.Registry
	ways := 0
	for _, given := range []bool{r.User != "", r.TokenFile != "", r.OAuth} {
		if given {
			ways++
		}
	}
	switch {
	case ways > 1:
		return errors.New("--schema-registry-user, --schema-registry-token-file and --schema-registry-oauth are three ways to log in: give only one")
	case (ways > 0 || len(r.Headers) > 0) && len(r.URLs) == 0:
		// Whoever can write a pipeline's settings could otherwise choose where they go.
		return errors.New("the registry's credentials and headers go only to an address that you give: add --schema-registry")
	case r.PasswordFile != "" && r.User == "":
		return errors.New("--schema-registry-password-file needs --schema-registry-user")
	case r.User != "" && r.PasswordFile == "" && os.Getenv(registryPasswordVariable) == "":
		return errors.New("--schema-registry-user needs --schema-registry-password-file or " + registryPasswordVariable)
	case r.OAuth && c.SASL != OAuthBearer:
		return errors.New("--schema-registry-oauth needs --sasl oauthbearer")
	case (r.CertFile == "") != (r.KeyFile == ""):
		return errors.New("--schema-registry-cert-file and --schema-registry-key-file need each other")
	}
	for i, address := range r.URLs {
		// No entry is quoted, since it may hold a password.
		u, err := url.Parse(address)
		switch {
		case err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
			return fmt.Errorf("--schema-registry: entry %d is not a URL such as https://registry:8081", i+1)
		case u.User != nil || u.RawQuery != "":
			return errors.New("--schema-registry is recorded in Kafka, so it must hold no credentials or query: use --schema-registry-user and --schema-registry-password-file")
		case u.Scheme == "http" && r.CAFile+r.CertFile != "":
			return errors.New("--schema-registry-ca-file and --schema-registry-cert-file need an https:// registry")
		case u.Scheme == "http" && ways > 0 && !isLoopback(u.Hostname()) && !c.AllowCleartextSecrets:
			return errors.New("--schema-registry would get its credentials unencrypted: use https://, or accept that with --allow-cleartext-secrets")
		}
	}
	for i, header := range r.Headers {
		name, value, found := strings.Cut(header, "=")
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) || strings.EqualFold(name, "Authorization") {
			return fmt.Errorf("--schema-registry-header: entry %d must be NAME=VALUE, and not Authorization", i+1)
		}
	}
	return nil
}

// RegistryClient checks the registry's settings, and returns a client that has its TLS and credentials.
func (c Config) RegistryClient() (*http.Client, error) {
	if err := c.checkRegistry(); err != nil {
		return nil, SettingError{err}
	}
	r := c.Registry
	config, err := tlsFiles{flags: "--schema-registry", ca: r.CAFile, cert: r.CertFile, key: r.KeyFile}.config()
	if err != nil {
		return nil, err
	}
	t := &registryTransport{Registry: r, next: registryBase(config)}
	if r.OAuth {
		t.tokens, err = c.tokens()
	} else {
		err = t.authorize(&http.Request{Header: http.Header{}})
	}
	// A redirect would carry the credentials to an address that was not checked.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &http.Client{Transport: t, Timeout: registryTimeout, CheckRedirect: stay}, err
}

// registryBase keeps no idle connection, since a schema is fetched once.
func registryBase(config *tls.Config) *http.Transport {
	return &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true}
}

// registryTransport reads the secrets for each request, so that renewed ones need no restart.
type registryTransport struct {
	Registry
	tokens oauth2.TokenSource
	next   http.RoundTripper
}

func (t *registryTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	for _, header := range t.Headers {
		name, value, _ := strings.Cut(header, "=")
		request.Header.Set(name, value)
	}
	if err := t.authorize(request); err != nil {
		return nil, err
	}
	return t.next.RoundTrip(request)
}

func (t *registryTransport) authorize(request *http.Request) error {
	switch {
	case t.User != "":
		password, err := fileOrVariable("--schema-registry-password-file", t.PasswordFile, registryPasswordVariable)
		request.SetBasicAuth(t.User, password)
		return err
	case t.TokenFile != "":
		token, err := readSecret("--schema-registry-token-file", t.TokenFile)
		request.Header.Set("Authorization", "Bearer "+token)
		return err
	case t.tokens != nil:
		token, err := t.tokens.Token()
		if err != nil {
			return err
		}
		token.SetAuthHeader(request)
	}
	return nil
}
