package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
)

// Processor is a stage of the user's own. The audit cannot judge its effects, only whether it has taken all its input.
type Processor struct {
	Group string `json:"group"`
	// Unread counts the offsets of its inputs that it had not committed after the audit's wait.
	Unread int64 `json:"unread"`
	// Parked counts the records that it retries or that wait behind a failure, and Postponed those that it put off.
	Parked      int64 `json:"parked"`
	Postponed   int64 `json:"postponed"`
	Quarantined int64 `json:"quarantined"`
}

// needs says what keeps the processor from having taken all its input.
func (p Processor) needs() (needs []string) {
	if p.Quarantined > 0 {
		needs = append(needs, fmt.Sprintf("processor %s has %d quarantined records, which park their orders; "+
			"replay or discard what `orderly quarantine list` shows", p.Group, p.Quarantined))
	} else if p.Parked > 0 {
		needs = append(needs, fmt.Sprintf("processor %s has %d records that wait for a retry; its log has the error", p.Group, p.Parked))
	}
	if p.Unread > 0 {
		needs = append(needs, fmt.Sprintf("processor %s has %d offsets left to read; audit again once it has caught up, or give a longer --wait. "+
			"If it is retired, `orderly reset --group %[1]s` deletes it with its table", p.Group, p.Unread))
	}
	return needs
}

// processors accounts for the users' own stages.
func (c Config) processors(ctx context.Context, records *topology.Catalog) (all []Processor, err error) {
	stages, err := records.Processors()
	if err != nil || len(stages) == 0 {
		return nil, err
	}
	deadline, unread := time.Now().Add(c.Wait), map[string]int64{}
	for _, stage := range stages {
		if unread[stage.Group], err = awaitInputs(ctx, records.Cluster, stage, deadline); err != nil {
			return nil, err
		}
	}
	// The offsets come first: a record that they are past has either been processed, or is found below.
	for _, stage := range stages {
		p := Processor{Group: stage.Group, Unread: unread[stage.Group]}
		if err := c.countQueued(ctx, records.Cluster, stage, &p); err != nil {
			return nil, err
		}
		open, err := records.OpenEntries(ctx, func(q *formats.Quarantined) bool { return q.Stage == stage.Group })
		if err != nil {
			return nil, err
		}
		p.Quarantined = int64(len(open))
		all = append(all, p)
	}
	return all, nil
}

// awaitInputs returns how much of what a stage's inputs have now is still uncommitted at the deadline.
func awaitInputs(ctx context.Context, cluster *kafka.Cluster, stage *catalog.Stage, deadline time.Time) (unread int64, err error) {
	starts, errStarts := cluster.Starts(ctx, stage.Inputs()...)
	ends, err := cluster.StableEnds(ctx, stage.Inputs()...)
	if err = errors.Join(err, errStarts); err != nil {
		return 0, err
	}
	partitions := map[string][]int32{}
	for topic := range ends {
		partitions[topic] = (&kafka.Topic{Partitions: int32(len(ends[topic]))}).All()
	}
	err = wait.Every(50*time.Millisecond).Until(ctx, func() (bool, error) {
		committed, err := cluster.Committed(ctx, stage.Group, partitions, false)
		unread = 0
		for topic := range ends {
			for p, end := range ends[topic] {
				unread += max(end-max(committed[topic][p], starts[topic][p]), 0)
			}
		}
		return unread == 0 || time.Now().After(deadline), err
	})
	return unread, err
}

func (c Config) countQueued(ctx context.Context, cluster *kafka.Cluster, stage *catalog.Stage, p *Processor) (err error) {
	topic, err := cluster.Describe(ctx, stage.Table)
	if err != nil {
		return fmt.Errorf("the table of stage %s: %w", stage.Group, err)
	}
	dir, err := os.MkdirTemp(c.TempDir, "orderly-audit-")
	if err != nil {
		return fmt.Errorf("--temp-dir: %w", err)
	}
	heads, prefix := mirror.New(cluster, topic, dir, 16<<20), formats.Blocked.AppendQueueKey(nil, nil)
	defer func() { err = errors.Join(err, heads.Discard(), os.RemoveAll(dir)) }()
	if err := heads.LoadMatching(ctx, topic.All(), func(key []byte) bool { return bytes.HasPrefix(key, prefix) }); err != nil {
		return err
	}
	for _, partition := range topic.All() {
		err := mirror.Queues(heads.Table(partition), formats.Blocked, func(_ []byte, head formats.Queue) error {
			if head.ParkedBy != "" || head.Reason == pipeline.ReasonRetrying {
				p.Parked += int64(head.Len)
			} else {
				p.Postponed += int64(head.Len)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
