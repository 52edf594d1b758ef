// Package erase is `orderly erase`: it removes an order's or a tenant's data from a running pipeline.
package erase

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/sharegroup"
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
)

// Command erases an order or a tenant.
type Command struct {
	pipeline.Address
	Tenant        string        `placeholder:"ID" help:"The tenant. Leave it out only if the pipeline has --tenant-field none."`
	Order         string        `placeholder:"ID" help:"Erase only this order. The default is the whole tenant."`
	Entry         []string      `placeholder:"ID" help:"Also erase these quarantine entries, whose records are too damaged to name their order."`
	Keep          []string      `placeholder:"ID" help:"These entries have the id in their bytes, but are someone else's."`
	Unseen        bool          `help:"Erase it even if the tables and the quarantine have nothing of it."`
	CompactWithin time.Duration `default:"24h" help:"The max.compaction.lag.ms for tables that have none. Without one, Kafka promises no time."`
	Wait          time.Duration `default:"2m" help:"How long to wait for the stages."`
	DryRun        bool          `help:"Show what would be removed, and change nothing."`
	Yes           bool          `help:"Do not ask."`
	JSON          bool          `name:"json" help:"Answer in JSON."`
}

// job is one run of the command.
type job struct {
	*Command
	streams *cli.IO
	records *topology.Catalog
	// source is nil in a pipeline that has only workers.
	source *topology.Source
	owners *topology.Attribution
	// target has only what this run erases.
	target *erasure.Set
	// stages have tables, and workers do not.
	stages, workers []*catalog.Stage
	// entries are the ids of the quarantine entries to remove.
	entries map[string]bool
	report  Report
}

// Run runs the command.
func (c *Command) Run(ctx context.Context, streams *cli.IO) error {
	if c.Tenant == "" && c.Order == "" {
		return cli.Usage(errors.New("give --tenant, and for one order also --order"))
	} else if c.CompactWithin < time.Second || c.Wait < 0 {
		return cli.Usage(errors.New("--compact-within must be at least 1s, and --wait must not be negative"))
	}
	records, err := topology.Dial(ctx, c.Config, c.Pipeline())
	if err != nil {
		return err
	}
	defer records.Cluster.Close()
	j := &job{Command: c, streams: streams, records: records, entries: map[string]bool{}}
	if err := j.open(); err != nil {
		return err
	}
	found, err := j.survey(ctx)
	if err != nil {
		return fmt.Errorf("nothing was erased: %w", err)
	}
	j.report.Found = append(j.report.Found, found.places...)
	if err := j.refuseUnseen(found); err != nil {
		return err
	}
	unbounded, err := j.unboundedTables(ctx)
	if err == nil {
		err = j.showPlan(found, unbounded)
	}
	switch {
	case err != nil:
		return err
	case c.DryRun && c.JSON:
		return cli.JSON(streams, j.report)
	case c.DryRun:
		return nil
	case !c.Yes && !streams.Confirm("This cannot be undone, and every later event of "+j.subject()+" will be dropped.", "yes"):
		return errors.New("nothing was erased; answer yes, or give --yes")
	}
	if err := j.erase(ctx, unbounded, found); err != nil {
		return fmt.Errorf("the erasure is not complete, and running the same command again is safe: %w", err)
	}
	return j.showReport()
}

// refuseUnseen keeps a misspelt id from getting a receipt while the customer's data stays. Workers have no table to tell by.
func (j *job) refuseUnseen(found *findings) error {
	if j.Unseen || len(found.places)+len(found.unowned) > 0 || len(j.stages) == 0 {
		return nil
	}
	erased, err := erasure.Load(j.records.Settings)
	if err != nil || erased.Has([]byte(j.Tenant), []byte(j.Order)) {
		return err
	}
	return fmt.Errorf("nothing was erased: the tables and the quarantine have nothing of %s, and it has not been erased before. "+
		"Check the spelling; if it is right, give --unseen", j.subject())
}

