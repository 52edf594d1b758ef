package share

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/test/testenv"
)

func eachCode(t *testing.T, name string, codes []*kerr.Error, test func(*rig, *kerr.Error), opts ...kfake.Opt) {
	for _, code := range codes {
		t.Run(name+"/"+code.Message, func(t *testing.T) {
			t.Parallel()
			test(newRig(t, opts...), code)
		})
	}
}

func lockOf(d time.Duration) kfake.Opt {
	return kfake.BrokerConfigs(map[string]string{"group.share.record.lock.duration.ms": fmt.Sprint(d.Milliseconds())})
}

func TestOnlyAReleasedRecordComesAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.produce(4)
	r.run()
	for _, ack := range []Ack{Accept, Reject, Release, Moved} {
		record := r.take()
		record.Settle(ack)
		record.Settle(Release) // only the first call counts
	}
	again := r.take()
	if string(again.Value) != "2" || again.Delivery != 2 {
		t.Errorf("delivery %d of %q came", again.Delivery, again.Value)
	}
	again.Settle(Accept)
	r.await("the confirmations", func(k *taker) bool {
		return k.settled == [marker + 1]int{Accept: 2, Release: 1, Reject: 1, Moved: 1}
	})
	r.taker.locked(func() {
		if k := r.taker; len(k.finished) != 4 || len(k.records)+k.lost > 0 {
			t.Errorf("finished %v, lost %d, and got %d more", k.finished, k.lost, len(k.records))
		}
	})
}

func TestAStopSendsWhatIsSettled(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.produce(2)
	stop := r.run()
	first, _ := r.take(), r.take()
	first.Settle(Accept)
	stop()
	if r.taker.settled[Accept] != 1 {
		t.Errorf("confirmed %v", r.taker.settled)
	}
}

func TestAHeartbeatErrorKeepsTheLocks(t *testing.T) {
	t.Parallel()
	eachCode(t, "heartbeat", []*kerr.Error{
		kerr.UnknownMemberID, kerr.FencedMemberEpoch, kerr.GroupIDNotFound, // the member joins again
		kerr.NotCoordinator, kerr.CoordinatorNotAvailable, kerr.CoordinatorLoadInProgress, kerr.UnknownServerError,
	}, func(r *rig, code *kerr.Error) {
		r.produce(1)
		r.run()
		held := r.take()
		r.fail(kmsg.ShareGroupHeartbeat, true, code)()
		r.produce(1)
		r.finish(r.take())
		r.finish(held)
	})
}

func TestAnErrorThatNeedsAnOperatorIsPassedOn(t *testing.T) {
	t.Parallel()
	passedOn := func(key kmsg.Key, whole bool) func(*rig, *kerr.Error) {
		return func(r *rig, code *kerr.Error) {
			r.Fake.Fault(faultOf(key, whole, code, -1))
			r.run()
			r.await("the failure", func(k *taker) bool { return errors.Is(k.failure, code) })
		}
	}
	eachCode(t, "heartbeat", []*kerr.Error{
		kerr.GroupAuthorizationFailed, kerr.TopicAuthorizationFailed, kerr.UnsupportedVersion, kerr.GroupMaxSizeReached, kerr.GroupIDNotFound,
	}, passedOn(kmsg.ShareGroupHeartbeat, true))
	eachCode(t, "fetch", []*kerr.Error{kerr.GroupAuthorizationFailed, kerr.UnsupportedVersion}, passedOn(kmsg.ShareFetch, true))
	eachCode(t, "partition", []*kerr.Error{kerr.TopicAuthorizationFailed}, passedOn(kmsg.ShareFetch, false))
	eachCode(t, "metadata", []*kerr.Error{kerr.TopicAuthorizationFailed}, passedOn(kmsg.Metadata, false))
}

func TestATopicThatWasMadeAgainIsPassedOn(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.must(r.Fake.DeleteTopic(topicName))
	r.CreateTopic(topicName, 1, nil)
	r.run()
	r.await("the failure", func(k *taker) bool { return errors.Is(k.failure, errTopicGone) })
}

func TestAPartitionsErrorPasses(t *testing.T) {
	t.Parallel()
	eachCode(t, "fetch", []*kerr.Error{
		kerr.NotLeaderForPartition, kerr.FencedLeaderEpoch, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID,
		kerr.KafkaStorageError, kerr.CoordinatorNotAvailable, kerr.UnknownServerError,
	}, func(r *rig, code *kerr.Error) {
		r.produce(1)
		r.run()
		held := r.take()
		r.fail(kmsg.ShareFetch, false, code)()
		r.produce(1)
		r.finish(r.take())
		r.finish(held)
	})
}

// expectLoss checks that a record's job is cancelled, that its late acceptance does not count, and that it comes again.
func (r *rig) expectLoss(job context.Context, record *Record) {
	r.t.Helper()
	testenv.Eventually(r.t, "the job to be cancelled", func() bool { return errors.Is(context.Cause(job), ErrLockLost) })
	record.Settle(Accept)
	again := r.take()
	if again.Offset != record.Offset || again.Delivery < 2 || record.Guard(nil) {
		r.t.Errorf("delivery %d of offset %d came, and the old lock is held: %v", again.Delivery, again.Offset, record.Guard(nil))
	}
	r.finish(again)
}

