package pipeline

import (
	"cmp"
	"context"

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

func (st *Stage) beginBare(ctx context.Context) error {
	for _, topic := range st.startsAt() {
		placed, err := catalog.Point(st.config.Start).Place(ctx, st.cluster, st.group, st.topics[topic])
		if err != nil {
			return err
		}
		if placed {
			st.log.Info("the group has committed nothing, so it begins at --start", "group", st.group, "start", cmp.Or(st.config.Start, "oldest"))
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
