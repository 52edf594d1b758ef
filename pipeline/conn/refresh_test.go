package conn_test

import (
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/test/testenv"
)

const tokenLifetime = 4 * time.Second

// testTokenRefresh keeps one connection of each client busy for two token lifetimes. Only re-authentication
// with a new token keeps it open, as the file that is never renewed shows.
func (l listeners) testTokenRefresh(t *testing.T) {
	var cases sync.WaitGroup
	for client, open := range map[string]func(*testing.T, conn.Config) func() error{"franz-go": franzConnection, "sarama": saramaConnection} {
		cases.Go(func() {
			t.Run(client+" with a renewed token file", func(t *testing.T) {
				path := file(t, token(tokenLifetime))
				request := open(t, l.withTokenFile(path))
				outliveTokens(t, func() error {
					if err := os.WriteFile(path, []byte(token(tokenLifetime)), 0o600); err != nil {
						return err
					}
					return request()
				})
			})
		})
		cases.Go(func() {
			t.Run(client+" with renewed client credentials", func(t *testing.T) {
				outliveTokens(t, open(t, l.withTokenEndpoint(t, tokenLifetime, password)))
			})
		})
		cases.Go(func() {
			t.Run(client+" with a stale token file", func(t *testing.T) {
				request := open(t, l.withTokenFile(file(t, token(tokenLifetime))))
				if err := request(); err != nil {
					t.Fatal(err)
				}
				testenv.Eventually(t, "the token to expire", func() bool { return request() != nil })
			})
		})
	}
	cases.Wait()
}

func outliveTokens(t *testing.T, request func() error) {
	start := time.Now()
	testenv.Eventually(t, "two tokens to expire", func() bool {
		if err := request(); err != nil {
			t.Fatalf("after %s: %v", time.Since(start), err)
		}
		return time.Since(start) > 2*tokenLifetime
	})
}

type dialCounter struct{ atomic.Int32 }

func (d *dialCounter) OnBrokerConnect(kgo.BrokerMetadata, time.Duration, net.Conn, error) { d.Add(1) }

func franzConnection(t *testing.T, config conn.Config) (request func() error) {
	var dials dialCounter
	client := must(config.Franz(kgo.WithHooks(&dials), kgo.DisableClientMetrics()))
	t.Cleanup(client.Close)
	return func() error {
		_, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), client.SeedBrokers()[0])
		if err == nil && dials.Load() != 1 {
			return fmt.Errorf("dialled %d times", dials.Load())
		}
		return err
	}
}

// saramaConnection uses a bare Broker, which never reconnects.
func saramaConnection(t *testing.T, config conn.Config) (request func() error) {
	settings := must(config.Sarama())
	broker := sarama.NewBroker(config.Brokers[0])
	if err := broker.Open(settings); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { broker.Close() })
	return func() error {
		_, err := broker.GetMetadata(sarama.NewMetadataRequest(settings.Version, nil))
		return err
	}
}
