package conn

import (
	"context"
	"strings"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/sasl"
)

// Sarama returns a new sarama configuration with the connection settings and protocol version 2.8. It never
// creates a topic by asking about it. The rest is sarama's default. Pass it to sarama with c.Brokers.
func (c Config) Sarama() (*sarama.Config, error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	config := sarama.NewConfig()
	config.Version = sarama.V2_8_0_0
	config.ClientID, config.RackID = c.clientID(), c.Rack
	config.Metadata.AllowAutoTopicCreation = false
	// The proxy setting is sarama's only place for a dialer.
	config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, c.dialer()
	config.Net.DialTimeout = dialTimeout

	var err error
	config.Net.TLS.Enable = c.TLS
	if config.Net.TLS.Config, err = c.tlsConfig(); err != nil {
		return nil, err
	}

	if c.SASL == "" || c.SASL == None {
		return config, nil
	}
	auth := &config.Net.SASL
	auth.Mechanism = sarama.SASLMechanism(strings.ToUpper(string(c.SASL)))
	switch {
	case c.SASL == GSSAPI:
		if auth.GSSAPI, err = c.kerberosSettings(); err != nil {
			return nil, err
		}
	case c.usesToken():
		auth.Mechanism = sarama.SASLTypeOAuth
		if auth.TokenProvider, err = c.bearer(); err != nil {
			return nil, err
		}
	case c.usesPassword():
		password, err := c.password()
		if err != nil {
			return nil, err
		}
		auth.User, auth.Password = c.SASLUser, password
		if c.SASL != Plain {
			auth.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{mechanism: c.scram(password)} }
		}
	}
	auth.Enable = true
	return config, nil
}

// Token makes a bearer sarama's token provider.
func (b bearer) Token() (*sarama.AccessToken, error) {
	token, err := b.tokens.Token()
	if err != nil {
		return nil, err
	}
	return &sarama.AccessToken{Token: token.AccessToken, Extensions: b.extensions}, nil
}

// scramClient lends franz-go's SCRAM to sarama, which has none, so both treat a password alike.
type scramClient struct {
	mechanism sasl.Mechanism
	session   sasl.Session
	done      bool
}

func (*scramClient) Begin(_, _, _ string) error { return nil }

func (s *scramClient) Step(challenge string) (string, error) {
	var (
		response []byte
		err      error
	)
	if s.session == nil {
		s.session, response, err = s.mechanism.Authenticate(context.Background(), "")
	} else {
		s.done, response, err = s.session.Challenge([]byte(challenge))
	}
	return string(response), err
}

func (s *scramClient) Done() bool { return s.done }
