package testenv

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/orderly/orderly/test/servers"
)

// RealKafka returns the shared real cluster, or skips the test.
func RealKafka(t testing.TB) *Cluster {
	t.Helper()
	serverOrSkip(t, servers.KafkaVariable)
	return Kafka(t)
}

// Quota limits a client id until lift is called or the test ends. The key is producer_byte_rate or
// consumer_byte_rate. The embedded broker enforces neither.
func (c *Cluster) Quota(clientID, key string, bytesPerSecond float64) (lift func()) {
	c.t.Helper()
	alter := func(op kadm.AlterClientQuotaOp) {
		retry(c.t, "the quota of "+clientID, func(ctx context.Context) error {
			entity := kadm.ClientQuotaEntity{{Type: "client-id", Name: &clientID}}
			altered, err := c.Admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{Entity: entity, Ops: []kadm.AlterClientQuotaOp{op}}})
			for _, result := range altered {
				if result.Err != nil {
					err = errors.Join(err, fmt.Errorf("%s: %w", result.ErrMessage, result.Err))
				}
			}
			return err
		})
	}
	alter(kadm.AlterClientQuotaOp{Key: key, Value: bytesPerSecond})
	lift = func() { alter(kadm.AlterClientQuotaOp{Key: key, Remove: true}) }
	c.t.Cleanup(lift)
	return lift
}
