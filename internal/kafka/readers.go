package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"
)

// Readers returns the offsets of every consumer group and share group that has any in a topic. It fails unless
// it can see every group.
func (c *Cluster) Readers(ctx context.Context, topic *Topic) (map[string]map[int32]int64, error) {
	// Kafka leaves the groups that a client may not describe out of its list, with no error. Only a client that
	// may describe any group is answered about one with a random name.
	if _, err := c.CommittedIn(ctx, rand.Text(), topic); errors.Is(err, kerr.GroupAuthorizationFailed) {
		return nil, errors.New("cannot see every consumer group, which needs the ACL Describe on Group *")
	} else if err != nil {
		return nil, err
	}
	groups, err := c.Admin.ListGroups(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the consumer groups: %w", err)
	}
	var mu sync.Mutex
	readers := map[string]map[int32]int64{}
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(8)
	for name, group := range groups {
		asking.Go(func() error {
			offsetsOf := c.CommittedIn
			if group.ProtocolType == "share" {
				offsetsOf = c.shareStarts
			}
			offsets, err := offsetsOf(ctx, name, topic)
			if len(offsets) > 0 {
				mu.Lock()
				defer mu.Unlock()
				readers[name] = offsets
			}
			return err
		})
	}
	return readers, asking.Wait()
}

// shareStarts returns the first offset of each partition that a share group has not finished.
func (c *Cluster) shareStarts(ctx context.Context, group string, topic *Topic) (map[int32]int64, error) {
	described, err := c.Admin.DescribeShareGroupOffsets(ctx, group)
	err = cmp.Or(err, described[group].Err)
	starts := map[int32]int64{}
	for p, offset := range described[group].Offsets[topic.Name] {
		starts[p], err = max(offset.StartOffset, 0), cmp.Or(err, offset.Err)
	}
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("fetch the offsets of share group %s: %w", group, err)
	}
	return starts, nil
}