func (j *job) subject() string {
	switch {
	case j.Order == "":
		return "tenant " + strconv.Quote(j.Tenant)
	case j.Tenant == "":
		return "order " + strconv.Quote(j.Order)
	}
	return fmt.Sprintf("order %q of tenant %q", j.Order, j.Tenant)
}

func (j *job) open() (err error) {
	j.report = Report{Found: []Place{}, Streams: []Stream{}, Pending: []string{}, NotErased: []string{}}
	if j.owners, err = j.records.Attribution(); err != nil {
		return err
	}
	if err := j.readStages(); err != nil || len(j.workers) > 0 && len(j.owners.Sources) == 0 {
		return err
	}
	if j.source, err = j.records.RequireSource(); err != nil {
		return err
	}
	parser, err := j.source.Schema.Parser()
	if err != nil {
		return err
	}
	switch tenants := parser.TenantField != codecs.None; {
	case tenants && j.Tenant == "":
		return cli.Usage(errors.New("--tenant is required, since two tenants can have the same order id"))
	case !tenants && j.Tenant != "":
		return cli.Usage(errors.New("the pipeline has --tenant-field none; give only --order"))
	}
	return nil
}

func (j *job) readStages() error {
	stages, err := j.records.Stages()
	j.stages, j.workers, j.target = nil, nil, erasure.Of(j.Tenant, j.Order)
	for _, stage := range stages {
		if _, ok := sharegroup.Of(j.records.Name, stage); ok {
			j.workers = append(j.workers, stage)
		} else {
			j.stages, j.target = append(j.stages, stage), j.target.WithAggregates(stage.ByTenant)
		}
	}
	return err
}

// erase takes the steps in an order that can be cut short and begun again at any point.
func (j *job) erase(ctx context.Context, unbounded []*kafka.Topic, planned *findings) error {
	for _, table := range unbounded {
		err := j.records.Cluster.Configure(ctx, table.Name, erasure.MaxLag, strconv.FormatInt(j.CompactWithin.Milliseconds(), 10))
		if err != nil {
			j.pending("%v; until it is set, Kafka may keep the deleted rows", err)
		}
	}
	if err := j.record(ctx, planned); err != nil {
		return err
	}
	patience, cancel := context.WithTimeout(ctx, j.Wait)
	defer cancel()
	defer j.streams.Progress("")
	retain, err := j.awaitStages(ctx, patience)
	if err != nil {
		return err
	}
	if err := j.awaitWorkers(ctx, patience); err != nil {
		return err
	}
	// Stages that have confirmed write nothing more of it.
	found, err := j.survey(ctx)
	if err != nil {
		return err
	}
	if err := j.removeTheRest(ctx, patience, found); err != nil {
		return err
	}
	if err := j.awaitWorkersTrim(ctx, patience); err != nil {
		return err
	}
	if found, err = j.survey(ctx); err != nil {
		return err
	}
	for _, place := range found.places {
		j.pending("%s still has %s", place.Topic, place.what())
	}
	for _, id := range found.unowned {
		j.pending("quarantine entry %s names no order, but has the id in its bytes; look with `orderly quarantine show %[1]s`, and give --entry %[1]s or --keep %[1]s", id)
	}
	if err := j.forecast(ctx, patience, retain); err != nil {
		return err
	}
	return j.listNotErased(ctx, found)
}

// record tells the stages. If it has done so before and a table still has rows, they go through their tables again.
func (j *job) record(ctx context.Context, planned *findings) error {
	settings := j.records.Settings
	before := erasure.Count(settings)
	if err := erasure.Add(ctx, settings, j.Tenant, j.Order); err != nil {
		return err
	}
	inTable := func(p Place) bool { return p.Rows+p.Waiting > 0 }
	if erasure.Count(settings) == before && slices.ContainsFunc(planned.places, inTable) {
		return erasure.Repeat(ctx, settings)
	}
	return nil
}

func (j *job) pending(format string, args ...any) {
	j.report.Pending = append(j.report.Pending, fmt.Sprintf(format, args...))
}
