package conn

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const connectTimeout = 10 * time.Second

// Connect is [Config.Franz] followed by a check that a broker answers and accepts the credentials. It gives
// up within ten seconds, with an error that names the likely cause.
func (c Config) Connect(ctx context.Context, opts ...kgo.Opt) (*kgo.Client, error) {
	client, err := c.Franz(opts...)
	if err != nil {
		return nil, err
	}
	if err := c.ping(ctx); err != nil {
		client.Close()
		if ctx.Err() != nil {
			err = ctx.Err()
		} else if _, ok := errors.AsType[tokenError](err); !ok {
			err = fmt.Errorf("%s: %w", c.likelyCause(err), err)
		}
		return nil, fmt.Errorf("connect to Kafka at %s: %w", strings.Join(c.Brokers, ","), err)
	}
	return client, nil
}

// ping asks every broker at once, so that a dead one does not use up the others' time. It has its own client:
// closing that ends the attempts still open, and the caller's options cannot add retries.
func (c Config) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	client, err := c.Franz()
	if err != nil {
		return err
	}
	defer client.Close()

	seeds := client.SeedBrokers()
	results := make(chan error, len(seeds))
	for _, seed := range seeds {
		go func() {
			_, err := seed.Request(ctx, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}})
			results <- err
		}()
	}
	var failure error
	for range seeds {
		select {
		case err = <-results:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err == nil {
			return nil
		}
		// A broker that answered says more than one that did not.
		if failure == nil || unreachable(failure) {
			failure = err
		}
	}
	return failure
}

func unreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial" || errors.Is(err, context.DeadlineExceeded)
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func (c Config) likelyCause(err error) string {
	op, _ := errors.AsType[*net.OpError](err)
	credentials := "--sasl-user and the password"
	switch c.SASL {
	case OAuthBearer:
		credentials = "that the token is current and meant for this cluster, and --oauth-extension"
	case AWSMSKIAM:
		credentials = "--aws-region, and that the AWS identity is allowed kafka-cluster:Connect"
	case GSSAPI:
		credentials = "--kerberos-service, the clocks, and that the broker's keytab is current"
	}
	switch {
	case c.TLS && errors.Is(err, context.DeadlineExceeded):
		return "no broker answered in time; check --brokers, and that the listener uses --tls"
	case unreachable(err):
		return "no broker is reachable; check --brokers, and that Kafka is running"
	case is[x509.HostnameError](err):
		return "the broker's certificate is for another name; check --brokers or set --tls-server-name"
	case is[*tls.CertificateVerificationError](err):
		return "the broker's certificate is not trusted; check --tls-ca-file"
	case op != nil && op.Op == "remote error":
		return "the broker refused the TLS handshake; check --tls-cert-file and --tls-key-file"
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return "the broker refused the credentials; check " + credentials
	case errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState):
		return "this listener does not offer --sasl " + string(c.SASL)
	}
	// A broker that speaks another protocol than the client just hangs up.
	tlsAdvice := "need --tls"
	if c.TLS {
		tlsAdvice = "not use --tls, or want a client certificate (--tls-cert-file)"
	}
	saslAdvice := "need --sasl"
	if c.SASL != "" && c.SASL != None {
		saslAdvice = "have refused the credentials (check " + credentials + ")"
	}
	return "the broker hung up; it may " + tlsAdvice + ", or " + saslAdvice
}
