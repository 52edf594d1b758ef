package demo

import (
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/orderly/orderly/cmd/orderly/load"
)

// shop is the business's handler. The plain consumers call it, and the applier posts to it.
type shop struct {
	checker  *load.Checker
	listener net.Listener
	server   http.Server
	keys     sync.Map
}

func openShop(spec load.Spec) (*shop, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &shop{checker: load.NewChecker(spec), listener: listener}
	s.server.Handler = s
	go func() { _ = s.server.Serve(listener) }() // it ends with close
	return s, nil
}

func (s *shop) url() string { return "http://" + s.listener.Addr().String() }

func (s *shop) close() { _ = s.server.Close() }

func (s *shop) handled() int64 { return s.checker.Seen() }

func (s *shop) handle(order, payload []byte) {
	s.checker.See(order, payload)
	time.Sleep(handling)
}

func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key := r.Header.Get("Idempotency-Key")
	if payload, err := io.ReadAll(r.Body); err != nil || key == "" {
		w.WriteHeader(http.StatusServiceUnavailable)
	} else if _, repeated := s.keys.LoadOrStore(key, true); !repeated {
		s.handle([]byte(r.Header.Get("Orderly-Order")), payload)
	}
}
