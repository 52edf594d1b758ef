// Package conn holds the settings for reaching Kafka, and turns them into franz-go and sarama clients that
// connect in the same way.
package conn

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strconv"
)

// Mechanism is a way to authenticate with SASL. The zero value means [None].
type Mechanism string

// The values of --sasl.
const (
	None        Mechanism = "none"
	Plain       Mechanism = "plain"
	ScramSHA256 Mechanism = "scram-sha-256"
	ScramSHA512 Mechanism = "scram-sha-512"
	OAuthBearer Mechanism = "oauthbearer"
	AWSMSKIAM   Mechanism = "aws-msk-iam"
	GSSAPI      Mechanism = "gssapi"
)

// The environment variables that hold a secret when no file is named for it.
const (
	passwordVariable     = "ORDERLY_SASL_PASSWORD"
	clientSecretVariable = "ORDERLY_OAUTH_CLIENT_SECRET"
)

// Config says how to reach a cluster. Only Brokers is required. It says where secrets are and never holds
// one, so it is safe to print.
type Config struct {
	Brokers []string `group:"Connection" placeholder:"HOST:PORT" help:"Kafka brokers to start from, separated by commas."`

	ClientID string `group:"Connection" name:"client-id" placeholder:"ID" help:"The client.id that brokers log and apply quotas to. The default is orderly."`
	Rack     string `group:"Connection" placeholder:"RACK" help:"The client.rack of this process, to fetch from a replica in the same rack or zone."`

	TLS           bool   `group:"Connection" name:"tls" help:"Connect to the brokers with TLS."`
	TLSCAFile     string `group:"Connection" name:"tls-ca-file" placeholder:"FILE" help:"PEM certificates to trust instead of the system's."`
	TLSCertFile   string `group:"Connection" name:"tls-cert-file" placeholder:"FILE" help:"PEM client certificate, for mutual TLS."`
	TLSKeyFile    string `group:"Connection" name:"tls-key-file" placeholder:"FILE" help:"PEM key of the client certificate."`
	TLSServerName string `group:"Connection" name:"tls-server-name" placeholder:"NAME" help:"Name to expect in the brokers' certificates instead of their host names."`

	SASL             Mechanism `group:"Connection" name:"sasl" enum:"none,plain,scram-sha-256,scram-sha-512,oauthbearer,aws-msk-iam,gssapi" default:"none" help:"SASL mechanism: ${enum}."`
	SASLUser         string    `group:"Connection" name:"sasl-user" placeholder:"USER" help:"User for plain and scram, or principal for gssapi."`
	SASLPasswordFile string    `group:"Connection" name:"sasl-password-file" placeholder:"FILE" help:"File with the password. Without it, ORDERLY_SASL_PASSWORD is used."`

	OAuthTokenFile        string   `group:"Connection" name:"oauth-token-file" placeholder:"FILE" help:"File with a bearer token, read again at every authentication."`
	OAuthTokenURL         string   `group:"Connection" name:"oauth-token-url" placeholder:"URL" help:"Endpoint that issues bearer tokens for client credentials."`
	OAuthClientID         string   `group:"Connection" name:"oauth-client-id" placeholder:"ID" help:"Client id for the token endpoint."`
	OAuthClientSecretFile string   `group:"Connection" name:"oauth-client-secret-file" placeholder:"FILE" help:"File with the client secret. Without it, ORDERLY_OAUTH_CLIENT_SECRET is used."`
	OAuthScopes           []string `group:"Connection" name:"oauth-scopes" placeholder:"SCOPE" help:"Scopes to ask the token endpoint for."`
	OAuthExtensions       []string `group:"Connection" name:"oauth-extension" placeholder:"NAME=VALUE" help:"SASL extension to send with the bearer token. Repeat it for several."`

	AWSRegion string `group:"Connection" name:"aws-region" placeholder:"REGION" help:"Region for aws-msk-iam. The default is the one in the brokers' names, or AWS_REGION."`

	KerberosKeytab  string `group:"Connection" placeholder:"FILE" help:"Keytab of --sasl-user for gssapi, in place of a password."`
	KerberosCCache  string `group:"Connection" name:"kerberos-ccache" placeholder:"FILE" help:"Ticket cache that kinit wrote, in place of --sasl-user."`
	KerberosConfig  string `group:"Connection" placeholder:"FILE" help:"Kerberos configuration. The default is KRB5_CONFIG, or /etc/krb5.conf."`
	KerberosService string `group:"Connection" placeholder:"NAME" help:"First part of the brokers' principals. The default is kafka."`

	AllowCleartextSecrets bool `group:"Connection" help:"Allow a password, token or client secret to leave this machine without TLS."`

	Registry Registry `embed:""`
}

