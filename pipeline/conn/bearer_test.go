package conn_test

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/test/testenv"
)

// bearerBroker is a broker that speaks OAUTHBEARER, and lets in those whose fields it accepts.
func bearerBroker(t *testing.T, accept func(fields []string) bool) []string {
	cluster := testenv.Embedded(t)
	cluster.Fake.ControlKey(kmsg.SASLHandshake.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.Fake.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLHandshakeResponse)
		if request.(*kmsg.SASLHandshakeRequest).Mechanism != "OAUTHBEARER" {
			response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		}
		return response, nil, true
	})
	cluster.Fake.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.Fake.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		if !accept(strings.Split(string(request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes), "\x01")[1:]) {
			response.ErrorCode = kerr.SaslAuthenticationFailed.Code
		}
		return response, nil, true
	})
	return cluster.Conn.Brokers
}

func TestExtensionsGoWithTheToken(t *testing.T) {
	t.Parallel()
	config := conn.Config{SASL: conn.OAuthBearer, OAuthTokenFile: file(t, "token"), Brokers: bearerBroker(t, func(fields []string) bool {
		return slices.Contains(fields, "logicalCluster=lkc-1") && slices.Contains(fields, "identityPoolId=a=b")
	})}
	expect(t, "without them", config, "--oauth-extension")
	config.OAuthExtensions = []string{"logicalCluster=lkc-1", "identityPoolId=a=b"}
	expect(t, "with them", config, "")
}

// isolateAWS leaves the SDK no credentials, and no address to ask for any.
func isolateAWS(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", file(t, ""))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file(t, ""))
}

// newRegion makes a region up, since a process keeps one token for each.
func newRegion() string { return "test-" + strings.ToLower(rand.Text()[:8]) + "-1" }

// signedFor checks a token as MSK does: it is a URL, presigned with Signature Version 4.
func signedFor(region, token string) bool {
	decoded, _ := base64.RawURLEncoding.DecodeString(token) // a malformed token fails below
	signed, err := url.Parse(string(decoded))
	if err != nil || signed.Query().Get("Action") != "kafka-cluster:Connect" {
		return false
	}
	query := signed.Query()
	signature, date := query.Get("X-Amz-Signature"), query.Get("X-Amz-Date")
	query.Del("X-Amz-Signature")
	query.Del("User-Agent")
	request := fmt.Sprintf("GET\n/\n%s\nhost:kafka.%s.amazonaws.com\n\nhost\n%x", query.Encode(), region, sha256.Sum256(nil))
	scope := []string{date[:8], region, "kafka-cluster", "aws4_request"}
	key := []byte("AWS4" + secretMark)
	for _, part := range append(scope, fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", date, strings.Join(scope, "/"), sha256.Sum256([]byte(request)))) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	return hex.EncodeToString(key) == signature
}

func mskMock(t *testing.T) conn.Config {
	region := newRegion()
	return conn.Config{SASL: conn.AWSMSKIAM, AWSRegion: region, Brokers: bearerBroker(t, func(fields []string) bool {
		return signedFor(region, strings.TrimPrefix(fields[0], "auth=Bearer "))
	})}
}

// stsMock answers in place of the network, and notes the session that was asked for.
type stsMock struct{ session string }

func (s *stsMock) Do(request *http.Request) (*http.Response, error) {
	s.session = request.FormValue("RoleSessionName")
	answer := httptest.NewRecorder()
	fmt.Fprintf(answer, "<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>MADEUP</AccessKeyId><SecretAccessKey>%s</SecretAccessKey>"+
		"<SessionToken>session</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></%[1]sResult></%[1]sResponse>",
		request.FormValue("Action"), secretMark)
	return answer.Result(), nil
}

func TestIAMAssumesARoleUnderOneSessionName(t *testing.T) {
	isolateAWS(t)
	t.Setenv("AWS_ROLE_ARN", "arn:aws:iam::000000000000:role/made-up")
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", file(t, "made up"))
	for given, want := range map[string]string{"": "orderly", "billing": "billing"} {
		t.Setenv("AWS_ROLE_SESSION_NAME", given)
		sts, region := new(stsMock), newRegion()
		if token := must(conn.SignIAM(t.Context(), region, sts)); !signedFor(region, token) || sts.session != want {
			t.Errorf("the session is %q, want %q and a valid token", sts.session, want)
		}
	}
}

func TestIAM(t *testing.T) {
	isolateAWS(t)
	expect(t, "no credentials", mskMock(t), "found no AWS credentials")
	t.Setenv("AWS_ACCESS_KEY_ID", "MADEUP")
	t.Setenv("AWS_SECRET_ACCESS_KEY", wrongPassword)
	expect(t, "a wrong key", mskMock(t), "kafka-cluster:Connect")
	t.Setenv("AWS_SECRET_ACCESS_KEY", secretMark)
	config := mskMock(t)
	expect(t, "an access key", config, "")
	config.AWSRegion = newRegion()
	expect(t, "another region", config, "--aws-region")
}

func TestIAMAsksForARolesCredentialsOnceForAllClients(t *testing.T) {
	isolateAWS(t)
	var asked atomic.Int32
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		fmt.Fprintf(w, `{"AccessKeyId":"MADEUP","SecretAccessKey":%q,"Token":"session","Expiration":"2999-01-01T00:00:00Z"}`, secretMark)
	}))
	defer agent.Close()
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent.URL)
	expect(t, "a container's role", mskMock(t), "")
	if asked.Load() != 1 {
		t.Errorf("asked %d times", asked.Load())
	}
}

// Only the token is made. Nothing is dialled.
func TestIAMTakesTheRegionFromTheBrokersNames(t *testing.T) {
	isolateAWS(t)
	t.Setenv("AWS_ACCESS_KEY_ID", "MADEUP")
	t.Setenv("AWS_SECRET_ACCESS_KEY", secretMark)
	own, named := newRegion(), newRegion()
	t.Setenv("AWS_REGION", own)
	for broker, region := range map[string]string{
		"b-1.shop.abc.c2.kafka." + named + ".amazonaws.com:9098":        named,
		"boot-abc.c1.kafka-serverless." + named + ".amazonaws.com:9098": named,
		"kafka.invalid:9098": own,
	} {
		settings := must(conn.Config{Brokers: []string{broker}, TLS: true, SASL: conn.AWSMSKIAM}.Sarama())
		if !signedFor(region, must(settings.Net.SASL.TokenProvider.Token()).Token) {
			t.Errorf("the token for %s is not signed for %s", broker, region)
		}
	}
}
