package erase

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/stages/routing"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/store"
)

// findings are what Kafka has of the target.
type findings struct {
	places []Place
	// releases are discards of the entries that park other orders too, and routes are deletions from the routing table.
	releases, routes []*kgo.Record
	// unowned are the quarantine entries that name no order, and mention the target.
	unowned []string
	// foreign counts, by table, the rows under keys of the user's own that mention it.
	foreign map[string]int64
}

func (f *findings) add(p Place) {
	if p != (Place{Topic: p.Topic}) {
		f.places = append(f.places, p)
	}
}

// survey reads the repairs, the quarantine and the tables.
func (j *job) survey(ctx context.Context) (*findings, error) {
	defer j.streams.Progress("")
	f := &findings{foreign: map[string]int64{}}
	for _, stage := range j.stages {
		if err := j.surveyRepairs(ctx, stage, f); err != nil {
			return nil, err
		}
	}
	if err := j.surveyQuarantine(ctx, f); err != nil {
		return nil, err
	}
	for _, workers := range j.workers {
		if err := j.surveyRepairs(ctx, workers, f); err != nil {
			return nil, err
		}
	}
	for _, stage := range j.stages {
		j.streams.Progress("reading " + stage.Table)
		err := mirror.Whole(ctx, j.records.Cluster, stage.Table, func(tables []*store.Table) error { return j.surveyTable(stage, tables, f) })
		if err == nil && stage.Group == topology.RouteGroup(j.records.Name) {
			err = j.surveyRoutes(ctx, f)
		}
		if err != nil {
			return nil, err
		}
	}
	return f, nil
}

// owns reports whether a record of the source or of a stream is the target's, and whether it says whose it is.
func (j *job) owns(r *formats.Record) (owned, named bool, err error) {
	return j.owners.Erased(j.target, r)
}

func (j *job) mentions(texts ...[]byte) bool {
	id := []byte(cmp.Or(j.Order, j.Tenant))
	return slices.ContainsFunc(texts, func(text []byte) bool { return bytes.Contains(text, id) })
}

func (j *job) ownsRepair(r *formats.Repair) (bool, error) {
	if j.target.Key(r.Row) || j.entries[r.ID] || slices.Contains(j.Entry, r.ID) {
		return true, nil
	}
	owned, _, err := j.owns(&r.Record)
	return owned, err
}

func (j *job) surveyRepairs(ctx context.Context, stage *catalog.Stage, f *findings) error {
	place := Place{Topic: catalog.RepairTopic(stage.Group)}
	j.streams.Progress("reading " + place.Topic)
	err := j.records.Cluster.ReadAll(ctx, place.Topic, func(record *formats.Record) error {
		r, err := formats.DecodeRepair(record.Value)
		if err != nil {
			return err
		}
		owned, err := j.ownsRepair(&r)
		if owned {
			place.Repairs++
			j.entries[r.ID] = true // a corrected record may say whose its entry was
		}
		return err
	})
	f.add(place)
	return err
}

func isStandIn(q *formats.Quarantined) bool {
	return q.Repair == formats.Command && string(q.Record.Value) == formats.ErasedValue
}

// ownsEntry is [job.owns] for an entry or a note.
func (j *job) ownsEntry(q *formats.Quarantined) (owned, named bool, err error) {
	if q.Repair == "" {
		owned, named, err = j.owns(&q.Record)
	}
	owned = owned || j.target.Key(q.Row) || j.entries[q.ID] || slices.Contains(j.Entry, q.ID)
	return owned && !isStandIn(q), named, err
}

func (j *job) surveyQuarantine(ctx context.Context, f *findings) error {
	place := Place{Topic: catalog.QuarantineTopic(j.records.Name)}
	j.streams.Progress("reading " + place.Topic)
	var ledger catalog.Ledger
	err := j.records.ReadQuarantine(ctx, func(q *formats.Quarantined) error {
		owned, named, err := j.ownsEntry(q)
		switch {
		case err != nil || !ledger.Add(q):
		case owned && q.Repair == "":
			place.Entries++
			j.entries[q.ID] = true
		case owned:
			place.Notes++
		case !named && q.Repair == "" && !slices.Contains(j.Keep, q.ID) && j.mentions(formats.AppendContent(nil, q.Record.Key, q.Record.Value, q.Record.Headers)):
			f.unowned = append(f.unowned, q.ID)
		}
		return err
	})
	f.add(place)
	return err
}

