package pipeline

import (
	"context"
	"time"
)

// restorePosition gives the group back its offsets, if Kafka has expired them while the stage was stopped.
func (st *Stage) restorePosition(ctx context.Context) error {
	restored, err := st.catalog.RestorePosition(ctx, st.group, st.subscribed())
	if restored > 0 {
		st.log.Info("the group's offsets had expired, and were restored from the pipeline's copy", "group", st.group, "partitions", restored)
	}
	return err
}

// keepPosition copies the group's offsets, if this was its last instance to stop.
func (st *Stage) keepPosition() {
	if st.config.Bare {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	stage, err := st.catalog.Stage(st.group)
	if err == nil && stage != nil {
		err = st.catalog.KeepPosition(ctx, stage)
	}
	if err != nil {
		st.log.Warn("cannot keep a copy of the group's offsets, for when Kafka expires them", "group", st.group, "error", err)
	}
}

// keepOthersPositions does the same for the pipeline's stages that were killed.
func (st *Stage) keepOthersPositions(ctx context.Context) {
	stages, _ := st.catalog.Stages() // the stage that cannot read its own record says so
	for _, stage := range stages {
		if stage.Group == st.group {
			continue
		}
		if err := st.catalog.KeepPosition(ctx, stage); err != nil {
			st.log.Debug("cannot keep a copy of another stage's offsets", "group", stage.Group, "error", err)
		}
	}
}
