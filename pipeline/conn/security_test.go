package conn_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/orderly/orderly/cmd/orderly/embedded"
	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/test/servers"
	"github.com/orderly/orderly/test/testenv"
)

// listeners are the addresses of a plaintext, a TLS, a mutual TLS and a SASL over TLS listener.
type listeners struct {
	plain, tls, mutual, sasl []string
	broker, client           identity
}

func (l listeners) over(brokers []string, config conn.Config) conn.Config {
	config.Brokers, config.TLS, config.TLSCAFile = brokers, true, l.broker.certFile
	return config
}

func TestEmbeddedSecurity(t *testing.T) {
	t.Parallel()
	start := func(opts ...kfake.Opt) []string {
		cluster := must(embedded.Start(opts...))
		t.Cleanup(cluster.Close)
		return cluster.ListenAddrs()
	}
	l := listeners{broker: newIdentity(t, "broker"), client: newIdentity(t, "client")}
	server := &tls.Config{Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(l.broker.certFile, l.broker.keyFile))}}
	mutual := server.Clone()
	mutual.ClientAuth, mutual.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	mutual.ClientCAs.AppendCertsFromPEM([]byte(l.client.cert))

	l.plain, l.tls, l.mutual = start(), start(kfake.TLS(server)), start(kfake.TLS(mutual))
	l.sasl = start(kfake.TLS(server), kfake.EnableSASL(), kfake.Superuser("PLAIN", user, password),
		kfake.Superuser("SCRAM-SHA-256", user, password), kfake.Superuser("SCRAM-SHA-512", user, password))
	l.testTLSAndPasswords(t)
}

func TestKafkaSecurity(t *testing.T) {
	t.Parallel()
	const modules = "org.apache.kafka.common.security."
	l := listeners{broker: newIdentity(t, "broker"), client: newIdentity(t, "client")}
	realm := startKDC(t)
	cluster, kafka := testenv.OwnKafka(t, servers.KafkaOptions{
		JavaOptions: []string{"-Djava.security.krb5.conf=" + realm.Config},
		Listeners:   map[string]string{"TLS": "SSL", "MUTUAL": "SSL", "LOGIN": "SASL_SSL"},
		Properties: map[string]string{
			"ssl.keystore.type":                    "PEM",
			"ssl.keystore.key":                     l.broker.key,
			"ssl.keystore.certificate.chain":       l.broker.cert,
			"ssl.truststore.type":                  "PEM",
			"ssl.truststore.certificates":          l.client.cert,
			"listener.name.mutual.ssl.client.auth": "required",
			"connections.max.reauth.ms":            "3600000",

			"listener.name.login.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER,GSSAPI",
			"sasl.kerberos.service.name":                  "kafka",
			"listener.name.login.gssapi.sasl.jaas.config": fmt.Sprintf("com.sun.security.auth.module.Krb5LoginModule required "+
				"useKeyTab=true storeKey=true isInitiator=false keyTab=%q principal=%q;", realm.brokerKeytab, brokerPrincipal+"@"+servers.Realm),
			"listener.name.login.plain.sasl.jaas.config":         fmt.Sprintf("%splain.PlainLoginModule required user_%s=%q;", modules, user, password),
			"listener.name.login.scram-sha-256.sasl.jaas.config": modules + "scram.ScramLoginModule required;",
			"listener.name.login.scram-sha-512.sasl.jaas.config": modules + "scram.ScramLoginModule required;",
			"listener.name.login.oauthbearer.sasl.jaas.config":   modules + `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";`,
		},
	})
	l.plain, l.tls, l.mutual, l.sasl = kafka.Addrs(), kafka.ListenerAddrs("TLS"), kafka.ListenerAddrs("MUTUAL"), kafka.ListenerAddrs("LOGIN")
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		altered := must(cluster.Admin.AlterUserSCRAMs(t.Context(), nil,
			[]kadm.UpsertSCRAM{{User: user, Mechanism: mechanism, Iterations: 4096, Password: password}}))
		if err := altered.Error(); err != nil {
			t.Fatal(err)
		}
	}
	last := l.over(l.sasl, conn.Config{SASL: conn.ScramSHA512, SASLUser: user, SASLPasswordFile: file(t, password)})
	testenv.Eventually(t, "the broker to learn the SCRAM user", func() bool { return franzPing(t, last) == nil })

	l.testTLSAndPasswords(t)
	l.testTokens(t)
	l.testKerberos(t, realm)
	l.testTokenRefresh(t)
	// The embedded broker takes a TLS greeting for the start of a long request, and only times out.
	expect(t, "TLS unwanted", l.over(l.plain, conn.Config{}), "not use --tls")
	expect(t, "SASL on a listener without it", l.over(l.tls, last), "does not offer --sasl scram-sha-512")
}

