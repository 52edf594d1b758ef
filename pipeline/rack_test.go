package pipeline_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// A count that goes on from a partly restored table would show in the output.
func TestALaggingFollowerNeverShortensARestore(t *testing.T) {
	t.Parallel()
	for lag, code := range map[string]int16{
		"it looks idle": 0, "it lacks the offset": kerr.OffsetOutOfRange.Code, "it has not heard of the commit": kerr.OffsetNotAvailable.Code,
	} {
		t.Run(lag, func(t *testing.T) {
			t.Parallel()
			const leader, follower = 0, 1
			p := stagetest.On(t, testenv.Embedded(t, kfake.NumBrokers(2)), 1)
			p.Feed(3, "a", "b")
			p.Start(p.Counter(1, nil)).Drain().Stop()
			table := catalog.TableTopic(p.Config.Name + ".count")
			for _, topic := range []string{p.Source, table} {
				if err := p.Fake.MoveTopicPartition(topic, 0, leader); err != nil {
					t.Fatal(err)
				}
				p.Fake.SetFollowers(topic, 0, []int32{follower})
			}
			tableID, sourceID := p.Fake.TopicInfo(table).TopicID, p.Fake.TopicInfo(p.Source).TopicID

			// The follower has the source but none of the table. Once it has been asked for that, it is out of sync.
			var askedForTable, askedForSource atomic.Bool
			p.Fake.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
				p.Fake.KeepControl()
				fetch, onFollower := request.(*kmsg.FetchRequest), p.Fake.CurrentNode() == follower
				fetch.SessionID, fetch.SessionEpoch = 0, -1 // so that every request names its topics
				response := fetch.ResponseKind().(*kmsg.FetchResponse)
				for _, topic := range fetch.Topics {
					answer := kmsg.NewFetchResponseTopicPartition()
					switch isTable, isSource := topic.TopicID == tableID, topic.TopicID == sourceID; {
					case fetch.Rack != "near":
						continue
					case onFollower && isSource:
						askedForSource.Store(true)
						continue
					case onFollower && isTable:
						askedForTable.Store(true)
						answer.ErrorCode, answer.LastStableOffset = code, 0
						p.Fake.SleepControl(func() { time.Sleep(50 * time.Millisecond) }) // a fetch with no records waits
					case isSource || isTable && !askedForTable.Load():
						answer.PreferredReadReplica = follower
					default:
						continue
					}
					response.Topics = append(response.Topics, kmsg.FetchResponseTopic{TopicID: topic.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{answer}})
				}
				return response, nil, len(response.Topics) > 0
			})

			p.Config.Rack, p.Config.StateDir = "near", t.TempDir()
			p.Feed(3, "a", "b")
			p.Start(p.Counter(1, nil))
			p.AwaitExact()
			if !askedForTable.Load() || !askedForSource.Load() {
				t.Errorf("the follower was asked for the table: %t, and for the source: %t", askedForTable.Load(), askedForSource.Load())
			}
		})
	}
}
