package sink_test

import (
	"encoding/base32"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/processors/sink"
)

func eachByte(format string) func(string) string {
	return func(secret string) (text string) {
		for _, c := range []byte(secret) {
			text += fmt.Sprintf(format, c)
		}
		return text
	}
}

var encodings = map[string]func(string) string{
	"plain": func(s string) string { return s },
	"JSON": func(s string) string {
		quoted, _ := json.Marshal(s)
		return strings.ReplaceAll(strings.Trim(string(quoted), `"`), "/", `\/`)
	},
	"query": url.QueryEscape, "HTML": html.EscapeString, "lower case": strings.ToLower,
	"twice":     func(s string) string { return url.QueryEscape(url.QueryEscape(s)) },
	"base64":    func(s string) string { return base64.StdEncoding.EncodeToString([]byte("x: " + s)) },
	"base64url": func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) },
	"base32":    func(s string) string { return base32.StdEncoding.EncodeToString([]byte(s)) },
	"hex":       func(s string) string { return hex.EncodeToString([]byte(s)) },
	"cut":       func(s string) string { return s[:7] + "..." },
	"wrapped":   func(s string) string { return s[:5] + "\n" + s[5:] },
	"unicode":   eachByte(`\u%04x`), "percent": eachByte("%%%02X"), "entities": eachByte("&#%d;"),
	"bytes": eachByte("%d, "), "dump": eachByte("%02x "), "spelled": eachByte("%c "), "UTF-16": eachByte("%c\x00"),
}

func TestAnEchoedSecretIsBlankedInEveryEncoding(t *testing.T) {
	t.Parallel()
	secrets := []string{"TOPSECRET/abc+123", "correcthorsebattery", "wh/yz+qj&vk<xz", "2718281828459"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 3 {
		secrets = append(secrets, base64.StdEncoding.EncodeToString(fmt.Append(nil, random.Uint64())))
	}
	echoes := make(chan string, 1)
	address := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w, `{"error": "unknown customerId 42", "got": "`+<-echoes+`"}`)
	})
	for _, secret := range secrets {
		for place, c := range map[string]sink.Config{
			"header":   {URL: address, Headers: []string{"Authorization: Bearer " + secret}},
			"password": {URL: strings.Replace(address, "//", "//ann@", 1), Password: secret},
			"query":    {URL: address + "/?token=" + url.QueryEscape(secret)},
			"path":     {URL: address + "/hooks/" + url.PathEscape(secret)},
		} {
			s := open(t, c, orders)
			for name, encode := range encodings {
				echoes <- encode(secret)
				err := s.Write(t.Context(), []sink.Event{{Key: "k"}})
				wantError(t, err, reasons.Rejected, "unknown customerId 42")
				_, left, _ := strings.Cut(err.Error(), `got\": `)
				// One short code may follow a word, which is at most three characters of a secret.
				left = strings.NewReplacer(`\x00`, "", `\n`, "").Replace(left)
				if len(strings.Trim(left, `*\"}, `)) > 3 {
					t.Errorf("%s, in the %s and as %s, shows in: %v", secret, place, name, err)
				}
			}
		}
	}
}

func TestAnAnswerKeepsItsDetailsWhenThereIsNoSecret(t *testing.T) {
	const answer = "order o-17 has sku=A7/9x in "
	address := serve(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, answer+"sesame", http.StatusBadRequest) })
	c := sink.Config{URL: address + "/v1/sesame?country_code=de", Headers: []string{"Content-Type: application/cloudevents+json"}}
	wantError(t, post(t, c), reasons.Rejected, answer+"***")
}

func TestASecretGivenAsAFileNameIsNotQuoted(t *testing.T) {
	for _, c := range []sink.Config{
		{URL: "http://127.0.0.1/", HeaderFile: "Authorization: hunter2"},
		{URL: "postgres://ann@127.0.0.1/shop", PasswordFile: "hunter2"},
	} {
		_, err := build(t, c).Open(t.Context(), orders)
		wantError(t, err, reasons.Misconfigured, "readable file")
		wantNoSecret(t, err.Error())
	}
}

