package serve

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/orderly/orderly/state/query"
)

const (
	maxSearches    = 2
	historyTimeout = time.Minute
)

// Orders is a page of orders.
type Orders struct {
	query.Answer
	// Total counts the matches on all pages, if it was asked for. More is true if the count stopped at its limit.
	Total *int `json:"total,omitempty"`
	More  bool `json:"more,omitempty"`
}

// History is an order's events, and its entries and notes in the quarantine, repaired or not.
type History struct {
	query.History
	Entries []Entry `json:"entries"`
}

func lookupOf(v url.Values) query.Lookup {
	return query.Lookup{Order: v.Get("id"), Tenant: v.Get("tenant")}
}

func switchOf(v url.Values, name string) (bool, error) {
	on, err := strconv.ParseBool(cmp.Or(v.Get(name), strconv.FormatBool(v.Has(name))))
	if err != nil {
		return false, fmt.Errorf("%w: %s must be true or false", query.ErrInvalid, name)
	}
	return on, nil
}

func (s *Server) order(ctx context.Context, v url.Values) (query.Answer, error) {
	return s.db.Get(ctx, lookupOf(v))
}

func (s *Server) orders(ctx context.Context, v url.Values) (list Orders, err error) {
	limit, errLimit := limitOf(v)
	stuck, errStuck := switchOf(v, "stuck")
	total, errTotal := switchOf(v, "total")
	if err := cmp.Or(errLimit, errStuck, errTotal); err != nil {
		return list, err
	}
	waited, err := time.ParseDuration(cmp.Or(v.Get("waited"), "0"))
	if err != nil {
		return list, fmt.Errorf("%w: waited must be a duration such as 5s", query.ErrInvalid)
	}
	f := query.Filter{
		Tenant: v.Get("tenant"), Prefix: v.Get("prefix"), Status: query.Status(v.Get("status")), Stuck: stuck, Waited: waited,
		After: v.Get("after"), Limit: limit,
	}
	list.Answer, err = s.db.Orders(ctx, f)
	if err != nil || !total {
		return list, err
	}
	list.Total = new(len(list.Orders))
	if f.After != "" || list.Next != "" {
		*list.Total, list.More, err = s.db.Count(ctx, f)
	}
	return list, err
}

// oneOrder prefers the order whose tenant is exactly the lookup's, since an empty one also stands for any.
func (s *Server) oneOrder(ctx context.Context, l query.Lookup) (query.Order, error) {
	answer, err := s.db.Get(ctx, l)
	exact := slices.IndexFunc(answer.Orders, func(o query.Order) bool { return string(o.Tenant) == l.Tenant })
	switch {
	case err != nil:
		return query.Order{}, err
	case len(answer.Orders) == 0:
		return query.Order{}, fmt.Errorf("%w: no order %q", errNotFound, l.Order)
	case exact < 0 && len(answer.Orders) > 1:
		return query.Order{}, fmt.Errorf("%w: several tenants have order %q; give the tenant", query.ErrInvalid, l.Order)
	}
	return answer.Orders[max(exact, 0)], nil
}

func (s *Server) history(ctx context.Context, v url.Values) (h History, err error) {
	depth, err := strconv.ParseInt(cmp.Or(v.Get("depth"), "0"), 10, 64)
	if err != nil {
		return h, fmt.Errorf("%w: depth must be a whole number", query.ErrInvalid)
	}
	ctx, cancel := context.WithTimeout(ctx, historyTimeout)
	defer cancel()
	if err := s.searches.Acquire(ctx, 1); err != nil {
		return h, fmt.Errorf("other histories are being read; try again: %w", err)
	}
	defer s.searches.Release(1)
	order, err := s.oneOrder(ctx, lookupOf(v))
	if err != nil {
		return h, err
	}
	if h.History, err = s.db.History(ctx, order, depth); err != nil {
		return h, fmt.Errorf("read the history from Kafka: %w", err)
	}
	entries, err := s.quarantine.list(ctx, entryFilter{tenant: string(order.Tenant), order: string(order.ID), limit: query.MaxListed})
	if err == nil && entries.Problem != "" {
		err = fmt.Errorf("%w: %s", query.ErrNotReady, entries.Problem)
	}
	h.Entries = slices.DeleteFunc(entries.Latest, func(e Entry) bool { return e.Tenant != order.Tenant })
	h.Cut = h.Cut || entries.Next != ""
	return h, err
}

func (s *Server) held(ctx context.Context, v url.Values) (Record, error) {
	order, err := s.oneOrder(ctx, lookupOf(v))
	if err != nil {
		return Record{}, err
	}
	held, err := s.db.HeldRecord(order, query.Version(v.Get("version")))
	if err != nil {
		return Record{}, err
	} else if held == nil {
		return Record{}, fmt.Errorf("%w: version %s is not held now", errNotFound, v.Get("version"))
	}
	record, err := s.quarantine.describe(held)
	record.Status = string(query.Held)
	return record, err
}
