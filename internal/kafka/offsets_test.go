package kafka_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/test/testenv"
)

func TestGroupOffsetsAreAskedAgainWhenATopicIDHasNoName(t *testing.T) {
	t.Parallel()
	env := testenv.Embedded(t)
	env.CreateTopic("topic", 1, nil)
	if err := env.Admin.CommitAllOffsets(t.Context(), "group", kafka.Offsets{"topic": {0: 7}}.Admin()); err != nil {
		t.Fatal(err)
	}
	cluster, err := kafka.Dial(t.Context(), env.Conn)
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	env.Fake.ControlKey(kmsg.OffsetFetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		answer := r.ResponseKind().(*kmsg.OffsetFetchResponse)
		answer.Groups = []kmsg.OffsetFetchResponseGroup{{Group: "group", Topics: []kmsg.OffsetFetchResponseGroupTopic{
			{TopicID: [16]byte{1}, Partitions: []kmsg.OffsetFetchResponseGroupTopicPartition{{Offset: 7}}},
		}}}
		return answer, nil, true
	})
	fetched, err := cluster.GroupOffsets(t.Context(), "group")
	if offset, _ := fetched.Lookup("topic", 0); err != nil || fetched.Error() != nil || offset.At != 7 {
		t.Errorf("%+v, %v", fetched, err)
	}
}