// Check reports the first missing or contradictory setting by its flag. It opens no file and no connection.
func (c Config) Check() error {
	if err := c.check(); err != nil {
		return SettingError{err}
	}
	return nil
}

// SettingError is what [Config.Check] returns.
type SettingError struct{ error }

func (c Config) check() error {
	if len(c.Brokers) == 0 {
		return errors.New("--brokers is required: give at least one HOST:PORT")
	}
	switch c.SASL {
	case "", None, Plain, ScramSHA256, ScramSHA512, OAuthBearer, AWSMSKIAM, GSSAPI:
	default:
		return fmt.Errorf("--sasl %q is unknown: use none, plain, scram-sha-256, scram-sha-512, oauthbearer, aws-msk-iam or gssapi", c.SASL)
	}
	if err := c.validateCombination(); err != nil {
		return err
	}
	for i, broker := range c.Brokers {
		host, port, err := net.SplitHostPort(broker)
		number, _ := strconv.ParseUint(port, 10, 32)
		if parsed, urlErr := url.Parse("//" + broker); err != nil || urlErr != nil || parsed.Host != broker ||
			host == "" || number < 1 || number > 65535 {
			// The entry is not quoted: a URL pasted here can hold a password.
			return fmt.Errorf("--brokers: entry %d is not HOST:PORT, such as kafka-1:9092", i+1)
		}
		if c.loopbackOnly() && !isLoopback(host) {
			return c.cleartextError(broker)
		}
	}
	if _, err := c.extensions(); err != nil {
		return err
	}
	return cmp.Or(c.validateTokenURL(), c.checkRegistry())
}

