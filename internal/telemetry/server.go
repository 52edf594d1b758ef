package telemetry

import (
	"cmp"
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
)

// TokenVariable holds the token of --listen, when no file does.
const TokenVariable = "ORDERLY_LISTEN_TOKEN"

type server struct {
	*Telemetry
	address  string
	token    string
	loopback bool
	registry *prometheus.Registry
	reader   sdkmetric.Reader
}

func (c Config) newServer(t *Telemetry) (*server, error) {
	host, port, err := net.SplitHostPort(c.Listen)
	if err != nil {
		host, port = "", c.Listen
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return nil, invalid("--listen is %q, and must be PORT or HOST:PORT", c.Listen)
	}
	s := &server{Telemetry: t, address: net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port), registry: prometheus.NewRegistry()}
	if s.token, err = c.token(); err != nil {
		return nil, err
	}
	s.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	s.reader, err = otelprometheus.New(otelprometheus.WithRegisterer(s.registry), otelprometheus.WithoutScopeInfo())
	return s, err
}

func (c Config) token() (string, error) {
	if c.ListenTokenFile == "" {
		return strings.TrimSpace(os.Getenv(TokenVariable)), nil
	}
	content, err := os.ReadFile(c.ListenTokenFile)
	// The path is left out, because a common slip is to pass the token in its place.
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return "", invalid("--listen-token-file must name a readable file: %w", pathErr.Err)
	}
	token := strings.TrimSpace(string(content))
	if token == "" {
		return "", invalid("--listen-token-file names an empty file")
	}
	return token, nil
}

func (s *server) start() error {
	listener, err := net.Listen("tcp", s.address)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	s.Addr, s.loopback = listener.Addr().String(), listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	mux.HandleFunc("GET /livez", s.live)
	mux.HandleFunc("GET /readyz", s.ready)
	mux.HandleFunc("GET /status", s.status)
	web := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	s.closers = append(s.closers, func(context.Context) error { return web.Close() })
	go func() {
		if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.Log.Error("--listen no longer answers", "error", err)
		}
	}()
	s.Log.Info("serving /metrics, /livez, /readyz and /status", "address", s.Addr)
	return nil
}

// trusts reports whether a request may see order ids and errors. The Host is checked because any web page can
// point a name of its own at loopback.
func (s *server) trusts(r *http.Request) bool {
	if s.token != "" {
		return subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+s.token)) == 1
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	return s.loopback && (host == "localhost" || net.ParseIP(host).IsLoopback())
}

// live fails only for what a restart cures, so not for a broker or a sink that is down.
func (s *server) live(w http.ResponseWriter, _ *http.Request) {
	if silent := time.Since(*s.checked.Load()); silent > hungAfter {
		answer(w, false, "hung", fmt.Sprintf("a stage has not told its status for %v", silent.Round(time.Second)))
	} else {
		answer(w, true, "alive", "no stage is hung")
	}
}

func (s *server) ready(w http.ResponseWriter, r *http.Request) {
	if h := s.health(s.trusts(r)); h.Ready {
		answer(w, true, "ready", h.Why...)
	} else {
		answer(w, false, "not ready", h.Why...)
	}
}

func answer(w http.ResponseWriter, ok bool, headline string, why ...string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if !ok {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	fmt.Fprintln(w, headline)
	for _, line := range why {
		if strings.ContainsFunc(line, func(r rune) bool { return !strconv.IsPrint(r) }) {
			line = strconv.Quote(line)
		}
		fmt.Fprintln(w, line)
	}
}

func (s *server) status(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(s.health(s.trusts(r))) // only a reader that has left can fail it
}
