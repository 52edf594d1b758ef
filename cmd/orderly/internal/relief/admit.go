// Package relief is the commands of an incident and a migration: admit, handback and route.
package relief

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
)

// Admit changes an applier's limits while it runs, and shows them.
type Admit struct {
	pipeline.Address
	ID           string            `default:"main" help:"The applier's id."`
	Quota        map[string]string `mapsep:"none" placeholder:"TENANT=RATE" help:"Events per second for a tenant; 0 pauses it, and off lifts the quota."`
	DefaultQuota string            `placeholder:"RATE" help:"Events per second for each tenant that has no quota of its own, or off."`
	Delay        map[string]string `mapsep:"none" placeholder:"TYPE=DURATION" help:"Let events of a low-priority type wait, or off."`
	Coalesce     map[string]string `mapsep:"none" placeholder:"TYPE=DURATION" help:"Let events of a type wait this long, and drop one that the next of its order replaces; or off."`
	JSON         bool              `help:"Answer in JSON."`
}

// parseRate returns nil for off.
func parseRate(text string) (*float64, error) {
	if text == "off" {
		return nil, nil
	}
	perSecond, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(perSecond) || perSecond < 0 || perSecond > 1e9 {
		return nil, fmt.Errorf("%q is not a rate from 0 to 1000000000, or off", text)
	}
	return &perSecond, nil
}

func formatRate(perSecond float64) string { return strconv.FormatFloat(perSecond, 'f', -1, 64) + "/s" }

// apply makes the changes, or says which cannot be read.
func (a *Admit) apply(limits *topology.Admission) error {
	for tenant, text := range a.Quota {
		perSecond, err := parseRate(text)
		if err != nil {
			return fmt.Errorf("--quota %q: %w", tenant, err)
		}
		delete(limits.Quotas, tenant)
		if perSecond != nil {
			limits.Quotas[tenant] = *perSecond
		}
	}
	if a.DefaultQuota != "" {
		var err error
		if limits.DefaultQuota, err = parseRate(a.DefaultQuota); err != nil {
			return fmt.Errorf("--default-quota: %w", err)
		}
	}
	for flag, texts := range map[string]map[string]string{"--delay": a.Delay, "--coalesce": a.Coalesce} {
		for kind, text := range texts {
			wait, err := time.ParseDuration(text)
			if kind == "" || text != "off" && (err != nil || wait <= 0) {
				return fmt.Errorf("%s %q: give a type, and a duration such as 30s or off, not %q", flag, kind, text)
			}
			switch {
			case flag == "--delay":
				limits.Delays[kind] = wait
			case wait > 0:
				limits.Coalesce[kind] = wait
				delete(limits.Lifted, kind)
			case limits.Coalesce[kind] > 0:
				limits.Coalesce[kind], limits.Lifted[kind] = 0, time.Now()
			}
		}
	}
	maps.DeleteFunc(limits.Delays, func(_ string, wait time.Duration) bool { return wait == 0 })
	return nil
}

// Run runs the command.
func (a *Admit) Run(ctx context.Context, streams *cli.IO) error {
	records, err := topology.Dial(ctx, a.Config, a.Pipeline())
	if err != nil {
		return err
	}
	defer records.Cluster.Close()
	appliers, err := records.Appliers()
	if err != nil {
		return err
	} else if !slices.ContainsFunc(appliers, func(applier topology.Applier) bool { return applier.ID == a.ID }) {
		return fmt.Errorf("pipeline %q has no applier %q; check --id", records.Name, a.ID)
	}
	limits, err := records.Admission(a.ID)
	if err != nil {
		return err
	}
	if err := a.apply(limits); err != nil {
		return cli.Usage(err)
	}
	if len(a.Quota)+len(a.DefaultQuota)+len(a.Delay)+len(a.Coalesce) > 0 {
		if limits, err = records.ChangeAdmission(ctx, a.ID, func(limits *topology.Admission) { _ = a.apply(limits) }); err != nil { // checked above
			return err
		}
	}
	for _, other := range appliers {
		if other.ID != a.ID {
			fmt.Fprintf(streams.Err, "These limits are those of applier %q. Applier %q has its own, which --id chooses.\n", a.ID, other.ID)
		}
	}
	limited := slices.DeleteFunc(slices.Collect(maps.Keys(a.Quota)), func(tenant string) bool { return a.Quota[tenant] == "off" })
	if len(limited) > 0 {
		streams.Progress("looking for the tenants")
		warnOfUnseen(ctx, streams.Err, records, limited)
		streams.Progress("")
	}
	if a.JSON {
		return cli.JSON(streams, limits)
	}
	rows := [][]string{{"LIMIT", "ON", "VALUE"}}
	for _, tenant := range slices.Sorted(maps.Keys(limits.Quotas)) {
		rows = append(rows, []string{"quota", tenant, formatRate(limits.Quotas[tenant])})
	}
	if limits.DefaultQuota != nil {
		rows = append(rows, []string{"default quota", "each other tenant", formatRate(*limits.DefaultQuota)})
	}
	for i, waits := range []map[string]time.Duration{limits.Delays, limits.Coalesce} {
		for _, kind := range slices.Sorted(maps.Keys(waits)) {
			if waits[kind] > 0 {
				rows = append(rows, []string{[]string{"delay", "coalesce"}[i], kind, waits[kind].String()})
			}
		}
	}
	return streams.Table(rows)
}