func TestAPasswordThatPostgresEchoesIsBlanked(t *testing.T) {
	address := serveOnce(t, func(conn net.Conn) {
		server := pgproto3.NewBackend(conn, conn)
		_, _ = server.ReceiveStartupMessage()
		server.Send(&pgproto3.ErrorResponse{Severity: "FATAL", Code: "28P01", Message: "login failed with hunter%2F2, or aHVudGVyLzI="})
		_ = server.Flush()
	})
	_, err := build(t, sink.Config{URL: "postgres://ann@" + address + "/shop?sslmode=disable", Password: "hunter/2"}).Open(t.Context(), orders)
	wantError(t, err, transient, "login failed with ***, or *** (SQLSTATE 28P01)")
	wantNoSecret(t, err.Error())
}

// The cleartext tests call only New and Open, which connect to nothing.
func TestCredentialsStayOffCleartextLinks(t *testing.T) {
	const remote = "http://shop.example/hook"
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"} {
		t.Setenv(name, "")
	}
	file := filepath.Join(t.TempDir(), "headers")
	must(t, os.WriteFile(file, []byte("X-Shop: hunter2\n"), 0o600))
	start := func(c sink.Config) error {
		s, err := sink.New(c)
		if err == nil {
			_, err = s.Open(t.Context(), orders)
		}
		return err
	}
	refused := func(c sink.Config) {
		t.Helper()
		err := start(c)
		if err == nil || !strings.Contains(err.Error(), "--allow-cleartext-secrets") {
			t.Fatalf("%+v gave %v", c, err)
		}
		wantNoSecret(t, err.Error())
		c.AllowCleartextSecrets = true
		must(t, start(c))
	}
	for _, c := range []sink.Config{
		{URL: "http://ann:hunter2@shop.example/"},
		{URL: remote + "?access_token=hunter2"},
		{URL: remote, Headers: []string{"Authorization: hunter2"}},
		{URL: remote, Headers: []string{"X-Shop-Key: hunter2"}},
		{URL: remote, Headers: []string{"X-Hook: hunter2hunter2hunter2"}},
		{URL: remote, HeaderFile: file},
	} {
		refused(c)
		secure, local := c, c
		secure.URL, local.URL = strings.Replace(c.URL, "http:", "https:", 1), strings.Replace(c.URL, "shop.example", "localhost", 1)
		must(t, start(secure))
		must(t, start(local))
	}
	must(t, start(sink.Config{URL: remote + "?country_code=de", Headers: []string{"Content-Type: application/cloudevents+json", "X-Shop: 1"}}))

	t.Setenv("HTTP_PROXY", "http://127.0.0.1:3128")
	refused(sink.Config{URL: remote + "?token=hunter2"})
	t.Setenv("HTTPS_PROXY", "http://ann:hunter2@proxy.example:3128")
	refused(sink.Config{URL: "https://shop.example/"})
	must(t, start(sink.Config{URL: "https://localhost/"}))
}

func TestOnlyCredentialsAreLeftOutOfADestination(t *testing.T) {
	same := func(name, a, b string) bool {
		first, second := sink.Config{URL: "https://shop.example/?" + name + "=" + a}, sink.Config{URL: "https://shop.example/?" + name + "=" + b}
		return second.Matches(first.Destination())
	}
	for _, name := range strings.Fields("country_code code key routing_key author design token_type passenger keyspace bypass") {
		if same(name, "de", "fr") {
			t.Errorf("%s is taken for a credential", name)
		}
	}
	for _, name := range strings.Fields("token access_token accessToken api_key apikey X-Api-Key sig X-Amz-Signature client_secret password auth key code") {
		if !same(name, strings.Repeat("a", 30), strings.Repeat("b", 30)) {
			t.Errorf("a new %s changes the destination", name)
		}
	}
	if (sink.Config{URL: "https://shop.example/?country_code=fr"}).Matches(sink.Config{URL: "https://shop.example/"}.Destination()) {
		t.Error("a new parameter goes unnoticed")
	}
}

func TestDestinationsOfTheFirstReleaseStillMatch(t *testing.T) {
	const recorded = "https://shop.example:443/sha256-27596c34b983cd4e"
	if !(sink.Config{URL: "https://shop.example/hook?country_code=de&queue=a&token=t"}).Matches(recorded) {
		t.Error("the same URL is refused")
	}
	if (sink.Config{URL: "https://shop.example/hook?country_code=de&queue=b&token=t"}).Matches(recorded) {
		t.Error("another URL is accepted")
	}
}
