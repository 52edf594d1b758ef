package conn

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// followerRecheck bounds how long a reader stays with a follower that has fallen out of sync. Only the leader
// knows that it has, and the follower just looks idle.
const followerRecheck = 5 * time.Second

// Franz returns a franz-go client, with opts applied after the connection settings. It does not wait for a
// broker; [Config.Connect] does.
func (c Config) Franz(opts ...kgo.Opt) (*kgo.Client, error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	dial, err := c.Dialer()
	if err != nil {
		return nil, err
	}
	mechanisms, err := c.mechanisms()
	if err != nil {
		return nil, err
	}
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(c.Brokers...),
		kgo.ClientID(c.clientID()),
		kgo.Rack(c.Rack),
		kgo.RecheckPreferredReplicaInterval(followerRecheck),
		kgo.Dialer(dial),
		kgo.SASL(mechanisms...),
	}, opts...)...)
}

// mechanisms returns the one chosen mechanism, or none.
func (c Config) mechanisms() ([]sasl.Mechanism, error) {
	switch {
	case c.SASL == GSSAPI:
		_, err := c.kerberosSettings()
		return []sasl.Mechanism{gssapi{config: c}}, err
	case c.usesToken():
		bearer, err := c.bearer()
		return []sasl.Mechanism{oauth.Oauth(func(context.Context) (oauth.Auth, error) {
			token, err := bearer.tokens.Token()
			if err != nil {
				return oauth.Auth{}, err
			}
			return oauth.Auth{Token: token.AccessToken, Extensions: bearer.extensions}, nil
		})}, err
	case c.SASL == Plain:
		password, err := c.password()
		return []sasl.Mechanism{plain.Auth{User: c.SASLUser, Pass: password}.AsMechanism()}, err
	case c.usesPassword():
		password, err := c.password()
		return []sasl.Mechanism{c.scram(password)}, err
	}
	return nil, nil
}

func (c Config) scram(password string) sasl.Mechanism {
	auth := scram.Auth{User: c.SASLUser, Pass: password}
	if c.SASL == ScramSHA256 {
		return auth.AsSha256Mechanism()
	}
	return auth.AsSha512Mechanism()
}
