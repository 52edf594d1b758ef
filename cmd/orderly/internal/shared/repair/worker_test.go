package repair_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/repair"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/testenv"
)

func TestAWorkersEntries(t *testing.T) {
	r := newRig(t)
	var c work.Config
	c.Address, c.Logger = r.Config.Address, slog.New(slog.NewTextHandler(t.Output(), nil))
	c.Group, c.Source = c.Name+"-g", c.Name+".jobs"
	finish := make(chan struct{})
	c.Handler = func(_ context.Context, j *work.Job) error {
		if string(j.Value) != "corrected" {
			return fault.Permanent("declined", errors.New("no"))
		}
		<-finish
		return nil
	}
	r.CreateTopic(c.Source, 1, nil)
	r.Produce(&kgo.Record{Topic: c.Source, Value: []byte("bad")})
	ctx, stop := context.WithCancel(t.Context())
	w, err := c.Open(ctx)
	if err != nil {
		t.Fatal(err)
	}
	result := make(chan error)
	go func() { result <- w.Run(ctx) }()
	defer func() {
		close(finish)
		stop()
		if err := <-result; err != nil {
			t.Error(err)
		}
	}()
	quarantine := catalog.QuarantineTopic(c.Name)
	testenv.Eventually(t, "the entry, and a member for repairs", func() bool {
		groups, err := r.Admin.DescribeShareGroups(ctx, c.Stage())
		return err == nil && len(groups[c.Stage()].Members) > 0 && len(r.Read(quarantine)) > 0
	})
	r.Produce(r.Read(quarantine)[0]) // as after a crash
	id := r.entry("")
	if got := answer[[]repair.Result](r, cli.Done, "corrected", "quarantine replay --wait 1m --payload - "+id); len(got) != 1 || got[0].Outcome != "taken" {
		t.Errorf("a job that is still running has the outcome %+v", got)
	}

	for _, reason := range []string{reasons.Unreadable, reasons.Deleted} {
		empty := formats.Quarantined{ID: reason, Stage: c.Stage(), Reason: reason}
		part := empty.Encode(1 << 20)[0]
		r.Produce(&kgo.Record{Topic: quarantine, Key: part.Key, Value: part.Value, Headers: part.Headers})
		r.run(cli.Failed, "", "quarantine replay --all", "empty job")
		r.run(cli.Done, "", "quarantine discard --all --wait 1m", "done")
	}
}