func (j *job) surveyTable(stage *catalog.Stage, tables []*store.Table, f *findings) error {
	purge := erasure.Purge{Set: j.target, Write: func(_, _ []byte) {}, Pause: func() error { return nil }}
	purge.Erased = func(r *formats.Record) (bool, error) {
		owned, _, err := j.owns(r)
		return owned, err
	}
	for partition, t := range tables {
		if err := purge.Table(t); err != nil {
			return err
		}
		err := mirror.Queues(t, formats.Blocked, func(key []byte, head formats.Queue) error {
			if j.entries[head.ParkedBy] && !j.target.Key(key) {
				discard := formats.Repair{Action: formats.Discard, ID: head.ParkedBy, Row: key, Record: formats.Record{Value: []byte(formats.ErasedValue)}}
				f.releases = append(f.releases, &kgo.Record{Topic: catalog.RepairTopic(stage.Group), Partition: int32(partition), Value: discard.Encode()})
			}
			return nil
		})
		if err != nil {
			return err
		}
		err = t.Scan(nil, nil, func(key, _ []byte) bool {
			ordering := formats.OrderingKeyOf(key)
			_, _, isOrder := orderkey.Split(ordering)
			if window, ok := formats.WindowOf(ordering); ok {
				ordering, isOrder = []byte(window.Key), slices.Contains(stage.ByTenant, window.Aggregate)
			}
			if !isOrder && j.mentions(ordering) {
				f.foreign[stage.Table]++
			}
			return true
		})
		if err != nil {
			return err
		}
	}
	f.add(Place{Topic: stage.Table, Rows: purge.Rows, Waiting: purge.Entries})
	return nil
}

func (j *job) surveyRoutes(ctx context.Context, f *findings) error {
	topic, key := routing.TableTopic(j.records.Name), orderkey.Text([]byte(j.Tenant), []byte(j.Order))
	err := mirror.Whole(ctx, j.records.Cluster, topic, func(tables []*store.Table) (err error) {
		for partition := 0; partition < len(tables) && err == nil; partition++ {
			err = tables[partition].Scan(key, nil, func(found, _ []byte) bool {
				if j.Order == "" || bytes.Equal(found, key) {
					f.routes = append(f.routes, &kgo.Record{Topic: topic, Partition: int32(partition), Key: bytes.Clone(found)})
				}
				return j.Order == ""
			})
		}
		return err
	})
	f.add(Place{Topic: topic, Rows: int64(len(f.routes))})
	return err
}

// ownTopics returns the topics that only the pipeline has, but for those that the command prunes itself.
func (j *job) ownTopics(ctx context.Context) (topics []*kafka.Topic, err error) {
	var names []string
	for _, stage := range j.stages {
		for name, topic := range stage.Topics {
			if topic.Own && name != catalog.RepairTopic(stage.Group) && name != catalog.QuarantineTopic(j.records.Name) {
				names = append(names, name)
			}
		}
	}
	slices.SortFunc(names, strings.Compare)
	for _, name := range slices.Compact(names) {
		topic, err := j.records.Cluster.Describe(ctx, name)
		if err != nil {
			return nil, fmt.Errorf("read the pipeline's topics: %w", err)
		}
		topics = append(topics, topic)
	}
	return topics, nil
}

// unboundedTables returns the compacted topics for which Kafka promises no time.
func (j *job) unboundedTables(ctx context.Context) ([]*kafka.Topic, error) {
	topics, err := j.ownTopics(ctx)
	return slices.DeleteFunc(topics, func(t *kafka.Topic) bool {
		_, bounded := t.Duration(erasure.MaxLag)
		return bounded || !t.Compacted()
	}), err
}
