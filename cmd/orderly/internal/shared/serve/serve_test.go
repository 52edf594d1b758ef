package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/cmd/orderly/internal/reset"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

const secret = "0123456789abcdef"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start serves a pipeline on a free loopback port, until stop or the test's end.
func start(p *stagetest.Pipeline, c Config) (s *Server, stop func()) {
	c.Copy.Address, c.Copy.Logger, c.Listen = p.Config.Address, p.Config.Logger, "127.0.0.1:0"
	ctx, cancel := context.WithCancel(context.Background())
	s, err := Open(ctx, c)
	check(p.T, err)
	ended := make(chan error)
	go func() { ended <- s.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		check(p.T, <-ended)
	})
	p.T.Cleanup(stop)
	return s, stop
}

func tokenFile(t *testing.T, token string) Token {
	path := filepath.Join(t.TempDir(), "token")
	check(t, os.WriteFile(path, []byte(token+"\n"), 0o600))
	return Token{path}
}

func fetch(t testing.TB, s *Server, method, path string, change func(*http.Request)) (status int, header http.Header, body string) {
	request, err := http.NewRequestWithContext(t.Context(), method, s.URL()+path, nil)
	check(t, err)
	if change != nil {
		change(request)
	}
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	check(t, err)
	return response.StatusCode, response.Header, string(data)
}

// await returns the first answer at a path that is as wanted.
func await[T any](t testing.TB, s *Server, path string, wanted func(T) bool) (answer T) {
	t.Helper()
	testenv.Eventually(t, "the wanted answer at "+path, func() bool {
		status, _, body := fetch(t, s, http.MethodGet, path, nil)
		answer = *new(T)
		check(t, json.Unmarshal([]byte(body), &answer))
		return status == http.StatusOK && wanted(answer)
	})
	return answer
}

func applied(version query.Version) func(query.Answer) bool {
	return func(a query.Answer) bool {
		return len(a.Orders) == 1 && a.Orders[0].Version == version && a.Orders[0].Appliers["main"] == query.Applied
	}
}

func TestOnlyLoopbackGoesWithoutAToken(t *testing.T) {
	t.Setenv(TokenVariable, "")
	for _, listen := range []string{"", "localhost:1", "127.0.0.2:1", "[::1]:1"} {
		check(t, Config{Listen: listen}.Validate())
	}
	for _, listen := range []string{":1", "0.0.0.0:1", "[::]:1", "192.0.2.1:1", "localhost.example:1"} {
		stagetest.Refused(t, Config{Listen: listen}.Validate(), "needs a token")
		check(t, Config{Listen: listen, Token: tokenFile(t, secret)}.Validate())
	}
	stagetest.Refused(t, Config{Token: tokenFile(t, "")}.Validate(), "at least 16")
	if err := (Config{Token: Token{secret}}).Validate(); err == nil || strings.Contains(err.Error(), secret) {
		t.Errorf("a token in place of its file gives %v", err)
	}
	t.Setenv(TokenVariable, secret)
	check(t, Config{Listen: ":1"}.Validate())
	_, err := NewClient("http://orderly.example", Token{}, false)
	stagetest.Refused(t, err, "in the clear")
}

func TestGuards(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	token := tokenFile(t, secret)
	s, _ := start(p, Config{Token: token, AllowHosts: []string{"orderly.example"}})
	expect := func(want int, method, path, host, token string) {
		t.Helper()
		status, header, body := fetch(t, s, method, path, func(r *http.Request) {
			r.Host = host
			r.Header.Set("Authorization", "Bearer "+token)
		})
		if status != want || header.Get("Content-Security-Policy") != contentPolicy {
			t.Errorf("%s %s%s gives %d %s; want %d", method, host, path, status, body, want)
		}
	}
	for _, path := range []string{"order?id=o", "orders", "table?group=g", "status", "health", "quarantine", "entry?id=e", "history?id=o", "held?id=o"} {
		expect(http.StatusUnauthorized, http.MethodGet, "/api/"+path, "", "")
		expect(http.StatusUnauthorized, http.MethodGet, "/api/"+path, "", secret+"0")
		expect(http.StatusMisdirectedRequest, http.MethodGet, "/api/"+path, "other.example:8470", secret)
		expect(http.StatusMethodNotAllowed, http.MethodPost, "/api/"+path, "", secret)
	}
	expect(http.StatusUnauthorized, http.MethodGet, "/metrics", "", "")
	expect(http.StatusOK, http.MethodGet, "/", "localhost", "")
	expect(http.StatusOK, http.MethodGet, "/api/status", "Orderly.example:443", secret)
	expect(http.StatusServiceUnavailable, http.MethodGet, "/readyz", "", "")
	testenv.Eventually(t, "the server has looked for the pipeline", func() bool {
		_, err := s.db.Freshness()
		return errors.Is(err, catalog.ErrNoPipeline)
	})
	for _, path := range []string{
		"order", "orders?tenent=a", "orders?limit=x", "orders?stuck=x", "orders?tenant=%zz", "table?group=g",
		"orders?waited=5s", "orders?stuck&waited=x", "history?id=o&depth=x", "quarantine?status=x", "quarantine?after=x", "quarantine?limit=1001",
	} {
		expect(http.StatusBadRequest, http.MethodGet, "/api/"+path, "", secret)
	}
	client, err := NewClient(s.URL(), token, false)
	check(t, err)
	_, err = client.Get(t.Context(), query.Lookup{Order: "o"})
	stagetest.Refused(t, err, "not loaded yet")
}

