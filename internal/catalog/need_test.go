package catalog_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func dialEmbedded(t *testing.T, brokers int) (*testenv.Cluster, *kafka.Cluster) {
	env := testenv.Embedded(t, kfake.NumBrokers(brokers))
	cluster, err := kafka.Dial(t.Context(), env.Conn)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	return env, cluster
}

// refuseTopics answers with an error for each topic that the rule refuses.
func refuseTopics(env *testenv.Cluster, cause *kerr.Error, rule func(kmsg.CreateTopicsRequestTopic) bool) {
	env.Fake.ControlKey(kmsg.CreateTopics.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		env.Fake.KeepControl()
		topic := request.(*kmsg.CreateTopicsRequest).Topics[0]
		response := request.ResponseKind().(*kmsg.CreateTopicsResponse)
		response.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: topic.Topic, ErrorCode: cause.Code}}
		return response, nil, rule(topic)
	})
}

// With ZooKeeper, a cluster places no replica on a broker that is down.
func TestNoTopicIsCreatedShortOfABrokerThatIsDown(t *testing.T) {
	t.Parallel()
	for evidence, hide := range map[string]func(*testenv.Cluster){
		"the default replication factor": func(env *testenv.Cluster) {
			refuseTopics(env, kerr.InvalidReplicationFactor, func(topic kmsg.CreateTopicsRequestTopic) bool { return topic.ReplicationFactor < 0 })
		},
		"another topic's replicas": func(env *testenv.Cluster) {
			known, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), env.Client)
			if err != nil {
				t.Fatal(err)
			}
			known.Topics = []kmsg.MetadataResponseTopic{{Topic: new("source"), Partitions: []kmsg.MetadataResponseTopicPartition{{Replicas: []int32{0, 1, 2}}}}}
			env.Fake.ControlKey(kmsg.Metadata.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
				env.Fake.KeepControl()
				return known, nil, request.(*kmsg.MetadataRequest).Topics == nil
			})
		},
	} {
		env, cluster := dialEmbedded(t, 2)
		hide(env)
		_, err := catalog.Creation{}.Ensure(t.Context(), cluster, catalog.SettingsNeed("p"))
		stagetest.Refused(t, err, "only 2 of the cluster's brokers are up", "--replication-factor 2")
		topic, err := catalog.Creation{ReplicationFactor: 2}.Ensure(t.Context(), cluster, catalog.SettingsNeed("p"))
		if err != nil || topic.Replicas != 2 || topic.Config["min.insync.replicas"] != "2" {
			t.Errorf("by %s, with --replication-factor 2: %+v, %v", evidence, topic, err)
		}
	}
}

func TestWeakReplicationOfAnExistingTopicHasARemedy(t *testing.T) {
	t.Parallel()
	env, cluster := dialEmbedded(t, 3)
	for replicas, remedy := range map[int16]string{2: "kafka-reassign-partitions.sh", 3: "--add-config min.insync.replicas=2"} {
		need := catalog.Need{Name: env.Name("weak")}
		if _, err := env.Admin.CreateTopic(t.Context(), 1, replicas, nil, need.Name); err != nil {
			t.Fatal(err)
		}
		topic, err := catalog.Creation{}.Ensure(t.Context(), cluster, need)
		if err != nil {
			t.Fatal(err)
		}
		hazards, err := catalog.Creation{}.Hazards(t.Context(), cluster, need, topic)
		if err != nil || len(hazards) != 1 || !strings.Contains(hazards[0].Remedy, remedy) {
			t.Errorf("%d replicas: %+v, %v", replicas, hazards, err)
		}
	}
}

func TestAPolicyThatDemandsOneSettingAndForbidsAnother(t *testing.T) {
	t.Parallel()
	env, cluster := dialEmbedded(t, 3)
	refuseTopics(env, kerr.PolicyViolation, func(topic kmsg.CreateTopicsRequestTopic) bool {
		has := map[string]bool{}
		for _, setting := range topic.Configs {
			has[setting.Name] = true
		}
		return has["segment.bytes"] || !has["min.insync.replicas"]
	})
	need := catalog.SettingsNeed("p")
	need.Config["segment.bytes"], need.Config["max.message.bytes"] = "16777216", "2000000"
	topic, err := catalog.Creation{}.Ensure(t.Context(), cluster, need)
	if err != nil || topic.MaxBytes() != 2000000 || !topic.Inherited["segment.bytes"] || topic.Replicas != 3 {
		t.Errorf("%+v, %v", topic, err)
	}
}
