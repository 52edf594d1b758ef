package erase_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/testenv"
	"github.com/orderly/orderly/test/worktest"
)

func TestMain(m *testing.M) { worktest.Main(m, applyInPlace) }

// applyInPlace is a stage in a process of its own.
func applyInPlace() {
	config := pipeline.Config{StateDir: os.Args[3]}
	config.Brokers, config.Name = strings.Split(os.Args[1], ","), os.Args[2]
	to := applier(config, os.Args[4])
	to.InPlace.Source, to.InPlace.Start = os.Args[5], "oldest"
	group, err := to.Open(context.Background())
	if err == nil {
		err = group.Run(context.Background())
	}
	fmt.Fprintln(os.Stderr, err)
}

// cutAt has the broker drop the nth request of a kind from now on, once cut has returned. Zero drops none.
func (r *rig) cutAt(key kmsg.Key, n *atomic.Int32, cut func()) {
	r.Fake.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		r.Fake.KeepControl()
		if n.Add(-1) != 0 {
			return nil, nil, false
		}
		cut()
		return nil, io.EOF, true
	})
}

func TestAStageThatIsKilledInAnErasureFinishesIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.Embedded(t))
	var child atomic.Pointer[worktest.Child]
	spawn := func() {
		child.Store(worktest.Spawn(t, strings.Join(r.Conn.Brokers, ","), r.Config.Name, filepath.Join(r.dirs, "a"), r.url, r.Source))
	}
	spawn()
	r.shop()
	// These deletions take several transactions.
	for order := range 3000 {
		r.Client.Produce(t.Context(), r.Event(gone, fmt.Sprint(order, strings.Repeat("x", 400)), 2), nil)
	}
	r.must(r.Client.Flush(t.Context()))
	r.Produce(r.event(gone, "last", 1, ""))
	testenv.Eventually(t, "the rows", func() bool { return len(r.rows(gone+"-last")) > 0 })
	whole := len(r.rows(gone))
	child.Load().Crash()
	r.run(cli.Findings, "", "erase --yes --wait 0s --tenant "+gone, "not done")

	var commits atomic.Int32
	commits.Store(2)
	r.cutAt(kmsg.EndTxn, &commits, func() { child.Load().Crash() })
	spawn()
	testenv.Eventually(t, "the kill", child.Load().Ended)
	if left := len(r.rows(gone)); left == 0 || left >= whole {
		t.Fatalf("%d of %d rows are left, so the kill was not in the middle", left, whole)
	}
	spawn()
	r.erase("--tenant " + gone)
	r.wantErased(gone)
	r.wantOthersUntouched()
	r.wantSoundAudit()
}

func TestACommandThatIsCutShortLosesNoOtherEntry(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.Embedded(t))
	r.inPlace = true
	r.start("a")
	r.shop()
	entries := r.entries(kept)
	for n := int32(1); n <= 2; n++ { // in the quarantine, and in the repairs
		ctx, cancel := context.WithCancel(t.Context())
		var deletions atomic.Int32
		deletions.Store(n)
		r.cutAt(kmsg.DeleteRecords, &deletions, cancel)
		var out bytes.Buffer
		args := append([]string{"erase", "--yes", "--tenant", gone}, r.Flags()...)
		status := cli.Program[commands]{Name: "orderly", Command: new(commands)}.Run(ctx, args, &cli.IO{Out: &out, Err: &out})
		if status == cli.Done || ctx.Err() == nil {
			t.Fatalf("status %d, though it was to be cut short: %s", status, &out)
		}
		if listed := r.run(cli.Findings, "", "quarantine list --tenant "+kept).Out; strings.Count(listed, kept+"-parked") != 1 {
			t.Errorf("the parked order's entry is not listed once: %s", listed)
		}
		r.wantSoundAudit()
	}
	r.erase("--tenant " + gone)
	r.wantErased(gone)
	if now := r.entries(kept); !slices.Equal(now, entries) {
		t.Errorf("the other tenant's entries were %q, and are %q", entries, now)
	}
	r.wantOthersUntouched()
	r.wantSoundAudit()
}
