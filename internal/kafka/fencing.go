package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"golang.org/x/sync/errgroup"
)

// fencingVersion is the first version of TxnOffsetCommit that carries the group's generation (KIP-447).
const fencingVersion = 3

// ErrCannotFence reports a broker that would accept the commit of an instance that has lost its partitions.
var ErrCannotFence = errors.New("the broker cannot fence an instance that froze and lost its partitions, so events could repeat; upgrade to Kafka 2.8 or later")

// RequireFencing fails with [ErrCannotFence] if any broker that answers is too old. Each may become the
// group's coordinator. One that is away now is caught by the first commit that it gets.
func (c *Cluster) RequireFencing(ctx context.Context) error {
	cluster, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).RequestWith(ctx, c.Client)
	if err != nil {
		return fmt.Errorf("list the brokers: %w", err)
	}
	var asking errgroup.Group
	for _, broker := range cluster.Brokers {
		asking.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
			defer cancel()
			req := kmsg.NewPtrApiVersionsRequest()
			req.ClientSoftwareName, req.ClientSoftwareVersion = "orderly", "1" // a broker refuses empty ones
			resp, err := req.RequestWith(ctx, c.Client.Broker(int(broker.NodeID)))
			if err != nil || kerr.ErrorForCode(resp.ErrorCode) != nil {
				return nil
			}
			version, _ := kversion.FromApiVersionsResponse(resp).LookupMaxKeyVersion(kmsg.TxnOffsetCommit.Int16())
			return checkFencing(fmt.Sprintf("broker %d", broker.NodeID), version)
		})
	}
	return cmp.Or(asking.Wait(), ctx.Err())
}

func checkFencing(broker string, version int16) error {
	if version < fencingVersion {
		return fmt.Errorf("%s lacks version %d of TxnOffsetCommit, as Kafka 2.4 and older do: %w", broker, fencingVersion, ErrCannotFence)
	}
	return nil
}
