package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// AbortOrphans aborts the open transactions of instances that are no longer in a member's group, and returns their
// ids. They could not commit new offsets, but would hold up their successors and all readers until they timed out.
func (c *Cluster) AbortOrphans(ctx context.Context, member Generation, flow *Flow) (aborted []string, err error) {
	// A broker that does not answer leaves out only its own transactions.
	listing, cancel := context.WithTimeout(ctx, 2*time.Second)
	open, err := c.Admin.ListTransactions(listing, nil, []string{"Ongoing"})
	cancel()
	orphans := map[string]bool{}
	for id := range open {
		// Another group's name may start with this one's, but its ids are then longer.
		if len(id) == len(member.Instance) && strings.HasPrefix(id, member.Group+".") && id != member.Instance {
			orphans[id] = true
		}
	}
	if len(orphans) == 0 {
		return nil, err
	}
	// The members are read second, so that whoever had a right to begin one of those transactions is among them.
	groups, err := c.Admin.DescribeGroups(ctx, member.Group)
	if err = cmp.Or(err, groups[member.Group].Err); err != nil {
		return nil, err
	}
	current := false
	for _, m := range groups[member.Group].Members {
		if m.InstanceID != nil {
			current = current || *m.InstanceID == member.Instance
			delete(orphans, *m.InstanceID)
		}
	}
	if !current {
		return nil, nil
	}
	for id := range orphans {
		if failure := c.fence(ctx, id, flow.transactionTimeout()); failure != nil {
			err = errors.Join(err, fmt.Errorf("fence %s: %w", id, failure))
		} else {
			aborted = append(aborted, id)
		}
	}
	return aborted, err
}

// fence makes the broker abort a transactional id's open transaction. It does not ask again for the new epoch,
// since that would fence an instance that has come back meanwhile.
func (c *Cluster) fence(ctx context.Context, id string, timeout time.Duration) error {
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &id, int32(timeout.Milliseconds())
	req.ProducerID, req.ProducerEpoch = -1, -1
	resp, err := req.RequestWith(ctx, c.Client)
	if err != nil || resp.ErrorCode == kerr.ConcurrentTransactions.Code { // the abort is under way
		return err
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}
