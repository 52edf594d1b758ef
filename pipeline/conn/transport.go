package conn

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"time"
)

const dialTimeout = 10 * time.Second

// loopbackOnly reports whether the settings put a readable secret on the wire without the user's consent.
func (c Config) loopbackOnly() bool {
	return (c.SASL == Plain || c.usesToken()) && !c.TLS && !c.AllowCleartextSecrets
}

func (c Config) cleartextError(broker string) error {
	return fmt.Errorf("--sasl %s would send its secret unencrypted to %s: add --tls, or accept that with --allow-cleartext-secrets", c.SASL, broker)
}

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// Dialer returns the function that opens a connection to a broker, with TLS if that is on.
func (c Config) Dialer() (func(ctx context.Context, network, address string) (net.Conn, error), error) {
	if !c.TLS {
		return c.dialer().DialContext, nil
	}
	tlsConfig, err := c.tlsConfig()
	if err != nil {
		return nil, err
	}
	return (&tls.Dialer{NetDialer: c.dialer(), Config: tlsConfig}).DialContext, nil
}

func (c Config) dialer() *net.Dialer {
	dialer := &net.Dialer{Timeout: dialTimeout}
	if c.loopbackOnly() {
		// Check sees only the first brokers. One on loopback, such as a tunnel, can advertise others that are not.
		dialer.Control = func(_, address string, _ syscall.RawConn) error {
			if host, _, _ := net.SplitHostPort(address); !isLoopback(host) {
				return c.cleartextError(address)
			}
			return nil
		}
	}
	return dialer
}

// tlsConfig returns nil when TLS is off.
func (c Config) tlsConfig() (*tls.Config, error) {
	if !c.TLS {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: c.TLSServerName}
	if c.TLSCAFile != "" {
		pem, err := os.ReadFile(c.TLSCAFile)
		if err != nil {
			return nil, fileError("--tls-ca-file", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--tls-ca-file: %q holds no PEM certificate", c.TLSCAFile)
		}
	}
	if c.TLSCertFile != "" {
		if _, err := c.certificate(nil); err != nil {
			return nil, err
		}
		config.GetClientCertificate = c.certificate
	}
	return config, nil
}

// certificate reads the files at every handshake, so a renewed certificate needs no restart.
func (c Config) certificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	cert, err := os.ReadFile(c.TLSCertFile)
	if err != nil {
		return nil, fileError("--tls-cert-file", err)
	}
	key, err := os.ReadFile(c.TLSKeyFile)
	if err != nil {
		return nil, fileError("--tls-key-file", err)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert-file and --tls-key-file must be a PEM certificate and its unencrypted key: %w", err)
	}
	return &pair, nil
}
