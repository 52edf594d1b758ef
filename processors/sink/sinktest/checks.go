package sinktest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sink"
)

// Order returns an order's events, one per version given. Equal versions in a row are ties.
// A version has at most 40 characters.
func Order(tenant, order string, versions ...string) []sink.Event {
	events := make([]sink.Event, len(versions))
	for i, version := range versions {
		var tie int64
		if i > 0 && version == versions[i-1] {
			tie = events[i-1].Tie + 1
		}
		id := sha256.Sum256(fmt.Appendf(nil, "%q %q %s %d", tenant, order, version, tie))
		events[i] = sink.Event{
			Tenant: tenant, Order: order, Version: version, Tie: tie,
			// The length comes first. Five digits give Z and twenty-five give n, which only a bytewise
			// comparison sorts right.
			Rank:    string(rune('U'+len(version))) + version,
			Key:     fmt.Sprintf("%x", id[:16]),
			Origin:  fmt.Sprintf("source/0/%d", i),
			Time:    time.Unix(int64(1_700_000_000+i), 0),
			Payload: fmt.Appendf(nil, `{"event":"%s.%d-%x"}`, version, tie, id[:4]),
		}
	}
	return events
}

var checks = []check{
	{name: "in sequence", run: func(ctx context.Context, t *trial) error {
		e := Order("acme", "o-1", "9", "10", "11")
		return t.leaves(ctx, e, e[:1], e[1:2], e[2:])
	}},
	{name: "repeats", run: func(ctx context.Context, t *trial) error {
		e := Order("acme", "o-1", "1", "2", "3")
		return t.leaves(ctx, e, e[:1], e[:1], e[:2], e, e)
	}},
	{name: "old version after a new one", run: func(ctx context.Context, t *trial) error {
		e := Order("acme", "o-1", "9", "10")
		return t.leaves(ctx, e, e[:1], e[1:], e[:1])
	}},
	{name: "one order twice in a batch", run: func(ctx context.Context, t *trial) error {
		a, b := Order("acme", "b", "1", "2"), Order("acme", "a", "1", "2")
		if err := t.leaves(ctx, a, []sink.Event{a[0], b[0], a[1], b[1], b[1]}); err != nil {
			return err
		}
		return t.holds(ctx, b)
	}},
	{name: "ties", textVersions: true, run: func(ctx context.Context, t *trial) error {
		e := Order("acme", "o-1", slices.Repeat([]string{"2024-05-01T10:00:00Z"}, 12)...)
		return t.leaves(ctx, e, e[:1], e[1:10], e[10:], e[:10])
	}},
	{name: "25-digit versions", textVersions: true, run: func(ctx context.Context, t *trial) error {
		e := Order("acme", "o-1", "99999", "1000000000000000000000000", "1000000000000000000000001")
		return t.leaves(ctx, e, e[:1], e[1:2], e[2:], e[:2])
	}},
	{name: "odd ids", run: oddIDs},
	{name: "concurrent writes", run: concurrentWrites},
	{name: "cancelled context", run: cancelledContext},
}

func oddIDs(ctx context.Context, t *trial) error {
	var written [][]sink.Event
	for _, id := range [][2]string{
		{"acme", "250"}, {"zenith", "250"}, {"", "250"}, {"acme", "0250"}, {"acme", "250 "},
		{"acme", "9007199254740992"}, {"acme", "9007199254740993"}, {"a/b", "c"}, {"a", "b/c"},
		{"acme", "é"}, {"acme", "e\u0301"}, {"acme", "É"}, {"acme", "%C3%A9"}, {"acme", "a+b"}, {"acme", "a b"},
		{"acme", "__offset"}, {"acme", "NULL"}, {`'"\`, `{a,b}'; --`}, {"acme", "a\r\nb: c"},
		{"acme", "a"}, {"acme", "a\x00b"}, {"acme", "a\x00c"}, {"acme", "\xfe"}, {"acme", "\xff"},
	} {
		events := Order(id[0], id[1], "1")
		err := t.write(ctx, events)
		// A destination that stores text may refuse what is not text, but not merge it with another id.
		if _, permanent := fault.Reason(err); permanent && (strings.Contains(id[1], "\x00") || !utf8.ValidString(id[1])) {
			continue
		}
		if err != nil {
			return fmt.Errorf("order %q of tenant %q: %w", id[1], id[0], err)
		}
		written = append(written, events)
	}
	for _, events := range written {
		if err := t.holds(ctx, events); err != nil {
			return err
		}
	}
	return nil
}

func concurrentWrites(ctx context.Context, t *trial) error {
	errs := make([]error, t.limits.Workers)
	var workers sync.WaitGroup
	for w := range errs {
		workers.Go(func() {
			for n := 0; n < 5 && errs[w] == nil; n++ {
				e := Order("acme", fmt.Sprint(w, "-", n), "1", "2", "3")
				errs[w] = t.leaves(ctx, e, e[:2], e[1:])
			}
		})
	}
	workers.Wait()
	return errors.Join(errs...)
}

func cancelledContext(ctx context.Context, t *trial) error {
	e := Order("acme", "o-1", "1", "2")
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	err := t.write(cancelled, e[:1])
	if _, permanent := fault.Reason(err); permanent {
		return fmt.Errorf("a cancelled write blamed the event: %w", err)
	}
	if err == nil {
		if err := t.holds(ctx, e[:1]); err != nil {
			return fmt.Errorf("a cancelled write reported success: %w", err)
		}
	}
	return t.leaves(ctx, e, e)
}
