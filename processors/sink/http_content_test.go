package sink_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/sink/sinktest"
)

// received sends one event with these headers, given as NAME=VALUE, and returns the request.
func received(t *testing.T, c sink.Config, stream sink.Stream, payload string, headers ...string) (header http.Header, body string) {
	t.Helper()
	done := make(chan struct{})
	c.URL = serve(t, func(_ http.ResponseWriter, r *http.Request) {
		content, _ := io.ReadAll(r.Body)
		header, body = r.Header, string(content)
		close(done)
	})
	e := sinktest.Order("acme", "o-1", "3")
	e[0].Payload, e[0].Type, e[0].Key = []byte(payload), "paid", "k"
	for _, h := range headers {
		name, value, _ := strings.Cut(h, "=")
		e[0].Headers = append(e[0].Headers, sink.Header{Key: name, Value: []byte(value)})
	}
	must(t, open(t, c, stream).Write(t.Context(), e))
	<-done
	return header, body
}

func wantHeaders(t *testing.T, got http.Header, want ...string) {
	t.Helper()
	for _, pair := range want {
		name, value, _ := strings.Cut(pair, "=")
		if has := strings.Join(got.Values(name), "|"); has != value {
			t.Errorf("%s is %q, want %q", name, has, value)
		}
	}
}

func wantJSON(t *testing.T, got, want string) {
	t.Helper()
	var a, b any
	must(t, json.Unmarshal([]byte(got), &a))
	must(t, json.Unmarshal([]byte(want), &b))
	if !reflect.DeepEqual(a, b) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheSourcesHeadersArePassedOn(t *testing.T) {
	headers := []string{"x-correlation-id=c 1", "tag=a", "tag=b", "author=ann", "n=\x00\x07", "split=a\r\nCookie: c", "content-type=text/csv; charset=utf-8"}
	got, _ := received(t, sink.Config{}, sink.Stream{}, "a,b", headers...)
	wantHeaders(t, got, "X-Correlation-Id=c 1", "Tag=a|b", "Author=ann", "N=%00%07", "Split=a%0D%0ACookie:%20c", "Cookie=", "Content-Type=text/csv; charset=utf-8")
	got, _ = received(t, sink.Config{SourceHeaders: []string{"Tag"}, Headers: []string{"Content-Type: a/b"}}, sink.Stream{}, "a,b", headers...)
	wantHeaders(t, got, "Tag=a|b", "Author=", "Content-Type=a/b")
	got, _ = received(t, sink.Config{SourceHeaders: []string{"none"}}, orders, "{}", "tag=a", "none=a", "content-type=a\nb")
	wantHeaders(t, got, "Tag=", "None=", "Content-Type=application/json")
	got, _ = received(t, sink.Config{}, orders, "{}", "large="+strings.Repeat("x", 100_000), "small=x")
	wantHeaders(t, got, "Large=", "Small=x", "Orderly-Headers-Dropped=1")
}

func TestARecordCannotSpeakForTheSink(t *testing.T) {
	var headers []string
	for _, name := range strings.Fields(`Authorization proxy-authorization COOKIE x-api-key x_api_key apiKey X-Auth-Token x-auth-user X-Hub-Signature-256
		Host Connection keep-alive TE Trailer Transfer-Encoding transfer_encoding Upgrade Content-Length content-encoding Expect If-None-Match
		X-Forwarded-For x_forwarded_user Forwarded X-Real-IP Remote-User X-HTTP-Method-Override X-Original-URL User-Agent Accept-Encoding
		Idempotency-Key idempotency_key Orderly-Tenant orderly.tenant orderly_order __value_schema_id x-shop x_shop a:b é`) {
		headers = append(headers, name+"=forged")
	}
	got, _ := received(t, sink.Config{Headers: []string{"X-Shop: 1"}}, orders, "{}", headers...)
	for name, values := range got {
		if slices.Contains(values, "forged") {
			t.Errorf("the record has set %s", name)
		}
	}
	wantHeaders(t, got, "X-Shop=1", "Idempotency-Key=k", "Orderly-Tenant=acme")
	_, err := sink.New(sink.Config{URL: "https://example.invalid", SourceHeaders: []string{"authorization"}})
	wantError(t, err, transient, "may not set")
}

func TestCloudEvents(t *testing.T) {
	binary := []string{"ce_specversion=1.0", "ce_id=7", "ce_source=/shop", `ce_type=a "b" é`}
	sent := []string{"Ce-Specversion=1.0", "Ce-Id=7", "Ce-Source=/shop", "Ce-Type=a%20%22b%22%20%C3%A9", "Content-Type=application/json", "Idempotency-Key=k"}
	const structured = `{"specversion":"1.0","id":"7","source":"/shop","type":"a \"b\" é","datacontenttype":"application/json","data":{"n":1}}`
	asBinary, asStructured, format := sink.Config{CloudEvents: "binary"}, sink.Config{CloudEvents: "structured"}, sink.Stream{Format: "cloudevents"}

	header, body := received(t, sink.Config{}, sink.Stream{}, `{"n":1}`, binary...)
	wantHeaders(t, header, sent...)
	wantJSON(t, body, `{"n":1}`)
	header, body = received(t, asBinary, format, structured)
	wantHeaders(t, header, sent...)
	wantJSON(t, body, `{"n":1}`)

	for _, source := range []struct {
		config  sink.Config
		payload string
		headers []string
	}{{sink.Config{}, structured, nil}, {asStructured, structured, nil}, {asStructured, `{"n":1}`, binary}} {
		header, body = received(t, source.config, format, source.payload, source.headers...)
		wantHeaders(t, header, "Content-Type=application/cloudevents+json", "Ce-Id=", "Idempotency-Key=k")
		wantJSON(t, body, structured)
	}

	const made = `"specversion":"1.0","id":"k","source":"/topics/source","type":"paid","subject":"o-1","time":"2023-11-14T22:13:20Z",
		"datacontenttype":"application/octet-stream","data_base64":"/wA="`
	_, body = received(t, asStructured, sink.Stream{}, "\xff\x00")
	wantJSON(t, body, "{"+made+"}")
	header, body = received(t, asBinary, sink.Stream{}, body)
	wantHeaders(t, header, "Ce-Subject=o-1", "Content-Type=application/octet-stream")
	if body != "\xff\x00" {
		t.Errorf("the data came as %q", body)
	}
	asStructured.HTTPBatch = 5
	header, body = received(t, asStructured, sink.Stream{}, "\xff\x00")
	wantHeaders(t, header, "Content-Type=application/cloudevents-batch+json")
	wantJSON(t, body, "[{"+made+`,"idempotencykey":"k","orderlytenant":"acme","orderlyorder":"o-1","orderlyversion":"3"}]`)
}

type batched struct {
	Key, Tenant, Order, Version string
	Payload                     json.RawMessage
}

func serveBatches(t *testing.T, handle func(w http.ResponseWriter, events []batched)) string {
	var mu sync.Mutex
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		var events []batched
		if err := json.NewDecoder(r.Body).Decode(&events); err != nil {
			t.Error(err)
		}
		mu.Lock()
		defer mu.Unlock()
		handle(w, events)
	})
}

