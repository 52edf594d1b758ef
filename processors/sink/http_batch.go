package sink

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/go-faster/jx"
)

const (
	batchWorkers = 8
	// A request has only one event of an order, so it takes this many requests' events to fill most of them.
	requestsPerWrite = 8
	maxBatchBytes    = 1 << 20
	// resultBytes of an answer are read for each event.
	resultBytes = 4 << 10
)

// accepted has the keys that the endpoint has taken from batches which failed, and so will come again.
type accepted struct {
	mu   sync.Mutex
	keys map[string]bool
}

func (a *accepted) add(events []*Event) {
	const remembered = 100_000 // any more are sent again
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.keys == nil || len(a.keys) > remembered {
		a.keys = map[string]bool{}
	}
	for _, e := range events {
		a.keys[strings.Clone(e.Key)] = true
	}
}

// take parts a batch into the events that were accepted, which it forgets, and the rest.
func (a *accepted) take(batch []Event) (taken, rest []*Event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range batch {
		if e := &batch[i]; a.keys[e.Key] {
			delete(a.keys, e.Key)
			taken = append(taken, e)
		} else {
			rest = append(rest, e)
		}
	}
	return taken, rest
}

// postBatches sends an order's next event only once the one before it has been accepted, so that the endpoint may
// treat a request's events in any order, and fail any of them.
func (s *httpSink) postBatches(ctx context.Context, batch []Event) (err error) {
	for i := range batch {
		if e := &batch[i]; !utf8.ValidString(e.Tenant) || !utf8.ValidString(e.Order) {
			return rejected(errors.New("its tenant or order id is not UTF-8, which a batch's JSON cannot carry"))
		}
	}
	done, waiting := s.accepted.take(batch)
	failed := map[[2]string]bool{}
	for len(waiting) > 0 {
		var events []*Event
		events, waiting = s.nextRequest(waiting)
		results, errRequest := s.postBatch(ctx, events)
		if errRequest != nil {
			err = errRequest
			break
		}
		for i, e := range events {
			if results[i] == nil {
				done = append(done, e)
			} else {
				failed[s.stream.sequenceOf(e)], err = true, cmp.Or(err, results[i])
			}
		}
		waiting = slices.DeleteFunc(waiting, func(e *Event) bool { return failed[s.stream.sequenceOf(e)] })
	}
	if err != nil {
		s.accepted.add(done)
	}
	return err
}

func (s *httpSink) nextRequest(waiting []*Event) (events, rest []*Event) {
	met := make(map[[2]string]bool, s.config.HTTPBatch)
	size, rest := 0, waiting[:0]
	for i, e := range waiting {
		if len(events) == s.config.HTTPBatch || len(events) > 0 && size+len(e.Payload) > maxBatchBytes {
			return events, append(rest, waiting[i:]...)
		}
		if sequence := s.stream.sequenceOf(e); met[sequence] {
			rest = append(rest, e)
		} else {
			met[sequence], events, size = true, append(events, e), size+len(e.Payload)
		}
	}
	return events, rest
}

// sequenceOf names the events that must stay in sequence with one.
func (s Stream) sequenceOf(e *Event) [2]string {
	switch {
	case s.Jobs:
		return [2]string{e.Key}
	case s.TenantWide:
		return [2]string{e.Tenant}
	}
	return [2]string{e.Tenant, e.Order}
}

// postBatch returns each event's result, unless the request as a whole has failed.
func (s *httpSink) postBatch(ctx context.Context, events []*Event) ([]error, error) {
	call, err := s.call(ctx, events[0], len(events), func(configured http.Header) (http.Header, []byte) { return s.batchRequest(events, configured) })
	if err != nil {
		return nil, err
	}
	if call.status/100 != 2 {
		return nil, s.judge(call, events[0], call.status, string(call.body))
	}
	answers, err := readResults(call.reply, events)
	if err != nil {
		return nil, fmt.Errorf("status %d, but %w: %.*q", call.status, err, maxQuote, s.redact(string(call.body), call.configured))
	}
	results := make([]error, len(events))
	if answers == nil {
		return results, s.judge(call, events[0], call.status, "")
	}
	for i, answer := range answers {
		results[i] = s.judge(call, events[i], answer.Status, textOf(answer.Error))
	}
	return results, nil
}

