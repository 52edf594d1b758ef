package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// TopicAccess is what a cluster says of this client's rights on a topic.
type TopicAccess struct {
	// Exists is false also when the client may not know.
	Exists bool
	// Told is false if the cluster does not say which operations are allowed.
	Told bool
	// Missing are those of the wanted operations that are not.
	Missing []string
}

// TopicAccess asks which operations, such as Read, are allowed on a topic. The topic need not exist.
func (c *Cluster) TopicAccess(ctx context.Context, topic string, operations ...string) (TopicAccess, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics, req.IncludeTopicAuthorizedOperations = []kmsg.MetadataRequestTopic{{Topic: &topic}}, true
	resp, err := req.RequestWith(ctx, c.Client)
	if err == nil {
		err = kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	}
	if Denied(err) {
		return TopicAccess{Told: true, Missing: operations}, nil
	}
	if err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return TopicAccess{}, fmt.Errorf("topic %s: %w", topic, err)
	}
	// A client that got this far may describe the topic, so an empty set is no answer either.
	bits := resp.Topics[0].AuthorizedOperations
	access := TopicAccess{Exists: err == nil, Told: bits != math.MinInt32 && bits != 0}
	allowed := kadm.DecodeACLOperations(bits)
	for _, name := range operations {
		operation, _ := kmsg.ParseACLOperation(name) // an unknown one is missing
		if access.Told && !slices.Contains(allowed, operation) {
			access.Missing = append(access.Missing, name)
		}
	}
	return access, nil
}

// TryJoin returns what would keep a member out of a group. It joins under an id that the group never gave out,
// which the coordinator refuses after its other checks, so the members notice nothing.
func (c *Cluster) TryJoin(ctx context.Context, group string, sessionTimeout time.Duration) error {
	req := kmsg.NewPtrJoinGroupRequest()
	req.Group, req.MemberID, req.ProtocolType = group, "check-"+rand.Text(), "consumer"
	req.SessionTimeoutMillis, req.RebalanceTimeoutMillis = int32(sessionTimeout.Milliseconds()), 1000
	req.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: new(assignor).Name()}}
	err := retry(ctx, func() error {
		resp, err := req.RequestWith(ctx, c.Client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	if errors.Is(err, kerr.UnknownMemberID) {
		return nil
	}
	return err
}

// TryTransactions starts a transactional id as a stage would, and returns the timeout that the broker took. It
// opens no transaction, and the broker forgets the id after transactional.id.expiration.ms.
func (c *Cluster) TryTransactions(ctx context.Context, id string, timeout time.Duration) (time.Duration, error) {
	w, err := c.NewWriter(ctx, Generation{Instance: id}, []*Topic{{}}, Murmur2, "none", NewFlow(timeout))
	if err != nil {
		return 0, err
	}
	w.Close()
	return w.timeout, nil
}

var plainWord = regexp.MustCompile(`^[a-zA-Z0-9._-]*$`)

// Grant returns the advice to allow operations on a resource, whose kind is a flag of kafka-acls.sh.
func Grant(operations []string, kind, name string) string {
	if !plainWord.MatchString(name) {
		name = "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
	}
	flags := "--operation " + strings.Join(operations, " --operation ")
	return strings.TrimSpace(fmt.Sprintf("run kafka-acls.sh --bootstrap-server BROKER --add --allow-principal User:USER %s --%s %s", flags, kind, name))
}
