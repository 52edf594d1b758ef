package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/test/testenv"
)

// writerRig is a topic of two partitions, and a group with one member that writes to it.
type writerRig struct {
	*testenv.Cluster
	t       *testing.T
	cluster *Cluster
	topic   *Topic
	member  Generation
	flow    *Flow
}

func newWriterRig(t *testing.T, env *testenv.Cluster) *writerRig {
	t.Helper()
	name := env.Name("w")
	env.CreateTopic(name, 2, map[string]string{"max.message.bytes": fmt.Sprint(4 << 20)})
	r := &writerRig{Cluster: env, t: t, flow: NewFlow(time.Minute)}
	var err error
	r.cluster, err = Dial(t.Context(), env.Conn)
	r.must(err)
	t.Cleanup(r.cluster.Close)
	r.topic, err = r.cluster.Describe(t.Context(), name)
	r.must(err)

	// The member sends no heartbeats, and its session outlasts the test.
	join := kmsg.NewPtrJoinGroupRequest()
	join.Group, join.InstanceID, join.ProtocolType, join.SessionTimeoutMillis, join.RebalanceTimeoutMillis = name, &name, "test", 120_000, 1000
	join.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "test"}}
	joined, err := join.RequestWith(t.Context(), env.Client)
	r.must(err)
	sync := kmsg.SyncGroupRequest{Group: name, Generation: joined.Generation, MemberID: joined.MemberID, InstanceID: &name, ProtocolType: joined.ProtocolType, Protocol: joined.Protocol}
	synced, err := sync.RequestWith(t.Context(), env.Client)
	r.must(err)
	r.must(errors.Join(kerr.ErrorForCode(joined.ErrorCode), kerr.ErrorForCode(synced.ErrorCode)))
	r.member = Generation{Group: name, Instance: name, Member: joined.MemberID, ID: joined.Generation}
	t.Cleanup(func() {
		_, err := env.Admin.LeaveGroup(context.Background(), kadm.LeaveGroup(name).InstanceIDs(name))
		r.must(err)
	})
	return r
}

func (r *writerRig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *writerRig) open(compression string) (*Writer, error) {
	return r.cluster.NewWriter(r.t.Context(), r.member, []*Topic{r.topic}, Murmur2, compression, r.flow)
}

func (r *writerRig) writer() *Writer {
	r.t.Helper()
	w, err := r.open("snappy")
	r.must(err)
	r.t.Cleanup(w.Close)
	return w
}

func outbox(partition int32, records ...formats.Record) *Outbox {
	o := new(Outbox)
	for _, r := range records {
		var p Packed
		p.Add(0, partition, r.Key, r.Value, r.Headers)
		o.Append(&p)
	}
	return o
}

// write sends the number n to both partitions.
func (r *writerRig) write(w *Writer, n int64) error {
	record := formats.Record{Value: fmt.Append(nil, n)}
	return w.Write(r.t.Context(), []*Outbox{outbox(0, record), outbox(1, record)})
}

func (r *writerRig) commit(w *Writer, n int64) error {
	return w.Commit(r.t.Context(), Offsets{r.topic.Name: {0: n}})
}

// transact commits the number n, as records and as the group's offset.
func (r *writerRig) transact(w *Writer, n int64) error {
	if err := r.write(w, n); err != nil {
		return err
	}
	return r.commit(w, n)
}

// expect checks the numbers that each partition has committed, and the group's offset.
func (r *writerRig) expect(numbers string, offset int64) {
	r.t.Helper()
	var got [2]string
	for _, record := range r.Read(r.topic.Name) {
		got[record.Partition] += string(record.Value)
	}
	offsets, err := r.Admin.FetchOffsets(r.t.Context(), r.member.Group)
	r.must(err)
	if at := offsets[r.topic.Name][0].At; got != [2]string{numbers, numbers} || at != offset {
		r.t.Errorf("committed %q and offset %d, want %q and %d", got, at, numbers, offset)
	}
}

// fail answers one request with an error. Where the request has partitions, only one of them gets it.
func (r *writerRig) fail(key kmsg.Key, code *kerr.Error) {
	fault := kfake.Fault{Keys: []kmsg.Key{key}, Err: code}
	if key == kmsg.Produce || key == kmsg.AddPartitionsToTxn {
		fault.Partitions = []int32{1}
	}
	handle := r.Fake.Fault(fault)
	r.t.Cleanup(func() {
		if handle.Hits() == 0 {
			r.t.Errorf("no %s was answered with %s", key.Name(), code.Message)
		}
	})
}

