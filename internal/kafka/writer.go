package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

const (
	// transactionTimeout bounds how long a dead or frozen instance can block the readers of its output.
	transactionTimeout = 10 * time.Second
	requestTimeout     = transactionTimeout + 5*time.Second
)

// errStray reports a request that got no answer and was sent again. The first copy may still arrive, and
// would then end a later transaction or move an offset back.
var errStray = errors.New("a commit request went unanswered, and may still arrive")

// Writer commits records and a member's offsets together. After any error it must be closed.
//
// It sends franz-go's request types over franz-go's connections, but not through its producer. That handles
// records one by one, sends offsets only for a group that it runs itself, and commits after a record has failed.
type Writer struct {
	// Note goes with each commit, as the metadata of one offset.
	Note string
	// Annotate, if set, returns the metadata of each offset. It is given the Note, or an empty one.
	Annotate func(topic string, partition int32, note string) string

	client *kgo.Client
	member Generation
	// implicit is transaction.version 2: a new epoch per transaction, and no requests to add to one.
	implicit bool
	stray    strayWatch

	id    int64
	epoch int16
	open  bool // a transaction has begun
	producer
}

type strayWatch struct{ atomic.Bool }

func (s *strayWatch) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if k := kmsg.Key(key); e2e.Err() != nil && (k == kmsg.EndTxn || k == kmsg.OffsetCommit || k == kmsg.TxnOffsetCommit) {
		s.Store(true)
	}
}

// NewWriter fences every earlier writer of the member's instance, and ends the transaction it left open.
// Keys are placed among the partitions that the topics are given with. With no topics it only commits offsets.
func (c *Cluster) NewWriter(ctx context.Context, member Generation, topics []*Topic, placement Placement, compression string) (*Writer, error) {
	features, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, c.Client)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's features: %w", err)
	}
	w := &Writer{member: member}
	for _, f := range features.FinalizedFeatures {
		w.implicit = w.implicit || f.Name == "transaction.version" && f.MaxVersionLevel >= 2
	}
	// A request's version tells the broker which transaction protocol is meant. Later versions of the offset
	// requests name topics by id.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetCommit.Int16(), 9)
	versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 5)
	versions.SetMaxKeyVersion(kmsg.AddPartitionsToTxn.Int16(), 3)
	if !w.implicit {
		versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
		versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), 4)
		versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
	}
	if w.producer, err = newProducer(topics, placement, compression); err != nil {
		return nil, err
	}
	if w.client, err = c.NewClient(kgo.MaxVersions(versions), kgo.WithHooks(&w.stray)); err != nil || len(topics) == 0 {
		return w, err
	}
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &member.Instance, int32(transactionTimeout.Milliseconds())
	err = retry(ctx, func() error {
		resp, err := req.RequestWith(ctx, w.client)
		if err != nil {
			return err
		}
		w.id, w.epoch = resp.ProducerID, resp.ProducerEpoch
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	if err != nil {
		w.client.Close()
		return nil, fmt.Errorf("start transactional id %s: %w", member.Instance, err)
	}
	return w, nil
}

// Instance returns the writer's transactional id.
func (w *Writer) Instance() string { return w.member.Instance }

// Commit commits what was written together with the offsets. The offsets
// must cover every partition that the records were made for, since they alone carry the generation check.
func (w *Writer) Commit(ctx context.Context, offsets Offsets) (err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if !w.open {
		err = w.commitOffsets(ctx, offsets)
	} else if err = w.addOffsets(ctx, offsets); err != nil {
		err = fmt.Errorf("add offsets to the transaction: %w", err)
	} else if err = w.end(ctx, true); err != nil {
		err = fmt.Errorf("end the transaction: %w", err)
	}
	if w.stray.Load() {
		err = errors.Join(errStray, err)
	}
	return err
}

func (w *Writer) end(ctx context.Context, commit bool) error {
	w.open = false
	req := kmsg.EndTxnRequest{TransactionalID: w.member.Instance, ProducerID: w.id, ProducerEpoch: w.epoch, Commit: commit}
	return retry(ctx, func() error {
		resp, err := req.RequestWith(ctx, w.client)
		if err != nil {
			return err
		} else if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			return err
		}
		newEpoch := resp.Version >= 5 && resp.ProducerID >= 0
		if newEpoch {
			w.id, w.epoch = resp.ProducerID, resp.ProducerEpoch
		}
		w.endTransaction(newEpoch)
		return nil
	})
}

// Close ends the writer. It tries to abort an open transaction, so that readers need not wait for its timeout.
func (w *Writer) Close() {
	if w.open {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = w.end(ctx, false) // the next writer, or the timeout, aborts it otherwise
	}
	w.client.Close()
}
