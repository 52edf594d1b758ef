package conn_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/pipeline/conn"
)

// These settings are only parsed and validated. Nothing is dialled.
func TestFlags(t *testing.T) {
	t.Setenv(conn.PasswordVariable, "")
	t.Setenv(conn.ClientSecretVariable, "")
	t.Setenv("AWS_REGION", "")
	t.Setenv("AWS_DEFAULT_REGION", "")
	const (
		bearer   = "--brokers localhost:9092 --sasl oauthbearer --oauth-token-file f --oauth-extension "
		local    = "--brokers localhost:9092,127.0.0.1:9092,[::1]:9092 "
		remote   = "--brokers localhost:9092,kafka.invalid:9092 "
		login    = " --sasl-user u --sasl-password-file p"
		endpoint = local + "--sasl oauthbearer --oauth-client-id i --oauth-client-secret-file s --oauth-token-url "
	)
	for flags, refusal := range map[string]string{
		"":                        "--brokers is required",
		"--brokers kafka":         "entry 1 is not HOST:PORT",
		"--brokers a:1,b:70000":   "entry 2 is not HOST:PORT",
		"--brokers SSL://a:1":     "entry 1 is not HOST:PORT",
		"--brokers s3cr3t@a:1":    "entry 1 is not HOST:PORT",
		"--brokers kafka_1:9092":  "",
		local:                     "",
		local + "--tls-ca-file f": "--tls-ca-file needs --tls",

		local + "--tls --tls-cert-file f":                         "--tls-cert-file needs --tls-key-file",
		local + "--tls --tls-key-file f":                          "--tls-key-file needs --tls-cert-file",
		local + "--sasl-user u":                                   "--sasl-user needs --sasl plain",
		local + "--sasl plain":                                    "--sasl plain needs --sasl-user",
		local + "--sasl plain --sasl-user u":                      "needs --sasl-password-file or ORDERLY_SASL_PASSWORD",
		local + "--sasl oauthbearer":                              "needs --oauth-token-file or --oauth-token-url",
		local + "--sasl plain --oauth-token-file f" + login:       "--oauth-token-file needs --sasl oauthbearer",
		local + "--sasl plain" + login:                            "",
		remote + "--sasl plain" + login:                           "unencrypted to kafka.invalid:9092",
		remote + "--sasl oauthbearer --oauth-token-file f":        "unencrypted to kafka.invalid:9092",
		remote + "--sasl plain --tls" + login:                     "",
		remote + "--sasl plain --allow-cleartext-secrets" + login: "",
		remote + "--sasl scram-sha-512" + login:                   "",

		bearer + "logicalCluster=lkc-1 --oauth-extension identityPoolId=pool-a": "",
		bearer + "a=1,a=2":              "entry 2 must be NAME=VALUE",
		bearer + "auth=s3cr3t":          "entry 1 must be NAME=VALUE",
		bearer + "a=b\x01c=d":           "entry 1 must be NAME=VALUE",
		local + "--oauth-extension a=b": "--oauth-extension needs --sasl oauthbearer",

		local + "--sasl aws-msk-iam":                               "needs --aws-region",
		remote + "--sasl aws-msk-iam --aws-region eu-west-1":       "unencrypted to kafka.invalid:9092",
		remote + "--sasl aws-msk-iam --aws-region eu-west-1 --tls": "",
		remote + "--sasl gssapi":                                   "needs --sasl-user or --kerberos-ccache",
		remote + "--sasl gssapi --sasl-user u":                     "needs --kerberos-keytab",
		remote + "--sasl gssapi --kerberos-keytab k" + login:       "give only one",
		remote + "--sasl gssapi --kerberos-ccache c --sasl-user u": "leave out --sasl-user",
		remote + "--sasl gssapi --kerberos-keytab k --sasl-user u": "",

		endpoint + "https://login.invalid --oauth-scopes a,b":       "",
		endpoint + "https://login.invalid --oauth-token-file f":     "give only one",
		endpoint + "login.invalid":                                  "not an https:// URL",
		endpoint + "https://i:s3cr3t@login.invalid":                 "must not hold credentials",
		endpoint + "http://login.invalid":                           "client secret unencrypted",
		endpoint + "http://login.invalid --allow-cleartext-secrets": "",
	} {
		t.Run(flags, func(t *testing.T) {
			var config conn.Config
			_, err := must(kong.New(&config)).Parse(strings.Fields(flags))
			if err == nil {
				err = config.Check()
			}
			if refusal != "" {
				wantError(t, err, refusal)
			} else if err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestUnusableSettingsAreRefusedByBothClients(t *testing.T) {
	one, other := newIdentity(t, "one"), newIdentity(t, "other")
	realms := file(t, "[libdefaults]\ndns_lookup_kdc = false\n")
	for refusal, config := range map[string]conn.Config{
		`--sasl "ntlm" is unknown`:                       {SASL: "ntlm"},
		"--kerberos-config must name a krb5.conf":        {SASL: conn.GSSAPI, KerberosConfig: one.certFile + "-missing", KerberosCCache: one.certFile},
		"--kerberos-keytab names a file that is damaged": {SASL: conn.GSSAPI, KerberosConfig: realms, SASLUser: user, KerberosKeytab: file(t, "\x05\x02\x00\x00\x01\x00"+password)},
		"--kerberos-ccache names a file that is damaged": {SASL: conn.GSSAPI, KerberosConfig: realms, KerberosCCache: file(t, "")},
		"--sasl-user needs a realm":                      {SASL: conn.GSSAPI, KerberosConfig: realms, SASLUser: user, SASLPasswordFile: file(t, password)},
		"--sasl-password-file must name a readable file": {SASL: conn.Plain, SASLUser: user, SASLPasswordFile: password},
		"--sasl-password-file names an empty file":       {SASL: conn.ScramSHA256, SASLUser: user, SASLPasswordFile: file(t, "\n")},
		"--oauth-token-file must name a readable file":   {SASL: conn.OAuthBearer, OAuthTokenFile: token(0)},
		"holds no PEM certificate":                       {TLS: true, TLSCAFile: one.keyFile},
		"certificate and its unencrypted key":            {TLS: true, TLSCertFile: one.certFile, TLSKeyFile: other.keyFile},
	} {
		config.Brokers = []string{"kafka.invalid:9092"}
		config.AllowCleartextSecrets = true
		_, err := config.Franz()
		wantError(t, err, refusal)
		_, err = config.Sarama()
		wantError(t, err, refusal)
	}
}

func TestPasswordSources(t *testing.T) {
	t.Setenv(conn.PasswordVariable, password)
	config := conn.Config{Brokers: []string{"localhost:9092"}, SASL: conn.Plain, SASLUser: user}
	if got := must(config.Sarama()).Net.SASL.Password; got != password {
		t.Errorf("from the environment: got %q", got)
	}
	config.SASLPasswordFile = file(t, " "+secretMark+" \r\n")
	if got := must(config.Sarama()).Net.SASL.Password; got != " "+secretMark+" " {
		t.Errorf("from a file: got %q", got)
	}
	if printed := fmt.Sprintf("%v %#v", config, config); strings.Contains(printed, secretMark) {
		t.Errorf("printing shows the password: %s", printed)
	}
}

func TestClientIDAndRackReachBothClients(t *testing.T) {
	for flags, want := range map[string][2]string{"": {"orderly", ""}, "--client-id billing --rack eu-1a": {"billing", "eu-1a"}} {
		var config conn.Config
		must(must(kong.New(&config)).Parse(strings.Fields("--brokers localhost:9092 " + flags)))
		franz, settings := must(config.Franz()), must(config.Sarama())
		franz.Close()
		if id, rack := franz.OptValue(kgo.ClientID), franz.OptValue(kgo.Rack); id != want[0] || rack != want[1] {
			t.Errorf("%q: franz-go has client id %q and rack %q", flags, id, rack)
		}
		if settings.ClientID != want[0] || settings.RackID != want[1] {
			t.Errorf("%q: sarama has client id %q and rack %q", flags, settings.ClientID, settings.RackID)
		}
	}
}
