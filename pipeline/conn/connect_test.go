package conn_test

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/test/testenv"
)

// silentBroker takes connections and never answers.
func silentBroker(t *testing.T) net.Listener {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	return listener
}

func TestConnectToAStoppedBroker(t *testing.T) {
	broker := silentBroker(t)
	broker.Close()
	wantError(t, franzPing(t, conn.Config{Brokers: []string{broker.Addr().String()}}), "no broker is reachable")
}

func TestConnectGivesUpOnASilentBroker(t *testing.T) {
	t.Parallel()
	wantError(t, franzPing(t, conn.Config{Brokers: []string{silentBroker(t).Addr().String()}}), "no broker is reachable")
}

func TestConnectNeedsOnlyOneBroker(t *testing.T) {
	config := testenv.Embedded(t).Conn
	config.Brokers = append([]string{silentBroker(t).Addr().String()}, config.Brokers...)
	must(config.Connect(t.Context())).Close()
}

func TestConnectStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	broker := silentBroker(t)
	go func() {
		defer cancel()
		if accepted, err := broker.Accept(); err == nil {
			context.AfterFunc(t.Context(), func() { accepted.Close() })
		}
	}()
	if _, err := (conn.Config{Brokers: []string{broker.Addr().String()}}).Connect(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}