func (c Config) validateCombination() error {
	const passwordMechanisms = "--sasl plain, scram-sha-256, scram-sha-512 or gssapi"
	var (
		bearer         = c.SASL == OAuthBearer
		endpoint       = c.OAuthTokenURL != ""
		kerberos       = c.SASL == GSSAPI
		keytab, ccache = c.KerberosKeytab != "", c.KerberosCCache != ""
		password       = c.SASLPasswordFile != "" || os.Getenv(passwordVariable) != ""
	)
	if keytab && c.SASLPasswordFile != "" || ccache && (keytab || c.SASLPasswordFile != "") {
		return errors.New("--kerberos-keytab, --kerberos-ccache and --sasl-password-file are three ways to log in: give only one")
	}
	if ccache && c.SASLUser != "" {
		return errors.New("--kerberos-ccache names its own principal: leave out --sasl-user")
	}
	if c.OAuthTokenFile != "" && endpoint {
		return errors.New("--oauth-token-file and --oauth-token-url are two sources of one token: give only one")
	}
	for _, rule := range []struct {
		flag  string
		given bool
		needs string
		met   bool
	}{
		{"--tls-ca-file", c.TLSCAFile != "", "--tls", c.TLS},
		{"--tls-cert-file", c.TLSCertFile != "", "--tls", c.TLS},
		{"--tls-key-file", c.TLSKeyFile != "", "--tls", c.TLS},
		{"--tls-server-name", c.TLSServerName != "", "--tls", c.TLS},
		{"--tls-cert-file", c.TLSCertFile != "", "--tls-key-file", c.TLSKeyFile != ""},
		{"--tls-key-file", c.TLSKeyFile != "", "--tls-cert-file", c.TLSCertFile != ""},
		{"--sasl-user", c.SASLUser != "", passwordMechanisms, c.usesPassword() || kerberos},
		{"--sasl-password-file", c.SASLPasswordFile != "", passwordMechanisms, c.usesPassword() || kerberos},
		{"--oauth-token-file", c.OAuthTokenFile != "", "--sasl oauthbearer", bearer},
		{"--oauth-token-url", endpoint, "--sasl oauthbearer", bearer},
		{"--oauth-client-id", c.OAuthClientID != "", "--oauth-token-url", endpoint},
		{"--oauth-client-secret-file", c.OAuthClientSecretFile != "", "--oauth-token-url", endpoint},
		{"--oauth-scopes", len(c.OAuthScopes) > 0, "--oauth-token-url", endpoint},
		{"--sasl " + string(c.SASL), c.usesPassword(), "--sasl-user", c.SASLUser != ""},
		{"--sasl " + string(c.SASL), c.usesPassword(), "--sasl-password-file or " + passwordVariable, password},
		{"--oauth-extension", len(c.OAuthExtensions) > 0, "--sasl oauthbearer", bearer},
		{"--aws-region", c.AWSRegion != "", "--sasl aws-msk-iam", c.SASL == AWSMSKIAM},
		{"--sasl aws-msk-iam", c.SASL == AWSMSKIAM, "--aws-region", c.awsRegion() != ""},
		{"--kerberos-keytab", keytab, "--sasl gssapi", kerberos},
		{"--kerberos-ccache", ccache, "--sasl gssapi", kerberos},
		{"--kerberos-config", c.KerberosConfig != "", "--sasl gssapi", kerberos},
		{"--kerberos-service", c.KerberosService != "", "--sasl gssapi", kerberos},
		{"--sasl gssapi", kerberos, "--sasl-user or --kerberos-ccache", c.SASLUser != "" || ccache},
		{"--sasl gssapi", kerberos, "--kerberos-keytab, --sasl-password-file or " + passwordVariable, keytab || ccache || password},
		{"--sasl oauthbearer", bearer, "--oauth-token-file or --oauth-token-url", c.OAuthTokenFile != "" || endpoint},
		{"--oauth-token-url", endpoint, "--oauth-client-id", c.OAuthClientID != ""},
		{"--oauth-token-url", endpoint, "--oauth-client-secret-file or " + clientSecretVariable,
			c.OAuthClientSecretFile != "" || os.Getenv(clientSecretVariable) != ""},
	} {
		if rule.given && !rule.met {
			return fmt.Errorf("%s needs %s", rule.flag, rule.needs)
		}
	}
	return nil
}

func (c Config) validateTokenURL() error {
	if c.OAuthTokenURL == "" {
		return nil
	}
	u, err := url.Parse(c.OAuthTokenURL)
	switch {
	case err != nil || u.Hostname() == "" || (u.Scheme != "https" && u.Scheme != "http"):
		return errors.New("--oauth-token-url is not an https:// URL")
	case u.User != nil || u.Query().Has("client_secret"):
		return errors.New("--oauth-token-url must not hold credentials: use --oauth-client-id and --oauth-client-secret-file")
	case u.Scheme == "http" && !isLoopback(u.Hostname()) && !c.AllowCleartextSecrets:
		return errors.New("--oauth-token-url would send the client secret unencrypted: use https://, or accept that with --allow-cleartext-secrets")
	}
	return nil
}

// validExtension is the grammar of RFC 7628.
var validExtension = regexp.MustCompile(`^([A-Za-z]+)=([ -~]+)$`)

func (c Config) extensions() (map[string]string, error) {
	extensions := map[string]string{}
	for i, extension := range c.OAuthExtensions {
		match := validExtension.FindStringSubmatch(extension)
		if match == nil || match[1] == "auth" || extensions[match[1]] != "" {
			return nil, fmt.Errorf("--oauth-extension: entry %d must be NAME=VALUE, with a name of letters that is not auth and is given once", i+1)
		}
		extensions[match[1]] = match[2]
	}
	return extensions, nil
}

func (c Config) usesToken() bool { return c.SASL == OAuthBearer || c.SASL == AWSMSKIAM }

func (c Config) clientID() string { return cmp.Or(c.ClientID, "orderly") }

func (c Config) usesPassword() bool {
	return c.SASL == Plain || c.SASL == ScramSHA256 || c.SASL == ScramSHA512
}