const shortLock = 1500 * time.Millisecond

func TestAFailedSessionLosesItsLocks(t *testing.T) {
	t.Parallel()
	session := []*kerr.Error{kerr.ShareSessionNotFound, kerr.InvalidShareSessionEpoch, kerr.ShareSessionLimitReached, kerr.UnknownServerError}
	loses := func(key kmsg.Key, whole bool) func(*rig, *kerr.Error) {
		return func(r *rig, code *kerr.Error) {
			r.produce(1)
			r.run()
			record := r.take()
			job := r.guard(record)
			r.fail(key, whole, code)()
			r.expectLoss(job, record)
		}
	}
	eachCode(t, "fetch", session, loses(kmsg.ShareFetch, true), lockOf(shortLock))
	eachCode(t, "renewal", session[:2], loses(kmsg.ShareAcknowledge, true), lockOf(shortLock))
	eachCode(t, "refused renewal", []*kerr.Error{kerr.InvalidRecordState, kerr.NotLeaderForPartition}, loses(kmsg.ShareAcknowledge, false), lockOf(shortLock))
}

func TestAClosedConnectionLosesItsLocks(t *testing.T) {
	t.Parallel()
	r := newRig(t, lockOf(shortLock))
	r.produce(1)
	r.run()
	record := r.take()
	job := r.guard(record)
	r.Fake.ControlKey(kmsg.ShareFetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) { return nil, io.EOF, true })
	r.expectLoss(job, record)
}

// acquireOne returns a session that the test steps itself, with one record.
func (r *rig) acquireOne() (*session, *Record) {
	r.t.Helper()
	r.produce(1)
	beat := heartbeat{Member: r.member}
	testenv.Eventually(r.t, "an assignment", func() bool {
		_, err := beat.send(r.t.Context())
		r.must(err)
		return len(beat.assigned) > 0
	})
	s := &session{Member: r.member, broker: r.Fake.LeaderFor(topicName, 0), held: map[place]*Record{}}
	records, err := s.fetch(r.t.Context(), beat.assigned, nil, 1, time.Minute)
	r.must(err)
	return s, records[0]
}

func TestARefusedAcceptanceIsNotConfirmed(t *testing.T) {
	t.Parallel()
	codes := []*kerr.Error{kerr.InvalidRecordState, kerr.NotLeaderForPartition, kerr.FencedStateEpoch, kerr.InvalidRequest, kerr.TopicAuthorizationFailed}
	refused := func(key kmsg.Key) func(*rig, *kerr.Error) {
		return func(r *rig, code *kerr.Error) {
			s, record := r.acquireOne()
			record.Settle(Accept)
			var err error
			if key == kmsg.ShareAcknowledge {
				r.fail(key, false, code)
				err = s.acknowledge(r.t.Context(), s.takeDue())
			} else {
				r.Fake.ControlKey(key.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
					resp := request.ResponseKind().(*kmsg.ShareFetchResponse)
					resp.Topics = []kmsg.ShareFetchResponseTopic{{TopicID: s.topic.ID, Partitions: []kmsg.ShareFetchResponseTopicPartition{{AcknowledgeErrorCode: code.Code}}}}
					return resp, nil, true
				})
				_, err = s.fetch(r.t.Context(), []int32{0}, s.takeDue(), 1, 0)
			}
			if k := r.taker; !errors.Is(err, code) || k.lost != 1 || k.settled[Accept] != 0 || s.count() != 0 || s.epoch != 2 {
				r.t.Errorf("got %v; lost %d, confirmed %v, holds %d, in epoch %d", err, k.lost, k.settled, s.count(), s.epoch)
			}
		}
	}
	eachCode(t, "alone", codes, refused(kmsg.ShareAcknowledge))
	eachCode(t, "in a fetch", codes, refused(kmsg.ShareFetch))
}

func TestALockIsRenewedOrEndsOnTime(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s, record := r.acquireOne()
	job, first := r.guard(record), record.expires
	s.checkLocks(first.Add(-s.Lock() * 3 / 4))
	if due := s.takeDue(); len(due) > 0 {
		t.Fatal("a young lock is renewed")
	}
	s.checkLocks(first.Add(-s.Lock() / 2))
	r.must(s.acknowledge(t.Context(), s.takeDue()))
	s.checkLocks(first)
	if job.Err() != nil || len(r.taker.finished) > 0 {
		t.Fatalf("after a renewal the job has %v, and %v is finished", job.Err(), r.taker.finished)
	}
	s.checkLocks(record.expires)
	if !errors.Is(context.Cause(job), ErrLockLost) || len(s.takeDue()) > 0 {
		t.Errorf("at the lock's end the job has %v", context.Cause(job))
	}
}

func TestFetchingFollowsTheLeader(t *testing.T) {
	t.Parallel()
	r := newRig(t, kfake.NumBrokers(2))
	r.run()
	for n := range int32(3) {
		r.must(r.Fake.MoveTopicPartition(topicName, 0, n%2))
		r.produce(1)
		r.finish(r.take())
	}
}

func TestTheSessionsEpochWrapsToOne(t *testing.T) {
	s := session{epoch: math.MaxInt32}
	if err := s.answered(nil); err != nil || s.epoch != 1 {
		t.Errorf("the epoch is %d, %v", s.epoch, err)
	}
}