func (l listeners) testTLSAndPasswords(t *testing.T) {
	stranger := newIdentity(t, "stranger")
	expect(t, "plaintext", conn.Config{Brokers: l.plain}, "")
	expect(t, "TLS", l.over(l.tls, conn.Config{}), "")
	expect(t, "TLS missing", conn.Config{Brokers: l.tls}, "need --tls")
	expect(t, "wrong authority", conn.Config{Brokers: l.tls, TLS: true, TLSCAFile: stranger.certFile}, "check --tls-ca-file")
	expect(t, "server name", l.over(l.tls, conn.Config{TLSServerName: "kafka.test"}), "")
	expect(t, "wrong server name", l.over(l.tls, conn.Config{TLSServerName: "other.test"}), "--tls-server-name")
	expect(t, "mutual TLS", l.over(l.mutual, conn.Config{TLSCertFile: l.client.certFile, TLSKeyFile: l.client.keyFile}), "")
	expect(t, "no client certificate", l.over(l.mutual, conn.Config{}), "--tls-cert-file")
	expect(t, "wrong client certificate", l.over(l.mutual, conn.Config{TLSCertFile: stranger.certFile, TLSKeyFile: stranger.keyFile}), "--tls-cert-file")
	expect(t, "SASL missing", l.over(l.sasl, conn.Config{}), "need --sasl")
	for _, mechanism := range []conn.Mechanism{conn.Plain, conn.ScramSHA256, conn.ScramSHA512} {
		config := l.over(l.sasl, conn.Config{SASL: mechanism, SASLUser: user, SASLPasswordFile: file(t, password+"\r\n")})
		expect(t, string(mechanism), config, "")
		config.SASLPasswordFile = file(t, wrongPassword)
		expect(t, string(mechanism)+" with a wrong password", config, "refused the credentials")
	}
}

func (l listeners) withTokenFile(path string) conn.Config {
	return l.over(l.sasl, conn.Config{SASL: conn.OAuthBearer, OAuthTokenFile: path})
}

func (l listeners) withTokenEndpoint(t *testing.T, lifetime time.Duration, secret string) conn.Config {
	return l.over(l.sasl, conn.Config{
		SASL: conn.OAuthBearer, OAuthTokenURL: tokenEndpoint(t, lifetime), OAuthClientID: user, OAuthClientSecretFile: file(t, secret),
	})
}

func (l listeners) testTokens(t *testing.T) {
	expect(t, "token file", l.withTokenFile(file(t, token(time.Hour)+"\n")), "")
	extended := l.withTokenFile(file(t, token(time.Hour)))
	extended.OAuthExtensions = []string{"logicalCluster=lkc-1"}
	expect(t, "token with an extension", extended, "")
	expect(t, "expired token", l.withTokenFile(file(t, token(-time.Hour))), "token is current")
	expect(t, "malformed token", l.withTokenFile(file(t, wrongPassword)), "token is current")
	expect(t, "client credentials", l.withTokenEndpoint(t, time.Hour, password), "")
	expect(t, "wrong client secret", l.withTokenEndpoint(t, time.Hour, wrongPassword), "--oauth-token-url gave no token (HTTP 401)")
}

// expect connects with both clients. An empty refusal means that both must get in.
func expect(t *testing.T, name string, config conn.Config, refusal string) {
	t.Run(name, func(t *testing.T) {
		franzErr, saramaErr := franzPing(t, config), saramaPing(config)
		if refusal != "" {
			wantError(t, franzErr, refusal)
			wantError(t, saramaErr, "")
		} else if franzErr != nil || saramaErr != nil {
			t.Fatalf("franz-go: %v; sarama: %v", franzErr, saramaErr)
		}
	})
}

func franzPing(t *testing.T, config conn.Config) error {
	client, err := config.Connect(t.Context())
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Ping(t.Context())
}

func saramaPing(config conn.Config) error {
	settings := must(config.Sarama())
	settings.Metadata.Retry.Max = 0
	client, err := sarama.NewClient(config.Brokers, settings)
	if err != nil {
		return err
	}
	return client.Close()
}
