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

// commitTimeout bounds the requests that end a transaction. They are small, and a produce quota does not delay them.
const commitTimeout = 15 * time.Second

// errThrottled reports a throttle that would outlast the open transaction.
var errThrottled = errors.New("throttled by a Kafka quota")

// errStray reports a request that got no answer and was sent again. The first copy may still arrive, and
// would then end a later transaction or move an offset back.
var errStray = errors.New("a commit request went unanswered, and may still arrive")

// Writer commits records and a member's offsets together. After any error it refuses all but Close, since a commit
// could then move the offsets past records that were not written.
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
	// labels name the writer's goroutines in a profile.
	labels context.Context
	// implicit is transaction.version 2: a new epoch per transaction, and no requests to add to one.
	implicit bool
	stray    strayWatch

	id    int64
	epoch int16
	flow  *Flow
	// timeout is what the broker was told, and deadline when it ends for the open transaction.
	timeout   time.Duration
	deadline  time.Time
	open      bool  // a transaction has begun
	lastWrite int64 // in bytes
	failure   error
	producer
}

type strayWatch struct{ atomic.Bool }

func (s *strayWatch) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if k := kmsg.Key(key); e2e.Err() != nil && e2e.BytesWritten > 0 && (k == kmsg.EndTxn || k == kmsg.OffsetCommit || k == kmsg.TxnOffsetCommit) {
		s.Store(true)
	}
}

// NewWriter fences every earlier writer of the member's instance, and ends the transaction it left open.
// Keys are placed among the partitions that the topics are given with. With no topics it only commits offsets.
func (c *Cluster) NewWriter(ctx context.Context, member Generation, topics []*Topic, placement Placement, compression string, flow *Flow) (*Writer, error) {
	features, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, c.Client)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's features: %w", err)
	}
	w := &Writer{labels: ctx, member: member, flow: flow, id: -1, epoch: -1}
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
	w.client, err = c.NewClient(kgo.MaxVersions(versions), kgo.WithHooks(&w.stray))
	if err != nil || len(topics) == 0 {
		return w, err
	}
	if err := w.start(ctx); err != nil {
		w.client.Close()
		return nil, err
	}
	return w, nil
}

// start gets a new epoch, with the flow's timeout or as much of it as the broker allows.
func (w *Writer) start(ctx context.Context) error {
	err := w.initProducer(ctx)
	for errors.Is(err, kerr.InvalidTransactionTimeout) && w.flow.shorten() {
		err = w.initProducer(ctx)
	}
	if errors.Is(err, kerr.InvalidTransactionTimeout) {
		return fmt.Errorf("--transaction-timeout %v is above the broker's transaction.max.timeout.ms; lower it: %w", w.timeout, err)
	} else if err != nil {
		return fmt.Errorf("start transactional id %s: %w", w.member.Instance, err)
	}
	w.endTransaction(true)
	return nil
}

func (w *Writer) initProducer(ctx context.Context) error {
	w.timeout = w.flow.transactionTimeout()
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &w.member.Instance, int32(w.timeout.Milliseconds())
	// With its old epoch named, a writer that is fenced cannot fence its successor in turn.
	req.ProducerID, req.ProducerEpoch = w.id, w.epoch
	return retry(ctx, func() error {
		resp, err := req.RequestWith(ctx, w.client)
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			return err
		}
		w.id, w.epoch = resp.ProducerID, resp.ProducerEpoch
		return nil
	})
}

// begin starts a transaction's clock, unless one is open.
func (w *Writer) begin(ctx context.Context) error {
	if w.open {
		return nil
	}
	if w.timeout != w.flow.transactionTimeout() {
		ctx, cancel := context.WithTimeout(ctx, commitTimeout)
		defer cancel()
		if err := w.start(ctx); err != nil {
			return err
		}
	}
	w.open, w.deadline = true, time.Now().Add(w.timeout)
	return nil
}

// explainOverrun tells the flow of a transaction that failed for lack of time.
func (w *Writer) explainOverrun(err error) error {
	if err == nil || time.Now().Before(w.deadline) && !errors.Is(err, errThrottled) {
		return err
	}
	if w.flow.overran(w.lastWrite) {
		return fmt.Errorf("the transaction did not fit in its %v, so the next will be smaller or have longer: %w", w.timeout, err)
	}
	return fmt.Errorf("the transaction did not fit in its %v, and its %d bytes cannot be split; raise the quota, or --transaction-timeout and the broker's transaction.max.timeout.ms: %w",
		w.timeout, w.lastWrite, err)
}

// Open reports whether records have been written since the last commit.
func (w *Writer) Open() bool { return w.open }

// Instance returns the writer's transactional id.
func (w *Writer) Instance() string { return w.member.Instance }

// Commit commits what was written together with the offsets. The offsets
// must cover every partition that the records were made for, since they alone carry the generation check.
func (w *Writer) Commit(ctx context.Context, offsets Offsets) (err error) {
	if w.failure == nil {
		w.failure = w.land()
	}
	if w.failure != nil {
		return w.failure
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	w.width = 0
	if w.open {
		err = w.explainOverrun(w.commitTransaction(ctx, offsets))
	} else {
		err = w.commitOffsets(ctx, offsets)
	}
	if w.stray.Load() {
		err = errors.Join(errStray, err)
	}
	w.failure = err
	return err
}

func (w *Writer) commitTransaction(ctx context.Context, offsets Offsets) error {
	if err := w.addOffsets(ctx, offsets); err != nil {
		return fmt.Errorf("add offsets to the transaction: %w", err)
	}
	if err := w.end(ctx, true); err != nil {
		return fmt.Errorf("end the transaction: %w", err)
	}
	return nil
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
	if w.flight != nil {
		w.flight.cancel()
		_ = w.land() // its transaction is aborted anyway
	}
	if w.open {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = w.end(ctx, false) // the next writer, or the timeout, aborts it otherwise
	}
	w.client.Close()
}
