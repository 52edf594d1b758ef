package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/orderly/orderly/internal/catalog"
)

// startsAt returns the inputs that Config.Start applies to.
func (st *Stage) startsAt() (topics []string) {
	for _, in := range st.inputs[:st.repairs()] {
		if in.Start == nil && !st.owns(in.Topic) {
			topics = append(topics, in.Topic)
		}
	}
	return topics
}

func (st *Stage) checkBegin(ctx context.Context) error {
	for _, topic := range st.startsAt() {
		if err := st.catalog.CheckBegin(ctx, st.group, st.topics[topic], catalog.Point(st.config.Start)); err != nil {
			return err
		}
	}
	return nil
}

// begin records where the stage begins. Each session then gives its own partitions their first offsets.
func (st *Stage) begin(ctx context.Context) error {
	start := catalog.Point(st.config.Start)
	for _, topic := range st.startsAt() {
		began, err := st.catalog.Begin(ctx, st.group, st.topics[topic], start)
		if err != nil {
			return err
		}
		if began != nil && start != "" && start != began.Start {
			st.log.Warn("--start is ignored after the first commit", "group", st.group, "began", began.Start)
		}
	}
	return nil
}

// beginBare is begin for a stage whose offsets are its only record in Kafka. A file in its directory has the start
// that it was given, so that it does not begin there again when Kafka has expired them.
func (st *Stage) beginBare(ctx context.Context, dir string) error {
	start := catalog.Point(st.config.Start)
	for _, name := range st.startsAt() {
		topic := st.topics[name]
		path := filepath.Join(dir, "start-"+topic.HexID())
		committed, err := st.cluster.CommittedIn(ctx, st.group, topic)
		if err != nil {
			return err
		}
		earlier, _ := os.ReadFile(path) // a new directory has none
		if len(committed) == 0 && start != "" && string(earlier) == name+" "+string(start) {
			return fmt.Errorf("the offsets of group %s for %s are gone, most likely because it was stopped for longer than offsets.retention.minutes, "+
				"and --start %s would skip or repeat records. Give --start time:TIME, with the time that it stopped; or to begin anew, delete %s",
				st.group, name, start, path)
		}
		placed, err := start.Place(ctx, st.cluster, st.group, topic)
		if err != nil {
			return err
		}
		if placed {
			st.log.Info("the group has committed nothing, so it begins at --start", "group", st.group, "start", cmp.Or(start, "oldest"))
		}
		if err := os.WriteFile(path, []byte(name+" "+string(start)), 0o600); err != nil {
			return fmt.Errorf("--state-dir: %w", err)
		}
	}
	return nil
}

// beginnings returns, by topic, the records of where the stage began.
func (st *Stage) beginnings() (map[string]*catalog.Began, error) {
	if st.config.Bare {
		return nil, nil
	}
	records := map[string]*catalog.Began{}
	for _, topic := range st.startsAt() {
		began, err := st.catalog.Began(st.group, topic)
		if err != nil {
			return nil, err
		}
		records[topic] = began
	}
	return records, nil
}

func (st *Stage) beforeRead(ctx context.Context) error {
	for _, hook := range []func(context.Context) error{st.config.Guard, st.config.BeforeRead} {
		if hook == nil {
			continue
		}
		if err := hook(ctx); err != nil {
			return err
		}
	}
	return nil
}
