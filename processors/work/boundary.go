package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/worktopics"
	"github.com/orderly/orderly/processors/sink"
)

// boundary is what decides whether two runs of a job are known as one.
type boundary struct {
	KeyFields []string `json:"key_fields"`
	Sink      string   `json:"sink"`
	Ledger    string   `json:"ledger"`
	// Scope starts each key of a team whose group's name another pipeline had taken first.
	Scope string `json:"scope,omitempty"`
	// Claim is the id under which a SQL sink or a ledger records the team. It takes the place of that one's address.
	Claim string `json:"claim,omitempty"`
	// QuotedKeys is false for a team that has sent Idempotency-Key bare, as stored format 1 did.
	QuotedKeys bool `json:"quoted_keys,omitempty"`
	// Unused is true until a job is done or quarantined. Until then the destination and the start can change.
	Unused bool `json:"unused,omitempty"`
}

func (t Team) boundaryKey() string { return worktopics.BoundaryKey(t.Stage()) }

// nextBoundary returns what to record in place of old, or why this process may not join the team.
func (r *runner) nextBoundary(ctx context.Context, old *boundary) (*boundary, error) {
	want := &boundary{KeyFields: r.KeyFields, Sink: r.Sink.Destination(), Ledger: sink.Config{URL: r.Ledger}.Destination()}
	if r.position != nil {
		want.Claim = r.position.database.Claim().ID
	}
	if old == nil {
		return r.firstBoundary(ctx, want)
	}
	want.Scope, want.QuotedKeys, want.Unused = old.Scope, old.QuotedKeys, old.Unused
	sameKeys := slices.Equal(want.KeyFields, old.KeyFields)
	switch {
	case sameKeys && r.sameDestination(old, want):
		want.Claim = cmp.Or(want.Claim, old.Claim)
		return want, nil
	case sameKeys && old.Unused:
		if err := r.requireAllStopped(ctx); err != nil {
			return nil, fmt.Errorf("this group has sink %q and ledger %q; to change them: %w", old.Sink, old.Ledger, err)
		}
		return want, nil
	}
	return nil, fmt.Errorf("this group first ran with --key-field %q, sink %q and ledger %q; with others, a job that comes again "+
		"would take effect twice; keep them, or stop the workers once they have finished every job and start another --group "+
		"at that time", old.KeyFields, old.Sink, old.Ledger)
}

// sameDestination leaves a claimed database's address out. Until the sink is open, want has no claim to compare.
func (r *runner) sameDestination(old, want *boundary) bool {
	sameSink, sameLedger := r.Sink.Matches(old.Sink), want.Ledger == old.Ledger
	switch {
	case old.Claim == "":
		return sameSink && sameLedger
	case want.Claim != "" && want.Claim != old.Claim:
		return false
	case old.Ledger != "":
		return sameSink && want.Ledger != ""
	}
	return want.Ledger == "" && (sameSink || r.Sink.URL != "" && r.Sink.SQL())
}

// owner describes the team to a database.
func (r *runner) owner(ctx context.Context) (*sink.Owner, error) {
	settings, err := r.cluster.Describe(ctx, catalog.SettingsTopic(r.Pipeline()))
	if err != nil {
		return nil, err
	}
	owner := &sink.Owner{Generation: fmt.Sprintf("%x", settings.ID), Source: r.Source, KeyScope: r.expected.Scope + r.Group + ":"}
	if m := r.migration; m != nil && m.WorkTopic == r.Source {
		owner.Source = m.Source
	}
	if r.records.Settings.Has(r.boundaryKey()) && !r.expected.Unused {
		owner.ClaimID, owner.Unclaimed = r.expected.Claim, r.expected.Claim == ""
	}
	return owner, nil
}

func (r *runner) firstBoundary(ctx context.Context, want *boundary) (*boundary, error) {
	at, err := locate(ctx, r.cluster, r.Group, r.Source)
	if err != nil {
		return nil, err
	}
	want.Unused, want.QuotedKeys = !at.started, !at.started
	hasKeys := func(name string) bool {
		team := r.Team
		team.Name = name
		records, err := catalog.Open(ctx, r.cluster, name)
		return err != nil || records.Settings.Has(team.boundaryKey())
	}
	// A key without business fields has its topic in it, which no namesake reads.
	if len(r.KeyFields) > 0 && slices.ContainsFunc(r.sameNamedGroups(ctx, r.cluster), hasKeys) {
		want.Scope = r.Pipeline() + "/"
	}
	return want, nil
}

func (r *runner) requireAllStopped(ctx context.Context) error {
	groups := []string{r.Group}
	if r.migration != nil {
		groups = append(groups, r.migration.FromGroup)
	}
	return r.cluster.RequireStopped(ctx, groups...)
}

// checkBoundary refuses another destination before it is touched, and records nothing.
func (r *runner) checkBoundary(ctx context.Context) (*boundary, error) {
	recorded, err := kafka.Setting[boundary](r.records.Settings, r.boundaryKey())
	if err != nil {
		return nil, err
	}
	return r.nextBoundary(ctx, recorded)
}

// pin records the source and the boundary. It follows every check of a start, so that one that fails pins nothing.
func (r *runner) pin(ctx context.Context, m *Migration) (*boundary, error) {
	if err := r.claim(ctx, m); err != nil {
		return nil, err
	}
	stands, err := kafka.Update(ctx, r.records.Settings, r.boundaryKey(), func(old *boundary) (*boundary, error) {
		return r.nextBoundary(ctx, old)
	})
	if err != nil {
		return nil, err
	}
	if stands.QuotedKeys != r.expected.QuotedKeys {
		return nil, errors.New("another worker has set the group up during this start; start again")
	}
	r.fields.prefix = stands.Scope + r.Group
	if r.position != nil {
		// A team that was told to share another's deduplication rows needs its keys too.
		if shared, ok := strings.CutSuffix(r.position.database.Claim().KeyScope, ":"); ok {
			r.fields.prefix = shared
		}
	}
	r.used.Store(!stands.Unused)
	return stands, nil
}

// markUsed is called at each job's end, before the job is acknowledged.
func (r *runner) markUsed(ctx context.Context) error {
	if r.used.Load() {
		return nil
	}
	r.marking.Lock()
	defer r.marking.Unlock()
	if r.used.Load() {
		return nil
	}
	err := r.retryWrite(ctx, func() error { return r.recordUse(ctx, r.records.Settings) })
	r.used.Store(err == nil)
	return err
}

func (t Team) recordUse(ctx context.Context, settings *kafka.Settings) error {
	_, err := kafka.Update(ctx, settings, t.boundaryKey(), func(old *boundary) (*boundary, error) {
		if old != nil {
			old.Unused = false
		}
		return old, nil
	})
	return err
}
