// Package embedded runs a Kafka-compatible broker inside the process, for trying Orderly and for tests.
package embedded

import (
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Start starts one in-memory broker on a free loopback port. opts override its settings.
// The caller closes the cluster.
func Start(opts ...kfake.Opt) (*kfake.Cluster, error) {
	cluster, err := kfake.NewCluster(append([]kfake.Opt{
		kfake.NumBrokers(1),
		kfake.GroupMinSessionTimeout(100 * time.Millisecond),
	}, opts...)...)
	if err != nil {
		return nil, fmt.Errorf("start the embedded broker: %w", err)
	}
	// When a fetch reaches its total limit, kfake leaves out the last partition's aborted transactions, and their
	// records would be read as committed. The limit per partition has no such fault.
	cluster.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		request.(*kmsg.FetchRequest).MaxBytes = math.MaxInt32
		return nil, nil, false
	})
	return cluster, nil
}
