package faults

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/orderly/orderly/test/servers"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func TestABrokerThatCannotFenceAZombieIsRefused(t *testing.T) {
	t.Parallel()
	var cluster *testenv.Cluster
	if testenv.Kafka(t).Real {
		cluster, _ = testenv.OwnKafka(t, servers.KafkaOptions{Version: "2.4"})
	} else {
		cluster = testenv.Embedded(t, kfake.MaxVersions(kversion.V2_4_0()))
	}
	p := stagetest.On(t, cluster, 1)
	p.Feed(1, keys...)
	p.Start(p.Counter(0, nil)).Failure("broker 0", "Kafka 2.4", "cannot fence", "upgrade")
	topics, err := p.Admin.ListTopics(t.Context())
	if err != nil || len(topics) != 1 {
		t.Errorf("the refused stage left the topics %v (%v)", topics.Names(), err)
	}
}
