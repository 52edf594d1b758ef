package kafka_test

import (
	"net"
	"testing"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/test/testenv"
)

// A load balancer accepts connections for a broker that is down, and closes them.
func TestASeedThatClosesConnectionsDoesNotStopAStart(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
			_, _ = c.Read(make([]byte, 1024))
			c.Close()
		}
	}()
	config := testenv.Kafka(t).Conn
	config.Brokers = append([]string{listener.Addr().String()}, config.Brokers...)
	for range 10 { // the client chooses among the seeds
		cluster, err := kafka.Dial(t.Context(), config)
		if err != nil {
			t.Fatal(err)
		}
		_, err = cluster.Find(t.Context(), "orders")
		cluster.Close()
		if err != nil {
			t.Fatal(err)
		}
	}
}
