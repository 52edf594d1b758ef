package conn_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"

	"github.com/orderly/orderly/pipeline/conn"
)

func tokensFrom(t *testing.T, endpoint http.Handler) sarama.AccessTokenProvider {
	server := httptest.NewServer(endpoint)
	t.Cleanup(server.Close)
	t.Setenv(conn.ClientSecretVariable, password)
	config := conn.Config{Brokers: []string{"localhost:9092"}, SASL: conn.OAuthBearer, OAuthTokenURL: server.URL, OAuthClientID: user}
	return must(config.Sarama()).Net.SASL.TokenProvider
}

func TestATokenIsReusedOnlyWhileKnownToBeValid(t *testing.T) {
	for lifetime, second := range map[string]string{`,"expires_in":3600`: "1", `,"expires_in":5`: "2", "": "2"} {
		var issued atomic.Int32
		tokens := tokensFrom(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"access_token":"%d"%s}`, issued.Add(1), lifetime)
		}))
		must(tokens.Token())
		if got := must(tokens.Token()).Token; got != second {
			t.Errorf("with %q the second authentication used token %s, want %s", lifetime, got, second)
		}
	}
}

func TestTheClientSecretFollowsNoRedirect(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	defer elsewhere.Close()
	_, err := tokensFrom(t, http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect)).Token()
	wantError(t, err, "HTTP 307")
}
