package ingest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"
	"unicode"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/state/order"
)

// ErrCompacted reports a source whose compaction would lose events.
var ErrCompacted = errors.New("is compacted")

const (
	// keySampleRecords of each partition's newest, within keySampleBytes in all, show how a compacted source is keyed.
	keySampleRecords, keySampleBytes = 2000, 8 << 20
	keySampleEvery                   = time.Minute
)

// CheckCompaction refuses, with [ErrCompacted], a source from which Kafka may remove events that matter. The topic
// must come from Describe.
//
// Compaction does no harm where the newest state of an order suffices and no two orders share a key. The user says
// the first with NewestSuffices. The settings of a change stream say it too: tombstones are skipped, versions may
// have gaps, and each key names its order.
func CheckCompaction(ctx context.Context, c intake.Config, cluster *kafka.Cluster, topic *kafka.Topic) error {
	_, err := checkCompaction(ctx, c, cluster, topic)
	return err
}

// checkCompaction also returns how many keys it has seen.
func checkCompaction(ctx context.Context, c intake.Config, cluster *kafka.Cluster, topic *kafka.Topic) (int, error) {
	if !topic.LosesToCompaction() {
		return 0, nil
	}
	const remedy = "Set its cleanup.policy to delete; what Kafka has already removed stays lost"
	unproven := fmt.Errorf("topic %s %w, so Kafka removes an event, read or not, once a later one has its key. %s. "+
		"If it is keyed by order and each event has the order's whole state, give --newest-suffices", topic.Name, ErrCompacted, remedy)
	changeStream := c.WithDefaults().Tombstones == "skip" && c.Rules().Mode != order.Dense
	if !c.NewestSuffices && !changeStream {
		return 0, unproven
	}
	keys, err := sampleKeys(ctx, c, cluster, topic)
	switch {
	case err != nil:
		return 0, fmt.Errorf("read the keys of the compacted topic %s: %w", topic.Name, err)
	case keys.shared != nil:
		return 0, fmt.Errorf("topic %s %w, and the key of record %v is not its order's alone, so one order's event removes another's. %s",
			topic.Name, ErrCompacted, *keys.shared, remedy)
	case keys.unnamed && !c.NewestSuffices:
		return 0, unproven
	}
	return keys.count, nil
}

// keySample is what a source's newest records show of its keys.
type keySample struct {
	count int
	// shared is a record whose key is its tenant's, or another order's too.
	shared *codecs.Position
	// unnamed is true if a key does not have its order's id in it.
	unnamed bool
}

func sampleKeys(ctx context.Context, c intake.Config, cluster *kafka.Cluster, topic *kafka.Topic) (sample keySample, err error) {
	decoder := c.Decoder()
	if decoder == nil {
		decoder, err = codecs.NewDecoder(cluster.Conn)
		if err != nil {
			return sample, err
		}
	}
	parser, err := c.Using(decoder).Parser()
	if err != nil {
		return sample, err
	}
	spans, err := cluster.NewestSpans(ctx, topic.Name, keySampleRecords)
	if err != nil {
		return sample, err
	}
	orders := map[string]string{}
	_, err = cluster.Sample(ctx, topic.Name, spans, keySampleBytes, func(r *codecs.Record) {
		id, tenant := parser.Identify(r)
		key, unreadable := contentOfKey(decoder, r)
		if r.Value == nil || len(id) == 0 || unreadable {
			return
		}
		owner := string(orderkey.Append(nil, id, tenant))
		earlier, seen := orders[string(r.Key)]
		if seen && earlier != owner || bytes.Equal(key, tenant) && !bytes.Equal(id, tenant) {
			sample.shared = new(r.Position)
		}
		orders[string(r.Key)] = owner
		sample.unnamed = sample.unnamed || !hasWord(key, id)
	})
	sample.count = len(orders)
	return sample, err
}

// contentOfKey returns a key without its encoding, if that is known. It is unreadable while the registry is down.
func contentOfKey(decoder *codecs.Decoder, r *codecs.Record) (key []byte, unreadable bool) {
	text, err := decoder.Key(r)
	if err != nil {
		return r.Key, fault.Wait(err) > 0
	}
	return bytes.Trim(text, `"`), false
}

// hasWord reports whether word is in text, and not as part of a longer name or number.
func hasWord(text, word []byte) bool {
	joins := func(i int) bool {
		return i >= 0 && i < len(text) && (unicode.IsLetter(rune(text[i])) || unicode.IsDigit(rune(text[i])))
	}
	for from := 0; ; from++ {
		i := bytes.Index(text[from:], word)
		if i < 0 {
			return false
		}
		from += i
		if !joins(from-1) && !joins(from+len(word)) {
			return true
		}
	}
}

// checkTopics leaves a missing topic to the caller, which knows its flag.
func checkTopics(ctx context.Context, c intake.Config, cluster *kafka.Cluster, topics []string) error {
	for _, name := range topics {
		topic, err := cluster.Describe(ctx, name)
		if err == nil {
			err = CheckCompaction(ctx, c, cluster, topic)
		}
		if err != nil && !errors.Is(err, kafka.ErrNoTopic) {
			return err
		}
	}
	return nil
}

// Watch returns a [pipeline.Config.Guard] that stops the stage once [CheckCompaction] refuses one of the topics.
func Watch(c intake.Config, cluster *kafka.Cluster, topics ...string) func(context.Context) error {
	sampled := map[string]time.Time{}
	return func(ctx context.Context) error {
		for _, name := range topics {
			if time.Since(sampled[name]) < keySampleEvery {
				continue
			}
			topic, err := cluster.Describe(ctx, name)
			if err != nil {
				return err
			}
			keys, err := checkCompaction(ctx, c, cluster, topic)
			if errors.Is(err, ErrCompacted) {
				return fault.Fatal(err)
			} else if err != nil {
				return err
			}
			if keys > 0 {
				sampled[name] = time.Now()
			}
		}
		return nil
	}
}
