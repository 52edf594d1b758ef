package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Headroom is what each hop adds to the size limit, for the keys and headers that a stage adds.
const Headroom = 64 << 10

// floors are Kafka's own defaults, or less. A new topic keeps a cluster's default only if that is no lower.
var floors = map[string]time.Duration{
	"retention.ms": 7 * 24 * time.Hour,
	// A restore that takes longer than this can miss a deletion, and bring a row back.
	"delete.retention.ms": 24 * time.Hour,
	// A batch that waits for a quota keeps its timestamp, and a narrow bound would refuse it every time.
	"message.timestamp.difference.max.ms": time.Hour,
	"message.timestamp.before.max.ms":     time.Hour,
	"message.timestamp.after.max.ms":      time.Hour,
}

// SafeConfig completes a topic's settings with those that no broker default may decide.
func SafeConfig(config map[string]string) map[string]string {
	safe := map[string]string{"cleanup.policy": "delete", "unclean.leader.election.enable": "false"}
	if config["cleanup.policy"] != "compact" {
		safe["retention.bytes"] = "-1"
	}
	maps.Copy(safe, config)
	return safe
}

// Draft is a topic that does not exist yet, in a form that the cluster has agreed to create.
type Draft struct {
	// Topic has the settings that the cluster would give it, as far as it tells.
	Topic *Topic
	// Refused are the wanted settings that the cluster does not take.
	Refused []Refusal

	asked map[string]string
}

// Refusal is a setting that a cluster's policy does not allow.
type Refusal struct {
	Key, Value string
	// Reason is the broker's answer.
	Reason error
}

// Create makes a topic unless it exists, and returns it once it serves. See [Cluster.Draft] for its settings.
func (c *Cluster) Create(ctx context.Context, name string, partitions int32, replicas int16, config map[string]string) (*Topic, error) {
	draft, err := c.Draft(ctx, name, partitions, replicas, config)
	if err != nil {
		return nil, err
	}
	return c.CreateDraft(ctx, draft)
}

// Draft works out how a topic can be created, and changes nothing. The topic gets the [SafeConfig], a majority of
// its replicas for each write, and no default below [floors], as far as the cluster's policy allows. With replicas
// zero, it gets as many as the cluster has brokers, up to three.
func (c *Cluster) Draft(ctx context.Context, name string, partitions int32, replicas int16, config map[string]string) (*Draft, error) {
	d := &Draft{Topic: &Topic{Name: name, Partitions: partitions, Replicas: replicas}}
	var err error
	if replicas == 0 {
		d.Topic.Replicas, err = c.defaultReplicas(ctx, *d.Topic)
	}
	if err == nil {
		wanted := SafeConfig(config)
		wanted["min.insync.replicas"] = strconv.Itoa(int(d.Topic.Replicas/2 + 1))
		err = c.fit(ctx, d, wanted)
	}
	if err == nil {
		err = c.raiseDefaults(ctx, d)
	}
	// Another instance may have been quicker.
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return nil, fmt.Errorf("create topic %s: %w", name, err)
	}
	return d, nil
}

