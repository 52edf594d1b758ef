package apply

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sink"
)

// scopeOf returns a scope of idempotency keys. No pipeline's name, which is the scope in stored format 1, has a #.
func scopeOf(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("#%x", sum[:12])
}

func (c Config) toDatabase() bool { return c.Custom == nil && c.ToTopic == "" && c.Sink.SQL() }

// destination returns the applier's record as far as the flags give it.
func (c Config) destination() topology.Applier {
	switch {
	case c.Custom != nil:
		return topology.Applier{ID: c.id(), Sink: "custom:" + c.CustomName}
	case c.ToTopic != "":
		return topology.Applier{ID: c.id(), Topic: c.ToTopic, OutputKey: cmp.Or(c.OutputKey, KeyOrder)}
	default:
		return topology.Applier{ID: c.id(), Sink: c.Sink.Destination()}
	}
}

// sameAddress reports whether the flags name a recorded destination.
func (c Config) sameAddress(recorded *topology.Applier) bool {
	if recorded == nil {
		return false
	} else if c.Custom == nil && c.ToTopic == "" {
		return c.Sink.Matches(recorded.Sink)
	}
	want := c.destination()
	return want.Sink == recorded.Sink && want.Topic == recorded.Topic && want.OutputKey == recorded.OutputKey
}

// openTarget checks the destination, opens it and records it. A wrong one is refused before it is touched.
func (c *Config) openTarget(ctx context.Context, group *pipeline.Group, records *topology.Catalog, source *ingest.Source) (target, error) {
	past, err := c.readHistory(ctx, records)
	if err != nil {
		return target{}, err
	}
	if c.ToTopic != "" {
		stage := topology.Candidate{Group: topology.ApplyGroup(records.Name, c.id()), Topic: c.ToTopic, Key: c.OutputKey, Share: c.Sink.Share, Log: c.logger()}
		if _, err := records.AdmitOutput(ctx, stage); err != nil {
			return target{}, err
		}
	}
	if err := cmp.Or(c.checkMove(past), c.checkDeletes(past)); err != nil {
		return target{}, err
	}
	applier := c.destination()
	applier.Filters = c.filters(past)
	if c.ToTopic != "" {
		return target{Topic: applier.Topic, OutputKey: applier.OutputKey, Versions: source.Versions, content: c.content(source)}, records.RecordApplier(ctx, applier)
	}
	if !c.toDatabase() && !past.delivered && !c.sameAddress(past.recorded) {
		if err := c.meetEndpoint(ctx, records, &past); err != nil {
			return target{}, err
		}
	}
	to, err := c.openSink(ctx, group, records.Cluster, source, past)
	if err != nil {
		return to, err
	}
	applier.Keys, applier.Journal, applier.Unlisted = to.tracker.keys, to.Journal, past.unlistedUntil()
	if c.Sink.Mapped() {
		applier.Mapping, applier.Filled = new(topology.Mapping(c.Sink.Mapping)), to.filled
	}
	if c.sendsJSON(source) != source.JSON() {
		applier.Payload = cmp.Or(c.Sink.Payload, sink.JSON)
	}
	if to.tracker.database != nil {
		applier.Claim = to.tracker.database.Claim().ID
	}
	return to, records.RecordApplier(ctx, applier)
}

func (c Config) input() string {
	return cmp.Or(c.InPlace.Source, c.released, topology.SequencedTopic(c.Stage.Pipeline()))
}

// filters returns the record of the applier's --types. Those under which it has delivered stay in it.
func (c Config) filters(past history) []topology.TypeFilter {
	var earlier []topology.TypeFilter
	if past.delivered {
		earlier = past.recorded.Filters
	}
	if past.delivered && earlier == nil && len(c.Types) > 0 {
		earlier = []topology.TypeFilter{{}}
	}
	return topology.WithTypes(earlier, c.Types, time.Now())
}

// checkMove refuses another destination than the one that has the applier's events. A database answers for itself.
func (c Config) checkMove(past history) error {
	recorded, want := past.recorded, c.destination()
	if !past.delivered || c.sameAddress(recorded) || c.toDatabase() && recorded.Claim != "" {
		return nil
	}
	movable := want.Sink != "" && kindOf(want.Sink) == kindOf(recorded.Sink)
	if movable && c.Moved {
		return nil
	}
	advice := fmt.Sprintf("For a destination that has none of its events, use another --id, or start over with `orderly reset --applier %s`", want.ID)
	if movable {
		advice = "If that is the same destination at a new address, add --moved. " + advice
	}
	return fmt.Errorf("applier %q has delivered to %v, and not to %v. %s", want.ID, recorded, want, advice)
}

// checkDeletes refuses flags under which the deletes that were asked for would leave their rows in place.
func (c Config) checkDeletes(past history) error {
	deletes := c.Sink.Mapping.Deletes
	for _, kind := range deletes {
		if len(c.Types) > 0 && kind != codecs.None && !slices.Contains(c.Types, kind) {
			return fmt.Errorf("--sql-delete has the type %q, which --types leaves out; add it to --types", kind)
		}
	}
	if len(deletes) > 0 || !c.Sink.Mapped() || !past.delivered || past.recorded.Mapping == nil || len(past.recorded.Mapping.Deletes) == 0 {
		return nil
	}
	return fmt.Errorf("applier %q has run with --sql-delete %s; give that again, or the types that delete from now on, or none",
		c.id(), strings.Join(past.recorded.Mapping.Deletes, ","))
}

// kindOf returns the scheme of a recorded sink, with https as http.
func kindOf(recorded string) string {
	scheme, _, _ := strings.Cut(recorded, ":")
	return strings.Replace(scheme, "https", "http", 1)
}

// meetEndpoint looks for other callers of an endpoint that is new to the applier. It takes the keys of itself before
// a reset, or of the pipeline whose work it continues. Another applier of its own pipeline must have other keys.
func (c Config) meetEndpoint(ctx context.Context, records *topology.Catalog, past *history) error {
	former, err := records.Former(c.id())
	if err != nil {
		return err
	} else if c.sameAddress(former) {
		past.recorded = former
		return nil
	}
	appliers, err := records.Appliers()
	if err != nil {
		return err
	}
	twin := slices.IndexFunc(appliers, func(a topology.Applier) bool { return c.sameAddress(&a) })
	past.twinned = twin >= 0
	if past.twinned && c.Custom == nil && !c.Sink.Share {
		return fmt.Errorf("applier %q already delivers to %v, which would get every event twice, under two keys. "+
			"If these are two effects, as with other headers, add --share", appliers[twin].ID, appliers[twin])
	} else if past.twinned {
		return nil
	}
	past.recorded, err = c.predecessor(ctx, records)
	return err
}

// keyScope returns the scope that the applier has used, or else a new one. An endpoint's depends only on the source and
// the endpoint, so that a relief and its cure agree. A database tells those who share it which scope to use.
func (c Config) keyScope(past history) string {
	name := c.Stage.Pipeline()
	switch {
	case past.delivered || c.sameAddress(past.recorded):
		return past.recorded.KeyScope(name)
	case c.toDatabase():
		return scopeOf(past.source, name, c.id())
	case past.twinned:
		return scopeOf(past.source, c.destination().Sink, c.id())
	default:
		return scopeOf(past.source, c.destination().Sink)
	}
}
