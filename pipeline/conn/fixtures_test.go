package conn_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Every secret in these tests contains secretMark or tokenMark, and no error may.
const (
	secretMark    = "s3cr3t"
	tokenMark     = "eyJ"
	user          = "orders"
	password      = secretMark + " ½+pass"
	wrongPassword = secretMark + "-wrong"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want one with %q", err, want)
	}
	if strings.Contains(err.Error(), secretMark) || strings.Contains(err.Error(), tokenMark) {
		t.Fatalf("the error holds a secret: %v", err)
	}
}

func file(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// identity is a self-signed certificate for 127.0.0.1 and kafka.test, so it is its own authority.
type identity struct{ cert, key, certFile, keyFile string }

func newIdentity(t *testing.T, name string) identity {
	t.Helper()
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(time.Hour),
		DNSNames:    []string{"kafka.test"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	cert := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	id := identity{
		cert: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})),
		key:  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})),
	}
	id.certFile, id.keyFile = file(t, id.cert), file(t, id.key)
	return id
}

// token returns an unsigned JWT, which Kafka's development validator accepts until it expires.
func token(lifetime time.Duration) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"sub":%q,"exp":%.3f}`, user, float64(time.Now().Add(lifetime).UnixMilli())/1000)
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(claims) + "."
}

// tokenEndpoint issues tokens for the right client credentials, and echoes wrong ones.
func tokenEndpoint(t *testing.T, lifetime time.Duration) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, secret, _ := r.BasicAuth()
		if id != user || secret != url.QueryEscape(password) {
			http.Error(w, "bad secret "+secret+r.FormValue("client_secret"), http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":%q,"expires_in":%.0f}`, token(lifetime), lifetime.Seconds())
	}))
	t.Cleanup(server.Close)
	return server.URL
}