// CreateDraft makes the topic unless it exists, and returns it once it serves. It logs each refused setting.
func (c *Cluster) CreateDraft(ctx context.Context, d *Draft) (t *Topic, err error) {
	name := d.Topic.Name
	if d.asked != nil {
		_, err = c.requestTopic(ctx, *d.Topic, d.asked, false)
	}
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return nil, fmt.Errorf("create topic %s: %w", name, err)
	}
	err = retry(ctx, func() (err error) {
		t, err = c.Describe(ctx, name)
		if errors.Is(err, ErrNoTopic) {
			return errors.Join(err, kerr.UnknownTopicOrPartition) // the brokers learn of it one by one
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	c.awaitKnown(ctx, name)
	for _, r := range d.Refused {
		if t.Config[r.Key] != r.Value {
			c.Log.Warn("the cluster refused a topic setting", "topic", name, "setting", r.Key, "wanted", r.Value, "has", t.Config[r.Key], "reason", r.Reason)
		}
	}
	return t, nil
}

// fit finds the wanted settings that the cluster takes. A refusal names its setting only in words, so they are
// tried one by one.
func (c *Cluster) fit(ctx context.Context, d *Draft, wanted map[string]string) error {
	refusal := c.try(ctx, d, wanted)
	if !byPolicy(refusal) {
		return refusal
	}
	// A policy may demand some settings as well as forbid others.
	untuned := maps.Clone(wanted)
	delete(untuned, "segment.bytes")
	delete(untuned, "max.message.bytes")
	err := c.try(ctx, d, untuned)
	if byPolicy(err) {
		err = c.try(ctx, d, map[string]string{})
	}
	if byPolicy(err) {
		return refusal
	}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		if _, taken := d.asked[key]; err == nil && !taken {
			err = c.offer(ctx, d, key, wanted[key])
		}
	}
	return err
}

// raiseDefaults overrides what the draft would inherit below its floor.
func (c *Cluster) raiseDefaults(ctx context.Context, d *Draft) error {
	unused := "delete.retention.ms"
	if d.Topic.Compacted() {
		unused = "retention.ms"
	}
	for _, key := range slices.Sorted(maps.Keys(floors)) {
		_, asked := d.asked[key]
		refused := slices.ContainsFunc(d.Refused, func(r Refusal) bool { return r.Key == key })
		// Not every cluster tells its defaults. Only retention has a name that all of them know.
		_, told := d.Topic.Config[key]
		value, floor := d.Topic.number(key), floors[key].Milliseconds()
		if asked || refused || key == unused || !told && key != "retention.ms" || value < 0 || value >= floor {
			continue
		}
		if err := c.offer(ctx, d, key, strconv.FormatInt(floor, 10)); err != nil {
			return err
		}
	}
	return nil
}

// offer adds one setting to the draft, or records that it was refused.
func (c *Cluster) offer(ctx context.Context, d *Draft, key, value string) error {
	config := maps.Clone(d.asked)
	config[key] = value
	err := c.try(ctx, d, config)
	if !byPolicy(err) {
		return err
	}
	d.Refused = append(d.Refused, Refusal{key, value, err})
	if key != "max.message.bytes" {
		return nil
	}
	// The default may be far below the cap. A source at the cap is a few hops' headroom below what was wanted.
	size, _ := strconv.Atoi(value)
	for hops := 1; size > 2*Headroom; hops++ {
		if hops <= 4 {
			size -= Headroom
		} else {
			size /= 2
		}
		config[key] = strconv.Itoa(size)
		err = c.try(ctx, d, config)
		if !byPolicy(err) {
			return err
		}
	}
	return nil
}

// try gives the draft these settings if the cluster would take them.
func (c *Cluster) try(ctx context.Context, d *Draft, config map[string]string) error {
	answer, err := c.requestTopic(ctx, *d.Topic, config, true)
	if err != nil {
		return err
	}
	d.asked, d.Topic.Config, d.Topic.Inherited = config, maps.Clone(config), map[string]bool{}
	for key, setting := range answer.Configs {
		_, asked := config[key]
		d.Topic.Config[key], d.Topic.Inherited[key] = setting.MaybeValue(), !asked
	}
	return nil
}

func byPolicy(err error) bool {
	return errors.Is(err, kerr.PolicyViolation) || errors.Is(err, kerr.InvalidConfig) || errors.Is(err, kerr.InvalidRequest)
}

func (c *Cluster) requestTopic(ctx context.Context, t Topic, config map[string]string, validateOnly bool) (answer kadm.CreateTopicResponse, err error) {
	values := map[string]*string{}
	for key, value := range config {
		values[key] = &value
	}
	request := c.Admin.CreateTopics
	if validateOnly {
		request = c.Admin.ValidateCreateTopics
	}
	err = retry(ctx, func() error {
		answers, err := request(ctx, t.Partitions, t.Replicas, values, t.Name)
		if err != nil {
			return err
		}
		answer = answers[t.Name]
		return withMessage(answer.Err, answer.ErrMessage)
	})
	return answer, err
}

func withMessage(err error, message string) error {
	if err == nil || message == "" {
		return err
	}
	return fmt.Errorf("%w %q", err, message)
}

// defaultReplicas counts the brokers that are down too, or a topic would be short of replicas for ever.
func (c *Cluster) defaultReplicas(ctx context.Context, t Topic) (int16, error) {
	brokers, err := c.Admin.ListBrokers(ctx)
	if err != nil {
		return 0, fmt.Errorf("list brokers: %w", err)
	}
	if len(brokers) >= 3 {
		return 3, nil
	}
	// A KRaft cluster places replicas on a broker that is down. With ZooKeeper, other topics show that there is one.
	for t.Replicas = 3; int(t.Replicas) > len(brokers); t.Replicas-- {
		if _, err := c.requestTopic(ctx, t, nil, true); err == nil {
			break
		}
	}
	replicas := t.Replicas
	if replicas == 3 {
		return replicas, nil
	}
	holders, err := c.replicaHolders(ctx)
	if err != nil {
		return 0, err
	}
	t.Replicas = -1 // the cluster's default, which counts on brokers that may not have started yet
	_, err = c.requestTopic(ctx, t, nil, true)
	if errors.Is(err, kerr.TopicAlreadyExists) {
		return 0, err
	}
	if holders > int(replicas) || errors.Is(err, kerr.InvalidReplicationFactor) {
		return 0, fmt.Errorf("only %d of the cluster's brokers are up, so it would be short of replicas for ever; "+
			"start the others, or accept that with --replication-factor %d", len(brokers), replicas)
	}
	return replicas, nil
}

// replicaHolders counts the brokers that have a replica of any topic, whether they are up or not.
func (c *Cluster) replicaHolders(ctx context.Context) (int, error) {
	all, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.Client)
	if err != nil {
		return 0, fmt.Errorf("list topics: %w", err)
	}
	holders := map[int32]bool{}
	for _, topic := range all.Topics {
		for _, partition := range topic.Partitions {
			for _, broker := range partition.Replicas {
				holders[broker] = true
			}
		}
	}
	return len(holders), nil
}
