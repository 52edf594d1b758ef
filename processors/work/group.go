package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
)

const (
	deliveryLimit = "share.delivery.count.limit"
	// usualMostDeliveries is the default of the broker's bound on a group's limit.
	usualMostDeliveries = "10"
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

func alterGroup(ctx context.Context, cluster *kafka.Cluster, group string, validateOnly bool, settings ...wanted) error {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
	for _, want := range settings {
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
			err = errors.Join(err, alterGroup(ctx, cluster, group, false, required...))
		}
		if stop := kafka.Sleep(ctx, 50*time.Millisecond); stop != nil {
			return fmt.Errorf("configure share group %s: %w", group, errors.Join(stop, err))
		}
	}
}

// raiseLimit gives a group that has no delivery limit of its own the highest that the broker allows. Only
// saving a job uses the extra deliveries.
func raiseLimit(ctx context.Context, cluster *kafka.Cluster, group string) error {
	settings, err := describeConfig(ctx, cluster.Client, kmsg.ConfigResourceTypeGroupConfig, group)
	if err != nil || settings[deliveryLimit].explicit {
		return err
	}
	broker, _, err := brokerConfig(ctx, cluster)
	if err != nil {
		return err
	}
	most := cmp.Or(broker["group.share.max.delivery.count.limit"].value, usualMostDeliveries)
	now, _ := strconv.Atoi(effective(settings, broker, deliveryLimit)) // zero if unknown
	if n, err := strconv.Atoi(most); err != nil || n <= now {
		return err
	}
	return alterGroup(ctx, cluster, group, false, wanted{key: deliveryLimit, value: most})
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

// placeGroup moves the group to --start at its first start on the source.
func (w *Worker) placeGroup(ctx context.Context) error {
	key := catalog.StageKey(w.Stage(), "placed/"+w.Source)
	if w.records.Settings.Has(key) {
		return nil
	}
	left, err := unfinished(ctx, w.cluster, w.Group, w.Source)
	if err != nil {
		return err
	}
	if w.Start != "" && !left.started {
		offsets, err := w.Start.Resolve(ctx, w.cluster, w.source)
		if err != nil {
			return fmt.Errorf("--start: %w", err)
		}
		altered, err := w.cluster.Admin.AlterShareGroupOffsets(ctx, w.Group, kafka.Offsets{w.Source: offsets}.Admin())
		if err == nil {
			err = altered.Error()
		}
		if err != nil {
			return fmt.Errorf("move group %s to --start; start its first worker alone: %w", w.Group, err)
		}
	}
	return w.records.Settings.Mark(ctx, true, key)
}

// backlog is what a share group has left in a topic.
type backlog struct {
	// spans hold every unfinished record, among finished ones.
	spans map[int32]kafka.Span
	jobs  int64
	// expired is the least number of offsets that were deleted unfinished.
	expired int64
	started bool
}

func unfinished(ctx context.Context, cluster *kafka.Cluster, group, topic string) (left backlog, err error) {
	described, err := cluster.Admin.DescribeShareGroupOffsets(ctx, group)
	if err == nil {
		err = errors.Join(described.Error(), described[group].Offsets.Error())
	}
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return left, fmt.Errorf("describe the offsets of share group %s: %w", group, err)
	}
	left.spans, err = cluster.Spans(ctx, topic)
	for p, span := range left.spans {
		jobs := span.To - span.From
		if at, ok := described[group].Offsets.Lookup(topic, p); ok && at.StartOffset >= 0 {
			left.started, left.spans[p] = true, kafka.Span{From: max(span.From, at.StartOffset), To: span.To}
			if at.Lag >= 0 {
				left.expired += max(at.Lag-jobs, 0)
				jobs = min(jobs, at.Lag)
			}
		}
		left.jobs += jobs
	}
	return left, err
}