func TestFollowsAPipelineFromBeforeItsStartPastAReset(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	s, _ := start(p, Config{})
	for i := range 10 {
		p.ProduceTo(int32(i/8), p.Event([]string{"hot", "cold"}[i/8], fmt.Sprint(i), 1))
	}
	rekey := p.Start(p.Rekey()).Drain()
	status := await(t, s, "/api/status", func(s Status) bool { return len(s.Stages) == 2 && s.Tenants.Sampled > 0 })
	if got := fmt.Sprint(status.Before.Totals, status.Tenants.Top); got != "[8 2] [{hot 0.8 false} {cold 0.2 false}]" {
		t.Errorf("load and tenants are %s", got)
	}
	applier := p.Start(p.Apply())
	await(t, s, "/api/order?id=3", applied("1"))

	p.ProduceTo(0, p.Raw("hot", "{"), p.Raw("hot", "{"))
	await(t, s, "/api/status", func(s Status) bool { return s.Stages[0].Rate != nil && *s.Stages[0].Rate > 0 })
	await(t, s, "/api/status", func(s Status) bool { return len(s.Stages) == 3 && s.Stages[2].Instances == 1 })
	await(t, s, "/api/quarantine", func(q Quarantine) bool { return q.Open == 2 && q.Latest[0].Preview == "{" })
	entry := p.Quarantine()[0]
	repair := formats.Repair{Action: formats.Discard, ID: entry.ID, Row: entry.Row, Record: entry.Record}
	p.ProduceTo(0, &kgo.Record{Topic: catalog.RepairTopic(entry.Stage), Value: repair.Encode()})
	await(t, s, "/api/quarantine", func(q Quarantine) bool { return q.Open == 1 && len(q.Latest) == 1 && q.Latest[0].ID != entry.ID })

	rekey.Stop()
	applier.Stop()
	p.ProduceTo(0, p.Event("hot", "3", 2))
	await(t, s, "/api/status", func(s Status) bool {
		return len(s.Stages) > 0 && s.Stages[0].Lag != nil && *s.Stages[0].Lag == 1 && s.Stages[0].Instances == 0
	})
	if r := stagetest.Command[reset.Command](t, "", p.Flags("--yes")...); r.Status != 0 {
		t.Fatalf("reset: %+v", r)
	}
	await(t, s, "/api/quarantine", func(q Quarantine) bool { return q.Open == 0 })
	p.Output += "-again" // the old one has records from before the reset
	p.Start(p.Rekey(), p.Apply())
	await(t, s, "/api/order?id=3", applied("2"))
}

func TestAnswersThroughAnOutageAndResumesFromItsFiles(t *testing.T) {
	t.Parallel()
	p := stagetest.On(t, testenv.Embedded(t), 1)
	advance := func(version int) {
		p.Produce(p.Event("t", "o", version))
		p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	}
	advance(1)
	config := Config{Copy: query.Config{StateDir: t.TempDir()}}
	s, stop := start(p, config)
	await(t, s, "/api/order?id=o", applied("1"))

	var down atomic.Bool
	p.Fake.Control(func(kmsg.Request) (kmsg.Response, error, bool) {
		p.Fake.KeepControl()
		return nil, errors.New("down"), down.Load()
	})
	down.Store(true)
	await(t, s, "/api/status", func(s Status) bool { return s.Problem != "" })
	await(t, s, "/api/order?id=o", func(a query.Answer) bool { return applied("1")(a) && a.Freshness.AgeSeconds > 1 })
	down.Store(false)
	advance(2)
	await(t, s, "/api/order?id=o", applied("2"))
	stop()

	table, err := p.Admin.ListTopics(t.Context(), catalog.TableTopic(topology.SequenceGroup(p.Config.Name)))
	check(t, err)
	var reread atomic.Bool
	p.Fake.ControlKey(kmsg.Fetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		for _, topic := range r.(*kmsg.FetchRequest).Topics {
			if topic.TopicID == table.Sorted()[0].ID && topic.Partitions[0].FetchOffset == 0 {
				reread.Store(true)
			}
		}
		return nil, nil, false
	})
	s, stop = start(p, config)
	await(t, s, "/api/order?id=o", applied("2"))
	stop()
	if reread.Load() {
		t.Error("a restart read the table from its start")
	}
	s, _ = start(p, Config{})
	await(t, s, "/api/order?id=o", applied("2"))
	if !reread.Load() {
		t.Error("a start without files was not seen to read the table")
	}
}
