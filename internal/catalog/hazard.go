package catalog

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/kafka"
)

// Hazard is a way in which an existing topic can lose records.
type Hazard struct {
	// Detail goes on from "topic NAME".
	Detail, Remedy string
	// Refused is true if a stage does not start on such a topic. The other hazards need a second fault to do harm.
	Refused bool

	// key is the setting at fault. mend is the value that a stage gives it, if that needs no operator.
	key, mend string
}

// Hazards returns what is unsafe about a needed topic, and changes nothing.
func (c Creation) Hazards(ctx context.Context, cluster *kafka.Cluster, need Need, topic *kafka.Topic) ([]Hazard, error) {
	hazards := need.losses(topic)
	if c.NoCreate {
		for i := range hazards {
			hazards[i].mend = ""
		}
	}
	const inSync = "min.insync.replicas"
	if topic.Replicas >= 3 && topic.Config[inSync] == "1" {
		hazards = append(hazards, settingHazard(topic, inSync, "2", "an acknowledged record can die with one broker"))
	}
	if topic.Replicas >= cmp.Or(c.ReplicationFactor, 3) {
		return hazards, nil
	}
	brokers, err := cluster.Admin.ListBrokers(ctx)
	if err != nil {
		return nil, fmt.Errorf("list brokers: %w", err)
	}
	if want := min(len(brokers), int(cmp.Or(c.ReplicationFactor, 3))); int(topic.Replicas) < want {
		hazards = append(hazards, Hazard{
			Detail: fmt.Sprintf("has a replication factor of %d, although the cluster has %d brokers", topic.Replicas, len(brokers)),
			Remedy: fmt.Sprintf("give it %d replicas with kafka-reassign-partitions.sh and then set %s=2, or accept it with --replication-factor %d",
				want, inSync, topic.Replicas),
		})
	}
	return hazards, nil
}

// losses returns the settings under which the broker itself drops records.
func (n Need) losses(topic *kafka.Topic) (hazards []Hazard) {
	const policy, unclean, tombstones = "cleanup.policy", "unclean.leader.election.enable", "delete.retention.ms"
	for _, key := range []string{policy, "retention.bytes", "retention.ms"} {
		if want, ok := n.Config[key]; ok && n.Own && topic.Config[key] != want {
			hazard := settingHazard(topic, key, want, "the broker would delete records that are still needed")
			hazard.Refused = true
			hazards = append(hazards, hazard)
		}
	}
	// On a topic that is the user's, a setting of its own is their choice. A broker's default is nobody's.
	if !n.Own && topic.Compacted() && topic.Inherited[policy] {
		hazard := settingHazard(topic, policy, "delete", "the broker would keep only each key's last record")
		hazard.Refused = true
		hazard.Remedy += "; if the last record is all that its readers need, set cleanup.policy=compact in the same way"
		hazards = append(hazards, hazard)
	}
	if topic.Config[unclean] == "true" {
		hazard := settingHazard(topic, unclean, "false", "a replica that lacks committed records can become the leader")
		hazard.Refused = n.Own || topic.Inherited[unclean]
		if n.Own && topic.Inherited[unclean] {
			hazard.mend = "false"
		}
		hazards = append(hazards, hazard)
	}
	if n.Own && topic.Compacted() && topic.Config[tombstones] != "" && topic.KeepsTombstones() < time.Hour {
		const day = "86400000"
		hazard := settingHazard(topic, tombstones, day, "a restore that takes longer can bring a deleted row back")
		if topic.Inherited[tombstones] {
			hazard.Refused, hazard.mend = true, day
		}
		hazards = append(hazards, hazard)
	}
	return hazards
}

func settingHazard(topic *kafka.Topic, key, want, harm string) Hazard {
	origin := ""
	if topic.Inherited[key] {
		origin = " from the broker's defaults"
	}
	return Hazard{
		Detail: fmt.Sprintf("has %s=%s%s, so %s", key, topic.Config[key], origin, harm),
		Remedy: fmt.Sprintf("run kafka-configs.sh --bootstrap-server BROKER --alter --topic %s --add-config %s=%s", topic.Name, key, want),
		key:    key,
	}
}

// Mended reports whether a stage removes the hazard by itself, if it has AlterConfigs on the topic.
func (h Hazard) Mended() bool { return h.mend != "" }
