package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
)

type wanted struct{ key, value, otherwise string }

// required is the group settings whose defaults lose work or run aborted work.
var required = []wanted{
	{"share.auto.offset.reset", "earliest", "jobs from before the first start, or in a new partition, are skipped"},
	{"share.isolation.level", "read_committed", "jobs of aborted transactions are run"},
}

type setting struct {
	value string
	// explicit is true if it was set for the group, and is no default.
	explicit bool
}

func describeConfig(ctx context.Context, broker kmsg.Requestor, kind kmsg.ConfigResourceType, name string) (map[string]setting, error) {
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name}}
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return nil, err
	}
	settings := map[string]setting{}
	for _, r := range resp.Resources {
		err = errors.Join(err, kerr.ErrorForCode(r.ErrorCode))
		for _, c := range r.Configs {
			if c.Value != nil {
				settings[c.Name] = setting{*c.Value, c.Source == kmsg.ConfigSourceGroupConfig}
			}
		}
	}
	return settings, err
}

func isConfigured(settings map[string]setting) bool {
	return settings[required[0].key].value == required[0].value && settings[required[1].key].value == required[1].value
}

func alterGroup(ctx context.Context, cluster *kafka.Cluster, group string, validateOnly bool) error {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
	for _, want := range required {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: want.key, Value: &want.value})
	}
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources, req.ValidateOnly = append(req.Resources, resource), validateOnly
	resp, err := req.RequestWith(ctx, cluster.Client)
	if err == nil {
		err = kerr.ErrorForCode(resp.Resources[0].ErrorCode)
	}
	return err
}

// configureGroup returns once every broker has the required settings. One that has yet to learn of them would
// start its partitions at the latest offset, for good.
func configureGroup(ctx context.Context, cluster *kafka.Cluster, group string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for altered := false; ; altered = true {
		brokers, err := cluster.Admin.ListBrokers(ctx)
		ready := err == nil
		for _, b := range brokers {
			settings, errBroker := describeConfig(ctx, cluster.Client.Broker(int(b.NodeID)), kmsg.ConfigResourceTypeGroupConfig, group)
			ready, err = ready && isConfigured(settings), errors.Join(err, errBroker)
		}
		if ready {
			return nil
		} else if !altered || err != nil {
			err = errors.Join(err, alterGroup(ctx, cluster, group, false))
		}
		if stop := wait.Sleep(ctx, 50*time.Millisecond); stop != nil {
			return fmt.Errorf("configure share group %s: %w", group, errors.Join(stop, err))
		}
	}
}

// brokerConfig returns one broker's settings, or none if they may not be read, and the number of brokers.
func brokerConfig(ctx context.Context, cluster *kafka.Cluster) (map[string]setting, int, error) {
	brokers, err := cluster.Admin.ListBrokers(ctx)
	if err != nil || len(brokers) == 0 {
		return nil, 0, err
	}
	settings, _ := describeConfig(ctx, cluster.Client, kmsg.ConfigResourceTypeBroker, fmt.Sprint(brokers[0].NodeID))
	return settings, len(brokers), nil
}

func effective(group, broker map[string]setting, key string) string {
	return cmp.Or(group[key].value, broker["group."+key].value)
}
