package work

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
)

// claim records the topic of a team's jobs, or refuses a second one. A team has one set of keys and one repair topic,
// so a job of one topic could be skipped for the key of another's, or be run by its workers. A migration's two
// topics have the same jobs.
func (r *runner) claim(ctx context.Context, m *Migration) error {
	same := []string{r.Source}
	if m != nil && (r.Source == m.Source || r.Source == m.WorkTopic) {
		same = []string{m.Source, m.WorkTopic}
	}
	type source struct {
		Topic string `json:"topic"`
	}
	_, err := kafka.Update(ctx, r.records.Settings, catalog.StageKey(r.Stage(), "source"), func(old *source) (*source, error) {
		if old == nil {
			return &source{same[0]}, nil
		} else if slices.Contains(same, old.Topic) {
			return old, nil
		}
		return nil, fmt.Errorf("group %s has the jobs of %s, and those of %s would share their keys and retries; use another --group",
			r.Group, old.Topic, r.Source)
	})
	return err
}

// sameNamedGroups returns the other pipelines that have workers in a group of this name, among the topics that it may see.
func (t Team) sameNamedGroups(ctx context.Context, cluster *kafka.Cluster) (names []string) {
	topics, _ := cluster.Admin.ListTopics(ctx)
	for _, topic := range topics.Names() {
		name, found := strings.CutSuffix(topic, strings.TrimPrefix(t.receiptsTopic(), t.Pipeline()))
		if found && name != t.Pipeline() {
			names = append(names, name)
		}
	}
	return names
}

// rivals looks for workers that read the source in the same group under another pipeline's name. Each side would find
// no receipt for the other's jobs, and run them again. It sees only the topics that it may read.
func (in *inspection) rivals(ctx context.Context) {
	started := func(name string) bool {
		team := in.Team
		team.Name = name
		records, err := catalog.Open(ctx, in.cluster, name)
		return err == nil && records.Settings.Has(team.baselineKey(in.Source))
	}
	for _, name := range in.sameNamedGroups(ctx, in.cluster) {
		if !started(name) {
			continue
		}
		level := Problem
		if started(in.Pipeline()) {
			level = Warning // or neither side could start again
		}
		in.add("group "+in.Group, false, level, fmt.Sprintf("it reads %s for pipeline %s, and under two names each job runs twice", in.Source, name),
			fmt.Sprintf("give every worker --name %s, or use another --group", name))
	}
}
