// Package audit accounts for every record of a pipeline's source. It shares no decisions with the stages: it
// notes where each record can be seen, joins those facts by source position, and then judges them by order.
// Both steps sort on disk.
package audit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sink"
)

// Config says what to audit. Only Brokers is required.
type Config struct {
	pipeline.Address
	Source  string        `placeholder:"TOPIC" help:"The pipeline's source. The audit refuses any other than the recorded one."`
	Applier string        `placeholder:"ID" help:"Audit only this applier's output. The default is every applier's."`
	Sink    sink.Config   `embed:"" group:"SQL output"`
	Orders  int           `placeholder:"N" help:"Most orders to list for each output, those with violations first (default: 100)."`
	TempDir string        `placeholder:"DIR" help:"Where to sort; it takes about 400 bytes per event. The default is the system's temporary directory."`
	Wait    time.Duration `default:"5s" help:"Longest time to let running stages finish the records that the source has when the audit begins."`
	// Progress, if set, hears what the audit is about to do.
	Progress func(step string) `kong:"-"`
}

// Run audits a pipeline, which may be running. Violations are in the report, and are not an error.
func Run(ctx context.Context, c Config) (*Report, error) {
	if c.Orders < 0 || c.Wait < 0 {
		return nil, errors.New("--orders and --wait must not be negative")
	}
	records, err := topology.Dial(ctx, c.Config, c.Pipeline())
	if err != nil {
		return nil, err
	}
	defer records.Cluster.Close()
	source, err := records.RequireSource()
	if errors.Is(err, catalog.ErrNoPipeline) {
		if report, errWorkers := c.onlyWorkers(ctx, records); report != nil || errWorkers != nil {
			return report, errWorkers
		}
	}
	if err != nil {
		return nil, err
	}
	if c.Source != "" && !slices.Contains(source.Routes(), c.Source) && !slices.Equal(source.Routes(), topology.SplitTopics(c.Source)) {
		return nil, fmt.Errorf("pipeline %q reads topic %s, not %q; check --source and --name", records.Name, source.Topic, c.Source)
	}
	appliers, err := c.appliers(ctx, records, source)
	if err != nil {
		return nil, err
	}
	report := &Report{Source: source.Topic}
	if routes := source.Routes(); len(routes) > 1 {
		report.Routes = routes
	}
	for _, applier := range appliers {
		output, err := c.audit(ctx, records, source, applier)
		if errors.Is(err, kafka.ErrGone) {
			return nil, fmt.Errorf("retention overtook the audit, so run it again: %w", err)
		} else if err != nil {
			return nil, err
		}
		report.Outputs = append(report.Outputs, *output)
		report.add(&output.Counts)
	}
	if report.Processors, err = c.processors(ctx, records); err != nil {
		return nil, err
	}
	if report.Workers, err = c.workers(ctx, records); err != nil {
		return nil, err
	}
	report.conclude()
	return report, nil
}

// appliers returns those to audit. One with no id stands for the rekey's own output, or for the lack of any.
func (c Config) appliers(ctx context.Context, records *topology.Catalog, source *topology.Source) ([]topology.Applier, error) {
	all, err := records.Appliers()
	if err != nil {
		return nil, err
	}
	chosen := slices.DeleteFunc(slices.Clone(all), func(a topology.Applier) bool { return c.Applier != "" && a.ID != c.Applier })
	if c.Applier != "" && len(chosen) == 0 {
		return nil, fmt.Errorf("pipeline %q has no applier %q; check --applier", records.Name, c.Applier)
	}
	if c.Sink.URL != "" {
		given := c.Sink.Allowing(c.AllowCleartextSecrets).ForReading(c.Sink.Mode)
		if _, err := sink.New(given); err != nil {
			return nil, err
		}
		found := false
		for _, applier := range chosen {
			reader, err := c.readerOf(ctx, applier, sink.Stream{})
			if err != nil {
				return nil, err
			}
			found = found || reader != nil || c.addressed(applier) != nil
		}
		if !found {
			return nil, fmt.Errorf("no applier delivers to %s, only to %v; give --sink and --sql-table as apply has them", given.Destination(), chosen)
		}
	}
	if source.Output != nil && source.Output.Settled && c.Applier == "" {
		chosen = slices.Insert(chosen, 0, source.Output.Applier())
	}
	if len(chosen) == 0 {
		return []topology.Applier{{}}, nil
	}
	return chosen, nil
}

func (c Config) audit(ctx context.Context, records *topology.Catalog, source *topology.Source, applier topology.Applier) (*Output, error) {
	parser, err := source.Schema.Parser()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(c.TempDir, "orderly-audit-")
	if err != nil {
		return nil, fmt.Errorf("--temp-dir: %w", err)
	}
	defer os.RemoveAll(dir)
	names, err := newNames(dir)
	if err != nil {
		return nil, err
	}
	defer names.close()
	p := &pass{
		Config: c, records: records, classes: map[string]uint16{}, cluster: records.Cluster, source: source, parser: parser, applier: applier, dir: dir, names: names,
		byOrigin: newSorter(dir, originOf, withinOrigin), byOrder: newSorter(dir, orderOf, withinOrder), byKey: newSorter(dir, keyOf, withinKey),
		report: Output{Applier: applier.ID, Needs: []string{}, Notes: []string{}},
	}
	for _, topic := range source.Routes() {
		p.routes = append(p.routes, route{topic: topic, retired: topic == source.Retired})
	}
	defer p.byOrigin.close()
	defer p.byOrder.close()
	defer p.byKey.close()
	defer p.closeColumns()
	for _, step := range []func(context.Context) error{p.begin, p.readErasures, p.gather, p.join, p.judge} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	p.needOutcomes()
	p.noteMisspellings()
	return &p.report, nil
}

// noteMisspellings points out flags that match no event. The output then agrees with them, and may still not be what was meant.
func (p *pass) noteMisspellings() {
	if p.report.LeftOut > 0 && p.report.Delivered == 0 {
		p.note("--types has left out %d events, and none was delivered; check its spelling", p.report.LeftOut)
	}
	if p.columns != nil {
		for _, column := range p.table.NeverSet() {
			p.note("no event has the field of --sql-column %s; check its spelling", column)
		}
	}
}
