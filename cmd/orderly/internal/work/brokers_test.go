package work_test

import (
	"net/netip"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/cmd/orderly/embedded"
	"github.com/orderly/orderly/cmd/orderly/internal/plan"
	"github.com/orderly/orderly/test/servers"
	"github.com/orderly/orderly/test/testenv"
	"github.com/orderly/orderly/test/worktest"
)

type disruption struct {
	name string
	do   func(group string)
}

func embeddedBrokers(t *testing.T, long bool) (*testenv.Cluster, []disruption) {
	options := []kfake.Opt{kfake.NumBrokers(3), kfake.BrokerConfigs(worktest.ShortLocks(lock)), kfake.DataDir(t.TempDir())}
	c := testenv.Embedded(t, options...)
	all := []disruption{{"a coordinator move", func(group string) {
		for before := c.Fake.CoordinatorFor(group); c.Fake.CoordinatorFor(group) == before; {
			c.Fake.RehashCoordinators()
		}
		c.Fake.ShufflePartitionLeaders()
	}}}
	if !long {
		return c, all
	}
	var restarted *kfake.Cluster
	t.Cleanup(func() {
		if restarted != nil {
			restarted.Close()
		}
	})
	return c, append(all, disruption{"a broker restart", func(string) {
		var ports []int
		for _, addr := range c.Conn.Brokers {
			ports = append(ports, int(netip.MustParseAddrPort(addr).Port()))
		}
		c.Fake.Close()
		var err error
		restarted, err = embedded.Start(append(options, kfake.Ports(ports...))...)
		must(t, err)
	}})
}

func realBrokers(t *testing.T, long bool) (*testenv.Cluster, []disruption) {
	if !long {
		c := testenv.Kafka(t)
		if !c.Real {
			t.Skip("needs real Kafka")
		}
		return c, nil
	}
	c, brokers := testenv.OwnKafka(t, servers.KafkaOptions{Brokers: 3, Properties: map[string]string{
		"group.share.min.session.timeout.ms": "6000", "group.share.session.timeout.ms": "6000",
	}})
	coordinator := func(group string) int {
		found := c.Admin.FindGroupCoordinators(t.Context(), group)[group]
		if found.Err != nil {
			return -1
		}
		return int(found.NodeID)
	}
	var stopped int
	return c, []disruption{
		{"a coordinator move", func(group string) {
			stopped = coordinator(group)
			must(t, brokers.StopBroker(stopped))
			testenv.Eventually(t, "another coordinator", func() bool { return coordinator(group) >= 0 && coordinator(group) != stopped })
		}},
		{"the broker's return", func(string) { must(t, brokers.StartBroker(t.Context(), stopped)) }},
		{"a killed broker's restart", func(group string) {
			killed := coordinator(group)
			must(t, brokers.KillBroker(killed))
			must(t, brokers.StartBroker(t.Context(), killed))
		}},
	}
}

func upgrade(t *testing.T, c *testenv.Cluster) {
	req := kmsg.NewPtrUpdateFeaturesRequest()
	req.FeatureUpdates = []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: "share.version", MaxVersionLevel: 1, UpgradeType: 1}}
	resp, err := req.RequestWith(t.Context(), c.Client)
	must(t, err)
	must(t, kerr.ErrorForCode(resp.ErrorCode))
}

// grant gives the user worker the rights that `orderly plan` lists.
func grant(t *testing.T, c *testenv.Cluster, needs plan.Needs) {
	for _, acl := range needs.ACLs {
		builder := kadm.NewACLs().Allow("User:worker").AllowHosts("*").ResourcePatternType(kadm.ACLPatternLiteral)
		if acl.Resource == "Group" {
			builder.Groups(acl.Name)
		} else {
			builder.Topics(acl.Name)
		}
		var operations []kadm.ACLOperation
		for _, name := range acl.Operations {
			operation, err := kmsg.ParseACLOperation(name)
			must(t, err)
			operations = append(operations, operation)
		}
		_, err := c.Admin.CreateACLs(t.Context(), builder.Operations(operations...))
		must(t, err)
	}
}
