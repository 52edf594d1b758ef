package repair_test

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/repair"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/test/stagetest"
)

// spoolWatcher takes an answer, and notes whether the command had files in a directory meanwhile.
type spoolWatcher struct {
	bytes.Buffer
	dir     string
	spooled bool
}

func (w *spoolWatcher) Write(p []byte) (int, error) {
	files, _ := os.ReadDir(w.dir)
	w.spooled = w.spooled || len(files) > 0
	return w.Buffer.Write(p)
}

func TestMoreEntriesThanFitInMemory(t *testing.T) {
	const entries = 10_500
	r := rig{stagetest.New(t, 2)}
	var records []*kgo.Record
	for i := range entries {
		records = append(records, r.Raw(fmt.Sprint("t", i%7), fmt.Sprintf(`{"tenant_id":"t","id":"o%d","version":%d,"pad":"%800d"}`, i%7, i/7+1, 0)))
	}
	r.Produce(append(records, r.Raw("t1", "{"))...)
	r.Start(r.Rekey()).Drain().Stop()

	out := &spoolWatcher{dir: t.TempDir()}
	t.Setenv("TMPDIR", out.dir)
	program := cli.Program[commands]{Name: "orderly", Command: new(commands)}
	status := program.Run(t.Context(), append([]string{"quarantine", "show", "--since", "1h"}, r.Flags()...), &cli.IO{Out: out, Err: t.Output()})
	left, _ := os.ReadDir(out.dir)
	if shown := strings.Count(out.String(), "\nvalue "); status != cli.Done || shown != entries+1 || !out.spooled || len(left) > 0 {
		t.Errorf("status %d and %d entries; spooled: %v, with %d files left", status, shown, out.spooled, len(left))
	}

	// The one that cannot be replayed stops them all, whichever batch it is in.
	config := r.Rekey()
	config.Events.OrderField = "order_id,id"
	stages := r.Start(config, r.Apply())
	if out := r.run(cli.Failed, "", "quarantine replay --all", "none was sent"); strings.Count(out, "not_sent") != entries {
		t.Error("some repairs were sent")
	}
	results := answer[[]repair.Result](r, cli.Done, "", "quarantine replay --reason order_id_missing --wait 2m")
	stages.Drain()
	if delivered := len(r.Read(r.Output)); len(results) != entries || delivered != entries {
		t.Errorf("%d results, and %d delivered", len(results), delivered)
	}
}