// eachFault runs a test for each error of each request, in both of Kafka's transaction protocols.
func eachFault(t *testing.T, codes map[kmsg.Key][]*kerr.Error, test func(*writerRig, kmsg.Key, *kerr.Error)) {
	for protocol, versions := range map[int]*kversion.Versions{1: kversion.V3_9_0(), 2: kversion.Stable()} {
		for key, codes := range codes {
			if protocol == 2 && (key == kmsg.AddPartitionsToTxn || key == kmsg.AddOffsetsToTxn) {
				continue
			}
			for _, code := range codes {
				t.Run(fmt.Sprintf("v%d/%s/%s", protocol, key.Name(), code.Message), func(t *testing.T) {
					t.Parallel()
					test(newWriterRig(t, testenv.Embedded(t, kfake.MaxVersions(versions))), key, code)
				})
			}
		}
	}
}

func TestTheBrokerTakesEveryCompression(t *testing.T) {
	t.Parallel()
	r := newWriterRig(t, testenv.Kafka(t))
	records := append(edgeRecords(), formats.Record{Key: []byte("large"), Value: text(3 << 19)})
	var all []formats.Record
	for compression := range compressions {
		w, err := r.open(compression)
		r.must(err)
		r.must(w.Write(t.Context(), []*Outbox{outbox(1, records...)}))
		r.must(r.commit(w, 1))
		w.Close()
		all = append(all, records...)
		read := r.Read(r.topic.Name)
		expectRecords(t, read, all)
		if want := read[len(read)-1].Offset + 1; w.Next(0, 1) != want || w.Next(0, 0) != 0 {
			t.Errorf("the partitions go on at %d and %d, want 0 and %d", w.Next(0, 0), w.Next(0, 1), want)
		}
	}
}

func TestAPassingErrorNeitherLosesNorRepeats(t *testing.T) {
	t.Parallel()
	coordinator := []*kerr.Error{kerr.NotCoordinator, kerr.CoordinatorNotAvailable, kerr.CoordinatorLoadInProgress, kerr.ConcurrentTransactions}
	eachFault(t, map[kmsg.Key][]*kerr.Error{
		kmsg.InitProducerID: coordinator, kmsg.AddPartitionsToTxn: coordinator, kmsg.AddOffsetsToTxn: coordinator, kmsg.EndTxn: coordinator,
		kmsg.TxnOffsetCommit: append(coordinator, kerr.RequestTimedOut, kerr.UnknownTopicOrPartition),
		kmsg.OffsetCommit:    append(coordinator[:3:3], kerr.RequestTimedOut),
		kmsg.Produce: {
			kerr.RequestTimedOut, kerr.NotEnoughReplicasAfterAppend, // the broker has the batch all the same
			kerr.NotLeaderForPartition, kerr.LeaderNotAvailable, kerr.NotEnoughReplicas, kerr.KafkaStorageError,
			kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.CorruptMessage, kerr.ConcurrentTransactions,
		},
	}, func(r *writerRig, key kmsg.Key, code *kerr.Error) {
		r.fail(key, code)
		w := r.writer()
		r.must(r.write(w, 1))
		r.must(r.transact(w, 2))
		r.must(r.transact(w, 3))
		r.must(r.commit(w, 4))
		r.expect("123", 4)
	})
}

func TestALastingErrorIsPassedOnAndCommitsNothing(t *testing.T) {
	t.Parallel()
	fenced := []*kerr.Error{kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping, kerr.InvalidTxnState, kerr.TransactionalIDAuthorizationFailed}
	group := []*kerr.Error{kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.FencedInstanceID, kerr.RebalanceInProgress, kerr.GroupAuthorizationFailed, kerr.OffsetMetadataTooLarge}
	needOperator := map[*kerr.Error]bool{
		kerr.TransactionalIDAuthorizationFailed: true, kerr.GroupAuthorizationFailed: true, kerr.TopicAuthorizationFailed: true, kerr.ClusterAuthorizationFailed: true,
		kerr.InvalidTransactionTimeout: true, kerr.MessageTooLarge: true, kerr.RecordListTooLarge: true, kerr.InvalidRecord: true,
	}
	eachFault(t, map[kmsg.Key][]*kerr.Error{
		kmsg.InitProducerID:     {kerr.ProducerFenced, kerr.TransactionalIDAuthorizationFailed, kerr.ClusterAuthorizationFailed, kerr.InvalidTransactionTimeout},
		kmsg.AddPartitionsToTxn: append(fenced, kerr.TopicAuthorizationFailed),
		kmsg.AddOffsetsToTxn:    append(fenced, kerr.GroupAuthorizationFailed),
		kmsg.TxnOffsetCommit:    append(group, kerr.InvalidProducerEpoch, kerr.TransactionAbortable),
		kmsg.OffsetCommit:       group,
		kmsg.EndTxn:             append(fenced, kerr.TransactionAbortable),
		kmsg.Produce: append(fenced, kerr.OutOfOrderSequenceNumber, kerr.DuplicateSequenceNumber, kerr.UnknownProducerID, kerr.TransactionAbortable,
			kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.TopicAuthorizationFailed, kerr.UnknownServerError),
	}, func(r *writerRig, key kmsg.Key, code *kerr.Error) {
		w := r.writer()
		r.must(r.transact(w, 1))
		r.fail(key, code)
		var err error
		switch key {
		case kmsg.InitProducerID:
			_, err = r.open("none")
		case kmsg.OffsetCommit:
			err = r.commit(w, 2)
		default:
			err = r.transact(w, 2)
		}
		if !errors.Is(err, code) || Denied(err) != needOperator[code] {
			r.t.Errorf("got %v, and Denied is %v", err, Denied(err))
		}
		if key != kmsg.InitProducerID && (r.commit(w, 2) == nil || r.write(w, 2) == nil) {
			r.t.Error("the writer goes on after its error")
		}
		r.must(r.transact(r.writer(), 3))
		r.expect("13", 3)
	})
}

