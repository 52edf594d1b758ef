// Package serve is a pipeline's JSON API and its status page.
package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/health"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/query"
)

// DefaultListen is where a server listens unless it is told otherwise.
const DefaultListen = "127.0.0.1:8470"

// Config is a server's settings. Only Brokers is required.
type Config struct {
	Copy       query.Config `embed:""`
	Listen     string       `default:"127.0.0.1:8470" placeholder:"HOST:PORT" help:"Address to serve on (default: 127.0.0.1:8470). Any but loopback needs a token."`
	AllowHosts []string     `placeholder:"NAME" help:"Host names that clients reach the server by, besides localhost and IP addresses."`
	Tables     []string     `placeholder:"GROUP" help:"Serve only these groups' tables. The default is those of all your own processors."`
	// AllowRepairs is the only way in which a server writes to Kafka.
	AllowRepairs bool `help:"Let the page resume, skip, replay and discard. It needs a token."`
	Token
	Limits health.Limits `embed:""`
}

// Validate refuses an address that would show order data to anyone who can reach it.
func (c Config) Validate() error {
	_, _, err := c.access()
	return cmp.Or(err, c.Limits.Validate())
}

func (c Config) access() (token, host string, err error) {
	if host, _, err = net.SplitHostPort(cmp.Or(c.Listen, DefaultListen)); err != nil {
		return "", "", fmt.Errorf("--listen must be HOST:PORT: %w", err)
	}
	token, err = c.read()
	if err == nil && token == "" && !isLoopback(host) {
		err = fmt.Errorf("--listen %s is not a loopback address, so order data needs a token: give --token-file or %s", c.Listen, TokenVariable)
	} else if err == nil && token == "" && c.AllowRepairs {
		err = fmt.Errorf("--allow-repairs needs a token, even on loopback: give --token-file or %s", TokenVariable)
	}
	return token, host, err
}

// Server answers from its own copy of a pipeline's tables.
type Server struct {
	address pipeline.Address
	repairs bool
	log     *slog.Logger
	// searches limits the histories that are read from Kafka at once.
	searches *semaphore.Weighted

	health     *health.Monitor
	db         *query.DB
	cluster    *kafka.Cluster
	monitor    *monitor
	quarantine *quarantine
	listener   net.Listener
	http       *http.Server
}

// Open connects to Kafka and takes the address. [Server.Run] must follow.
func Open(ctx context.Context, c Config) (*Server, error) {
	token, host, err := c.access()
	if err != nil {
		return nil, err
	}
	s := &Server{address: c.Copy.Address, repairs: c.AllowRepairs, log: cmp.Or(c.Copy.Logger, slog.Default()), searches: semaphore.NewWeighted(maxSearches)}
	c.Copy.Tables = slices.Concat(c.Copy.Tables, c.Tables)
	c.Copy.AllTables = c.Copy.AllTables || len(c.Copy.Tables) == 0
	if s.db, err = query.Connect(ctx, c.Copy); err != nil {
		return nil, err
	}
	if s.cluster, err = kafka.Dial(ctx, c.Copy.Config); err != nil {
		return nil, errors.Join(err, s.db.Close())
	}
	if s.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", cmp.Or(c.Listen, DefaultListen)); err != nil {
		s.cluster.Close()
		return nil, errors.Join(fmt.Errorf("--listen: %w", err), s.db.Close())
	}
	name := c.Copy.Pipeline()
	s.health = health.NewMonitor(s.cluster, c.Copy.Address, c.Limits)
	s.monitor = &monitor{verdict: s.health.Latest, watch: topology.Watch{Cluster: s.cluster, Name: name}, latest: Status{Name: name, Stages: []Stage{}, History: []LagPoint{}}}
	s.quarantine = newQuarantine(topology.Watch{Cluster: s.cluster, Name: name})
	s.http = &http.Server{
		Handler: s.routes(token, append([]string{host}, c.AllowHosts...)), ReadHeaderTimeout: 10 * time.Second,
		WriteTimeout: 2 * time.Minute, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 128 << 10,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	return s, nil
}

// URL returns the status page's address.
func (s *Server) URL() string { return "http://" + s.listener.Addr().String() }

// Run serves until ctx ends, and then saves the copy of the tables.
func (s *Server) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	s.http.BaseContext = func(net.Listener) context.Context { return ctx }
	var running sync.WaitGroup
	running.Go(func() { s.health.Run(ctx) })
	running.Go(func() { s.db.Follow(ctx) })
	running.Go(func() { every(ctx, pollEvery, s.monitor.poll) })
	running.Go(func() { every(ctx, pollEvery, s.monitor.sampleTenants) })
	running.Go(func() { every(ctx, pollEvery, s.quarantine.follow) })
	running.Go(func() {
		<-ctx.Done()
		_ = s.http.Close() // every request can be made again
	})
	err := s.http.Serve(s.listener)
	if errors.Is(err, http.ErrServerClosed) {
		err = nil
	}
	cancel()
	running.Wait()
	s.cluster.Close()
	return errors.Join(err, s.db.Close())
}

// every calls do, with a pause after each call, until ctx ends.
func every(ctx context.Context, pause time.Duration, do func(context.Context)) {
	for ctx.Err() == nil {
		do(ctx)
		_ = wait.Sleep(ctx, pause) // the loop sees the end
	}
}
