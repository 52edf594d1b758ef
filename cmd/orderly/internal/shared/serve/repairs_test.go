package serve

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// shop is a running pipeline whose server may repair. The order "gap" lacks versions 2 and 3, and the sink has
// rejected version 2 of "parked" and of "dropped".
type shop struct {
	*stagetest.Pipeline
	server  *Server
	lenient atomic.Bool

	mu        sync.Mutex
	delivered map[string][]string
}

func newShop(t *testing.T) *shop {
	s := &shop{Pipeline: stagetest.New(t, 1), delivered: map[string][]string{}}
	for _, order := range []string{"parked", "dropped"} {
		s.Produce(s.Event("t", order, 1), s.Raw("t", fmt.Sprintf(`{"tenant_id":"t","order_id":%q,"version":2,"account":"closed"}`, order)), s.Event("t", order, 3))
	}
	s.Produce(s.Event("t", "gap", 1), s.Event("t", "gap", 4))
	s.Start(s.Rekey(), apply.Config{Stage: s.Config, Custom: s}).Drain()
	s.server, _ = start(s.Pipeline, Config{AllowRepairs: true, Token: tokenFile(t, secret)})
	return s
}

func (*shop) Open(context.Context, sink.Stream) (sink.Limits, error) { return sink.Limits{}, nil }
func (*shop) Close() error                                           { return nil }

func (s *shop) Write(_ context.Context, batch []sink.Event) error {
	for _, e := range batch {
		if bytes.Contains(e.Payload, []byte("closed")) && !s.lenient.Load() {
			return fault.Permanent(reasons.Rejected, errors.New("the account is closed"))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range batch {
		s.delivered[e.Order] = append(s.delivered[e.Order], e.Version)
	}
	return nil
}

func (s *shop) expect(order, versions string) {
	s.T.Helper()
	testenv.Eventually(s.T, fmt.Sprintf("order %s to have %s", order, versions), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return fmt.Sprint(s.delivered[order]) == versions
	})
}

// post sends a repair as the page does, with some headers changed.
func post(t testing.TB, s *Server, request string, headers ...string) (status int, body string) {
	status, _, body = fetch(t, s, http.MethodPost, "/api/repair", func(r *http.Request) {
		r.Body = io.NopCloser(strings.NewReader(request))
		r.Header.Set("Authorization", "Bearer "+secret)
		r.Header.Set("Content-Type", "application/json")
		for i := 0; i < len(headers); i += 2 {
			r.Header.Set(headers[i], headers[i+1])
		}
	})
	return status, body
}

func TestRepairsNeedTheFlagTheTokenAndThePagesOrigin(t *testing.T) {
	t.Setenv(TokenVariable, "")
	stagetest.Refused(t, Config{AllowRepairs: true}.Validate(), "--allow-repairs needs a token")
	s := newShop(t)
	const skip = `{"action":"skip","order_id":"gap","to":"4","send":true}`
	readOnly, _ := start(s.Pipeline, Config{Token: tokenFile(t, secret)})
	if status, body := post(t, readOnly, skip); status != http.StatusForbidden || !strings.Contains(body, "--allow-repairs") {
		t.Errorf("a server without the flag answers %d %s", status, body)
	}
	for headers, want := range map[[2]string]int{
		{"Authorization", ""}: http.StatusUnauthorized, {"Content-Type", "text/plain"}: http.StatusUnsupportedMediaType,
		{"Sec-Fetch-Site", "cross-site"}: http.StatusForbidden, {"Sec-Fetch-Site", "same-site"}: http.StatusForbidden,
		{"Origin", "http://other.example"}: http.StatusForbidden, {"Origin", "null"}: http.StatusForbidden,
	} {
		if status, body := post(t, s.server, skip, headers[:]...); status != want {
			t.Errorf("with %q the answer is %d %s", headers, status, body)
		}
	}
	// No request may select more by leaving something out.
	for _, request := range []string{
		`{"action":"discard","send":true}`, `{"action":"discard","ids":[""],"send":true}`, `{"action":"discard","order_id":"parked","send":true}`,
		`{"action":"resume","tenant_id":"t","send":true}`, `{"action":"resume","order_id":"parked","tenant":"u","send":true}`,
		`{"action":"skip","order_id":"gap","send":true}`, `{"action":"skip","order_id":"gap","to":"x","send":true}`, `{"action":"reset"}`, `{`,
	} {
		if status, body := post(t, s.server, request); status != http.StatusBadRequest {
			t.Errorf("%s gives %d %s", request, status, body)
		}
	}
	if status, body := post(t, s.server, `{"action":"discard","ids":["none"],"send":true}`); status != http.StatusUnprocessableEntity || !strings.Contains(body, "no entry none") {
		t.Errorf("an unknown id gives %d %s", status, body)
	}
	sent := func() int {
		return len(s.Read(catalog.RepairTopic(topology.SequenceGroup(s.Config.Name)))) + len(s.Read(catalog.RepairTopic(topology.ApplyGroup(s.Config.Name, "main"))))
	}
	if n := sent(); n != 0 {
		t.Errorf("%d repairs were sent", n)
	}
	if status, body := post(t, s.server, skip, "Origin", s.server.URL()); status != http.StatusOK || sent() != 1 {
		t.Errorf("the page's own request gives %d %s", status, body)
	}
}

func TestAConfirmationDoesNoMoreThanWasShown(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	ask := func(request RepairRequest) (answer RepairAnswer) {
		t.Helper()
		body, err := json.Marshal(request)
		check(t, err)
		testenv.Eventually(t, "an answer", func() bool {
			status, text := post(t, s.server, string(body))
			return status == http.StatusOK && json.Unmarshal([]byte(text), &answer) == nil
		})
		return answer
	}
	s.Produce(s.Event("t", "gap", 7))
	skip := ask(RepairRequest{Action: "skip", Order: "gap"})
	ask(*skip.Confirm)
	if again := ask(*skip.Confirm); len(again.Results) != 0 {
		t.Errorf("a second confirmation gives %+v", again)
	}
	s.expect("gap", "[1 4]")

	resume := ask(RepairRequest{Action: "resume", Order: query.Text("parked")})
	if first := ask(*resume.Confirm); first.Results[0].Outcome != "quarantined_again" {
		t.Errorf("the resume gives %+v", first)
	}
	if again := ask(*resume.Confirm); again.Results[0].Outcome != "already_done" {
		t.Errorf("a second confirmation gives %+v", again)
	}
}