func TestHTTPBatchConformance(t *testing.T) {
	sinktest.Run(t, func(t *testing.T) sinktest.Subject {
		var mu sync.Mutex
		seen, applied := map[string]bool{}, map[[2]string][][]byte{}
		address := serveBatches(t, func(_ http.ResponseWriter, events []batched) {
			mu.Lock()
			defer mu.Unlock()
			for _, e := range slices.Backward(events) { // any order must do
				if id := [2]string{e.Tenant, e.Order}; !seen[e.Key] {
					seen[e.Key], applied[id] = true, append(applied[id], e.Payload)
				}
			}
		})
		return sinktest.Subject{Sink: build(t, sink.Config{URL: address, HTTPBatch: 3}), Read: func(_ context.Context, tenant, order string) ([][]byte, error) {
			mu.Lock()
			defer mu.Unlock()
			return applied[[2]string{tenant, order}], nil
		}}
	})
}

func TestEachEventOfABatchHasItsOwnResult(t *testing.T) {
	got := make(chan string, 100)
	statuses := map[string][]int{"b1": {500, 422}}
	s := open(t, sink.Config{HTTPBatch: 10, URL: serveBatches(t, func(w http.ResponseWriter, events []batched) {
		var names, results []string
		for _, e := range events {
			name, status := e.Order+e.Version, 201
			if len(statuses[name]) > 0 {
				status, statuses[name] = statuses[name][0], statuses[name][1:]
			}
			names, results = append(names, name), append(results, fmt.Sprintf(`{"key":%q,"status":%d,"error":"no stock"}`, e.Key, status))
		}
		got <- strings.Join(names, " ")
		slices.Reverse(results)
		fmt.Fprintf(w, `{"results":[%s]}`, strings.Join(results, ","))
	})}, orders)
	batch := slices.Concat(sinktest.Order("t", "a", "1", "2"), sinktest.Order("t", "b", "1", "2"), sinktest.Order("t", "c", "1"))
	wantError(t, s.Write(t.Context(), batch), transient, "500")
	wantError(t, s.Write(t.Context(), batch), reasons.Rejected, "422", "no stock")
	must(t, s.Write(t.Context(), batch))
	close(got)
	var requests []string
	for request := range got {
		requests = append(requests, request)
	}
	if want := []string{"a1 b1 c1", "a2", "b1", "b1", "b2"}; !slices.Equal(requests, want) {
		t.Errorf("the requests had %q, want %q", requests, want)
	}
}

func TestAnUnclearAnswerAcceptsNoEventOfABatch(t *testing.T) {
	batch := slices.Concat(sinktest.Order("t", "a", "1"), sinktest.Order("t", "b", "1"))
	for answer, accepted := range map[string]bool{
		`200 `: true, `202 {"ok":true}`: true, `200 thanks`: true, `207 [{"status":200},{"status":204}]`: true,
		`207 `: false, `207 {"ok":true}`: false, `200 [{"status":200}]`: false, `200 {"results":[{"status":200},{}]}`: false,
		`200 {"results":[{"status":200},{"status":"failed"}]}`: false, `200 {"results":[{"status":200},{"sta`: false, `200 {"results":null}`: false,
		`200 [{"key":"x","status":200},{"key":"y","status":200}]`: false,
	} {
		s := open(t, sink.Config{HTTPBatch: 2, URL: serveBatches(t, func(w http.ResponseWriter, _ []batched) {
			w.WriteHeader(200 + int(answer[2]-'0'))
			fmt.Fprint(w, answer[4:])
		})}, orders)
		if err := s.Write(t.Context(), batch); accepted {
			must(t, err)
		} else {
			wantError(t, err, transient, "result")
		}
	}
}
