package work

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
)

// Level is how a check came out.
type Level string

// The levels. A worker refuses to start on a Problem.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Problem Level = "problem"
)

// Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// minDeliveries has one delivery after those that run a job, which shows that it may be crashing its workers.
const minDeliveries = runnable + 1

type inspection struct {
	Queue
	cluster *kafka.Cluster
	// keyFields is a starting worker's.
	keyFields []string
	findings  []Finding
}

// add records a check that passed if ok, and otherwise has the level and the remedy.
func (in *inspection) add(check string, ok bool, level Level, detail, remedy string) bool {
	if ok {
		level, remedy = OK, ""
	}
	in.findings = append(in.findings, Finding{check, level, detail, remedy})
	return ok
}

// Inspect checks that a worker can run, and changes nothing.
func (q Queue) Inspect(ctx context.Context) ([]Finding, error) {
	if err := q.Validate(); err != nil {
		return nil, err
	}
	cluster, err := kafka.Dial(ctx, q.Config)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	return q.inspect(ctx, cluster, nil)
}

func (c Config) require(ctx context.Context, cluster *kafka.Cluster) error {
	findings, err := c.inspect(ctx, cluster, c.KeyFields)
	for _, f := range findings {
		switch f.Level {
		case Problem:
			err = errors.Join(err, fmt.Errorf("%s: %s; %s", f.Check, f.Detail, f.Remedy))
		case Warning:
			c.Logger.Warn(f.Detail, "check", f.Check, "remedy", f.Remedy)
		}
	}
	return err
}

func (q Queue) inspect(ctx context.Context, cluster *kafka.Cluster, keyFields []string) ([]Finding, error) {
	in := &inspection{Queue: q, cluster: cluster, keyFields: keyFields}
	if strings.HasSuffix(q.Source, topology.SequencedTopic("")) && !q.Unordered {
		in.add("order", false, Problem, q.Source+" is a pipeline's sequenced topic, and workers keep no order", "use apply, or give --unordered")
	}
	if ok, err := in.brokers(ctx); !ok {
		return in.findings, err
	}
	broker, err := in.brokerSettings(ctx)
	if err != nil {
		return nil, err
	}
	err = errors.Join(in.topics(ctx), in.group(ctx, q.Group, broker), in.group(ctx, q.Stage(), broker))
	in.rivals(ctx)
	if err != nil || slices.ContainsFunc(in.findings, func(f Finding) bool { return f.Level == Problem }) {
		return in.findings, err
	}
	in.backlog(ctx)
	return in.findings, nil
}

// backlog says nothing before the first start, or while the receipts cannot be read: a worker reports that itself.
func (in *inspection) backlog(ctx context.Context) {
	records, err := catalog.Open(ctx, in.cluster, in.Pipeline())
	if err != nil || !records.Settings.Has(in.baselineKey(in.Source)) {
		return
	}
	if left, err := in.backlogOf(ctx, records, in.Source); err == nil {
		detail := fmt.Sprintf("%d offsets are unfinished", left.waiting)
		if left.deleted > 0 {
			detail += fmt.Sprintf(", and %d more were deleted unfinished", left.deleted)
		}
		in.add("backlog", left.deleted == 0, Warning, detail, "produce those jobs again, and raise the retention of "+in.Source)
	}
}

func (in *inspection) brokers(ctx context.Context) (bool, error) {
	resp, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, in.cluster.Client)
	if err != nil {
		return false, fmt.Errorf("read the broker's versions: %w", err)
	}
	versions := kversion.FromApiVersionsResponse(resp)
	fetch, has := versions.LookupMaxKeyVersion(kmsg.ShareFetch.Int16())
	detail, renews := "it speaks Kafka "+versions.VersionGuess(), has && fetch >= 2
	if renews {
		detail = "it can renew locks, as Kafka 4.2 and later do" // the guess is far off for the embedded broker
	}
	if !in.add("broker version", renews, Problem, detail, "upgrade to Kafka 4.2 or later, which can renew locks") {
		return false, nil
	}
	var level int16
	for _, feature := range resp.FinalizedFeatures {
		if feature.Name == "share.version" {
			level = feature.MaxVersionLevel
		}
	}
	return in.add("share feature", level >= 1, Problem, fmt.Sprintf("share.version is %d", level),
		"run kafka-features.sh --bootstrap-server BROKER upgrade --feature share.version=1"), nil
}

// brokerSettings returns none if they may not be read.
func (in *inspection) brokerSettings(ctx context.Context) (map[string]setting, error) {
	settings, brokers, err := brokerConfig(ctx, in.cluster)
	if err != nil {
		return nil, err
	}
	const key = "share.coordinator.state.topic.replication.factor"
	if replicas, err := strconv.Atoi(settings[key].value); err == nil {
		in.add("share state", replicas <= brokers, Warning, fmt.Sprintf("%s is %d, with %d brokers up", key, replicas, brokers),
			"the first share group waits until there are enough; start more brokers, or lower it and its min.isr")
	}
	return settings, nil
}

func (in *inspection) group(ctx context.Context, group string, broker map[string]setting) error {
	check := "group " + group
	if ok, err := in.groupAccess(ctx, group); !ok {
		return err
	}
	settings, err := describeConfig(ctx, in.cluster.Client, kmsg.ConfigResourceTypeGroupConfig, group)
	if kafka.Denied(err) {
		in.add(check, false, Problem, "its settings may not be read", grant("DescribeConfigs", "group", group))
		return nil
	} else if err != nil {
		return fmt.Errorf("read the settings of group %s: %w", group, err)
	}
	set := func(key, value string) string {
		return fmt.Sprintf("run kafka-configs.sh --bootstrap-server BROKER --alter --group %s --add-config %s=%s", group, key, value)
	}
	mayAlter := !isConfigured(settings) && !in.NoCreate && alterGroup(ctx, in.cluster, group, true) == nil
	for _, want := range required {
		switch got := settings[want.key]; {
		case got.value == want.value:
			in.add(check, true, OK, want.key+" is "+want.value, "")
		case mayAlter && !got.explicit:
			in.add(check, true, OK, "the first worker sets "+want.key+" to "+want.value, "")
		case got.explicit:
			in.add(check, false, Problem, fmt.Sprintf("%s is %s, so %s", want.key, got.value, want.otherwise), set(want.key, want.value))
		default:
			in.add(check, false, Problem, fmt.Sprintf("%s is not set, so %s", want.key, want.otherwise),
				set(want.key, want.value)+"; or, without --no-create, "+grant("AlterConfigs", "group", group))
		}
	}
	const limit, renewal = "share.delivery.count.limit", "share.renew.acknowledge.enable"
	if n, err := strconv.Atoi(effective(settings, broker, limit)); err == nil {
		in.add(check, n >= minDeliveries, Problem, fmt.Sprintf("%s is %d, and %d are needed to find a job that crashes its workers", limit, n, minDeliveries), set(limit, "5"))
	} else {
		in.add(check, false, Warning, fmt.Sprintf("%s cannot be read, and must be at least %d", limit, minDeliveries), grant("DescribeConfigs", "cluster", ""))
	}
	if settings[renewal].value == "false" {
		in.add(check, false, Problem, renewal+" is false, so no job could outlast its lock", set(renewal, "true"))
	}
	for _, key := range []string{"share.record.lock.duration.ms", "share.partition.max.record.locks"} {
		if value := effective(settings, broker, key); value != "" {
			in.add(check, true, OK, key+" is "+value, "")
		}
	}
	return nil
}