// batchRequest has no Idempotency-Key: an endpoint that stored its answer under one would repeat each failure in it.
func (s *httpSink) batchRequest(events []*Event, configured http.Header) (http.Header, []byte) {
	header := http.Header{"Content-Type": {jsonType}, "User-Agent": {userAgent}}
	var w jx.Encoder
	w.Grow(len(events) * (len(events[0].Payload) + 256))
	w.ArrStart()
	for _, e := range events {
		if s.config.CloudEvents == "" {
			s.encodeEvent(&w, e, configured)
			continue
		}
		c := s.stream.cloudEvent(e)
		for _, pair := range [][2]string{{"idempotencykey", e.Key}, {"orderlytenant", e.Tenant}, {"orderlyorder", e.Order}, {"orderlyversion", e.Version}} {
			delete(c.attributes, pair[0])
			if pair[1] != "" {
				c.attributes[pair[0]] = jsonString(pair[1])
			}
		}
		c.encode(&w)
		header["Content-Type"][0] = batchType
	}
	w.ArrEnd()
	maps.Copy(header, configured)
	return header, w.Bytes()
}

func (s *httpSink) encodeEvent(w *jx.Encoder, e *Event, configured http.Header) {
	field := func(name, value string) {
		if !utf8.ValidString(value) {
			value = escape(value)
		}
		w.FieldStart(name)
		w.Str(value)
	}
	w.ObjStart()
	field("key", e.Key)
	if !s.stream.Jobs {
		field("tenant", e.Tenant)
		field("order", e.Order)
		field("version", e.Version)
	}
	field("origin", e.Origin)
	field("time", e.Time.UTC().Format(time.RFC3339Nano))
	contentType := s.stream.contentType(e)
	field("content_type", contentType)
	if len(e.Headers) > 0 {
		header := http.Header{}
		s.forwarder.forward(header, e.Headers, configured)
		w.FieldStart("headers")
		w.ObjStart()
		for _, name := range slices.Sorted(maps.Keys(header)) {
			field(strings.ToLower(name), strings.Join(header[name], ", "))
		}
		w.ObjEnd()
	}
	if body := s.stream.body(e); len(body) > 0 {
		writeBody(w, "payload", contentType, body)
	}
	w.ObjEnd()
}

// result is an endpoint's answer about one event.
type result struct {
	Key    string
	Status int
	Error  json.RawMessage
}

// readResults returns the events' results in their order, or nil for an answer that accepts all of them. One that
// looks like results and is not accepts none.
func readResults(answer reply, events []*Event) ([]result, error) {
	var wrapped struct{ Results json.RawMessage }
	list := bytes.TrimSpace(bytes.TrimPrefix(answer.body, []byte("\uFEFF")))
	switch {
	case answer.cut:
		return nil, errors.New("the answer is cut off or too long")
	case json.Unmarshal(list, &wrapped) == nil && wrapped.Results != nil:
		list = wrapped.Results
	case answer.status != http.StatusMultiStatus && !bytes.HasPrefix(list, []byte("[")) && !bytes.Contains(list, []byte(`"results"`)):
		return nil, nil
	}
	var results []result
	if json.Unmarshal(list, &results) != nil || len(results) != len(events) ||
		slices.ContainsFunc(results, func(r result) bool { return r.Status < 200 || r.Status > 599 }) {
		return nil, fmt.Errorf(`the answer is not {"results":[{"status":200}, …]} with one result for each of %d events`, len(events))
	}
	if !slices.ContainsFunc(results, func(r result) bool { return r.Key != "" }) {
		return results, nil
	}
	byKey := make(map[string]result, len(results))
	for _, r := range results {
		byKey[r.Key] = r
	}
	results = pluck(events, func(e *Event) result { return byKey[e.Key] })
	if slices.ContainsFunc(results, func(r result) bool { return r.Status == 0 }) {
		return nil, errors.New("the results do not have the events' keys")
	}
	return results, nil
}
