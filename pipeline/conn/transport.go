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
	config, err := tlsFiles{flags: "--tls", ca: c.TLSCAFile, cert: c.TLSCertFile, key: c.TLSKeyFile}.config()
	if err != nil {
		return nil, err
	}
	config.ServerName = c.TLSServerName
	return config, nil
}

// tlsFiles are the PEM files of one kind of connection, whose flags start alike.
type tlsFiles struct{ flags, ca, cert, key string }

func (f tlsFiles) config() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return nil, fileError(f.flags+"-ca-file", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s-ca-file: %q holds no PEM certificate", f.flags, f.ca)
		}
	}
	if f.cert != "" {
		if _, err := f.certificate(nil); err != nil {
			return nil, err
		}
		config.GetClientCertificate = f.certificate
	}
	return config, nil
}

// certificate reads the files at every handshake, so a renewed certificate needs no restart.
func (f tlsFiles) certificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	cert, err := os.ReadFile(f.cert)
	if err != nil {
		return nil, fileError(f.flags+"-cert-file", err)
	}
	key, err := os.ReadFile(f.key)
	if err != nil {
		return nil, fileError(f.flags+"-key-file", err)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s-cert-file and %[1]s-key-file must be a PEM certificate and its unencrypted key: %w", f.flags, err)
	}
	return &pair, nil
}