func TestAWriteFollowsItsLeader(t *testing.T) {
	t.Parallel()
	r := newWriterRig(t, testenv.Embedded(t, kfake.NumBrokers(3)))
	w := r.writer()
	for n := range int32(3) {
		r.must(r.Fake.MoveTopicPartition(r.topic.Name, 0, n))
		r.must(r.Fake.MoveTopicPartition(r.topic.Name, 1, (n+1)%3))
		r.must(r.write(w, int64(n)))
	}
	r.must(r.commit(w, 1))
	r.expect("012", 1)
}

// hangUp closes the connection in place of one answer.
func (r *writerRig) hangUp(key kmsg.Key) {
	r.Fake.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) { return nil, io.EOF, true })
}

func TestAnUnansweredWriteIsSentAgain(t *testing.T) {
	t.Parallel()
	r := newWriterRig(t, testenv.Embedded(t))
	w := r.writer()
	r.must(r.write(w, 1))
	r.hangUp(kmsg.Produce)
	r.must(r.transact(w, 2))
	r.expect("12", 2)
}

func TestAnUnansweredCommitRequestEndsTheWriter(t *testing.T) {
	t.Parallel()
	for _, key := range []kmsg.Key{kmsg.EndTxn, kmsg.TxnOffsetCommit, kmsg.OffsetCommit} {
		r := newWriterRig(t, testenv.Embedded(t))
		w := r.writer()
		r.must(r.transact(w, 1))
		if key != kmsg.OffsetCommit {
			r.must(r.write(w, 2))
		}
		r.hangUp(key)
		if err := r.commit(w, 2); !errors.Is(err, errStray) {
			t.Errorf("%s: got %v", key.Name(), err)
		}
	}
}

func TestAWriteThatOutlastsItsTransactionFails(t *testing.T) {
	t.Parallel()
	r := newWriterRig(t, testenv.Embedded(t))
	r.flow = NewFlow(shortestTimeout)
	r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotEnoughReplicas, Count: -1})
	err := r.write(r.writer(), 1)
	if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "did not fit") || r.flow.Allowance() != minAllowance {
		t.Errorf("got %v, and an allowance of %d", err, r.flow.Allowance())
	}
}

func TestARefusedTimeoutIsShortened(t *testing.T) {
	t.Parallel()
	r := newWriterRig(t, testenv.Embedded(t))
	r.flow = NewFlow(0)
	r.fail(kmsg.InitProducerID, kerr.InvalidTransactionTimeout)
	w := r.writer()
	r.must(r.transact(w, 1))
	if w.timeout != DefaultTransactionTimeout/2 {
		t.Errorf("the timeout is %v", w.timeout)
	}
}

func TestAZombieWriterCannotCommit(t *testing.T) {
	t.Parallel()
	r := newWriterRig(t, testenv.Kafka(t))
	replaced := r.writer()
	r.must(r.write(replaced, 1))
	r.must(r.transact(r.writer(), 2))
	if err := r.commit(replaced, 1); !errors.Is(err, kerr.InvalidProducerEpoch) && !errors.Is(err, kerr.ProducerFenced) {
		t.Errorf("a writer whose instance started again got %v", err)
	}

	r.member.ID += 5
	stale, err := r.open("none")
	r.must(err)
	if err := r.transact(stale, 3); !errors.Is(err, kerr.IllegalGeneration) {
		t.Errorf("a writer of another generation got %v", err)
	}
	stale.Close()
	r.expect("2", 2)
}
