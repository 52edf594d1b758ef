package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"

	"github.com/orderly/orderly/test/servers"
)

var upsertLine = regexp.MustCompile(`(?m)^Benchmark\w+/(\S+)/(postgres|per-row-x\d+)\S*\s+(\d+)\s+([\d.]+) ns/op`)

func postgres(ctx context.Context, r *rig) error { return upserts(ctx, r, "Upsert") }

func columns(ctx context.Context, r *rig) error { return upserts(ctx, r, "Columns") }

// upserts runs one of the sink's own benchmarks, which has the per-row baselines, and
// compares the sink with the faster of them.
func upserts(ctx context.Context, r *rig, benchmark string) (err error) {
	server, err := servers.StartPostgres(ctx, "")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	cmd := exec.CommandContext(ctx, "go", "test", "./processors/sink", "-run=^$", fmt.Sprintf("-bench=%s///postgres|%[1]s///per-row", benchmark),
		fmt.Sprintf("-benchtime=%dx", r.standard(200_000).Events), fmt.Sprint("-count=", r.Runs))
	cmd.Dir, cmd.Env = r.root, append(os.Environ(), servers.PostgresVariable+"="+server.URL())
	out, err := cmd.CombinedOutput()
	lines := upsertLine.FindAllStringSubmatch(string(out), -1)
	if err != nil || len(lines) == 0 {
		return errors.Join(fmt.Errorf("the sink's benchmark gave no result:\n%s", out), err)
	}

	type key struct{ shape, writer string }
	var keys []key
	runs := map[key][]figures{}
	for _, line := range lines {
		events, eventsErr := strconv.ParseFloat(line[3], 64)
		nanos, nanosErr := strconv.ParseFloat(line[4], 64)
		if err := errors.Join(eventsErr, nanosErr); err != nil {
			return err
		}
		k := key{line[1], line[2]}
		keys = append(keys, k)
		runs[k] = append(runs[k], figures{count: events, perSecond: 1e9 / nanos})
	}
	keys = slices.Compact(keys)
	baseline := map[string]float64{}
	for _, k := range keys {
		if k.writer != "postgres" {
			baseline[k.shape] = max(baseline[k.shape], r.report.add(k.shape, k.writer, runs[k]).of(perSecond))
		}
	}
	for _, k := range keys {
		if k.writer == "postgres" {
			sink := r.report.add(k.shape, "Orderly", runs[k]).of(perSecond)
			r.report.atLeast(k.shape+": events/s, times the faster baseline's", sink/baseline[k.shape], 2)
		}
	}
	return nil
}
