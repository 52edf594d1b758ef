package serve

import (
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/health"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/state/query"
)

//go:embed page
var files embed.FS

// apiHeader marks an answer as this API's, and has its version.
const apiHeader = "Orderly-Api"

func (s *Server) routes(token string, names []string) http.Handler {
	api := http.NewServeMux()
	api.Handle("GET /api/order", endpoint(s.order, "id", "tenant"))
	api.Handle("GET /api/orders", endpoint(s.orders, "tenant", "prefix", "status", "stuck", "waited", "total", "after", "limit"))
	api.Handle("GET /api/history", endpoint(s.history, "id", "tenant", "depth"))
	api.Handle("GET /api/held", endpoint(s.held, "id", "tenant", "version"))
	api.Handle("GET /api/table", endpoint(s.table, "group", "key", "tenant", "prefix", "from", "to", "after", "limit"))
	api.Handle("GET /api/windows", endpoint(s.windows, "group", "topic", "key", "from", "to", "since", "until", "after", "limit"))
	api.Handle("GET /api/status", endpoint(s.status))
	api.Handle("GET /api/health", endpoint(func(context.Context, url.Values) (health.Verdict, error) { return s.health.Latest(), nil }))
	api.Handle("GET /api/quarantine", endpoint(s.entries, "status", "stage", "reason", "tenant", "order", "after", "limit"))
	api.Handle("GET /api/entry", endpoint(func(ctx context.Context, v url.Values) (Record, error) { return s.quarantine.record(ctx, v.Get("id")) }, "id"))

	page, _ := fs.Sub(files, "page") // the name is valid
	all := http.NewServeMux()
	all.Handle("GET /api/", authorize(token, api))
	all.Handle("POST /api/repair", sameOrigin(authorize(token, http.HandlerFunc(s.serveRepair))))
	all.Handle("GET /metrics", authorize(token, s.health.Metrics()))
	all.Handle("GET /", http.FileServerFS(page))
	all.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if _, err := s.db.Freshness(); err != nil {
			refuse(w, http.StatusServiceUnavailable, query.ErrNotReady.Error()) // the details need the token
		}
	})
	return guard(names, all)
}

// endpoint serves a question that has these parameters. A misspelt filter must not pass for no filter.
func endpoint[T any](answer func(context.Context, url.Values) (T, error), parameters ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		values, err := url.ParseQuery(r.URL.RawQuery)
		for name := range values {
			if !slices.Contains(parameters, name) {
				err = fmt.Errorf("parameter %q is not one of %q", name, parameters)
			}
		}
		if err != nil {
			refuse(w, http.StatusBadRequest, err.Error())
			return
		}
		result, err := answer(r.Context(), values)
		respond(w, result, err)
	})
}

var (
	errNotFound = errors.New("not found")
	errRepair   = errors.New("the repair failed")
)

func respond[T any](w http.ResponseWriter, result T, err error) {
	switch {
	case err == nil:
		reply(w, http.StatusOK, result)
	case errors.Is(err, query.ErrInvalid):
		refuse(w, http.StatusBadRequest, err.Error())
	case errors.Is(err, errNotFound):
		refuse(w, http.StatusNotFound, err.Error())
	case errors.Is(err, errRepair):
		refuse(w, http.StatusUnprocessableEntity, err.Error())
	case errors.Is(err, query.ErrNotReady):
		refuse(w, http.StatusServiceUnavailable, err.Error())
	default:
		refuse(w, http.StatusInternalServerError, err.Error())
	}
}

type refusal struct {
	Error string `json:"error"`
}

func refuse(w http.ResponseWriter, status int, why string) { reply(w, status, refusal{why}) }

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set(apiHeader, "1")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only when the client has gone
}

func limitOf(v url.Values) (int, error) {
	limit, err := strconv.Atoi(cmp.Or(v.Get("limit"), "0"))
	if err != nil {
		return 0, fmt.Errorf("%w: limit must be a whole number", query.ErrInvalid)
	}
	return limit, nil
}

func (s *Server) entries(ctx context.Context, v url.Values) (Quarantine, error) {
	limit, err := limitOf(v)
	if err != nil || limit < 0 || limit > maxEntries {
		return Quarantine{}, fmt.Errorf("%w: limit must be from 1 to %d", query.ErrInvalid, maxEntries)
	}
	f := entryFilter{
		status: cmp.Or(v.Get("status"), "open"), stage: v.Get("stage"), reason: v.Get("reason"), tenant: v.Get("tenant"), order: v.Get("order"),
		after: v.Get("after"), limit: cmp.Or(limit, query.DefaultLimit),
	}
	if f.status == "all" {
		f.status = ""
	}
	return s.quarantine.list(ctx, f)
}

func (s *Server) table(ctx context.Context, v url.Values) (query.Rows, error) {
	limit, err := limitOf(v)
	if err != nil {
		return query.Rows{}, err
	}
	return s.db.Table(v.Get("group")).Rows(ctx, query.RowFilter{
		Key: v.Get("key"), Tenant: v.Get("tenant"), Prefix: v.Get("prefix"), From: v.Get("from"), To: v.Get("to"), After: v.Get("after"), Limit: limit,
	})
}

func (s *Server) windows(ctx context.Context, v url.Values) (query.Windows, error) {
	limit, errLimit := limitOf(v)
	since, errSince := timeOf(v, "since")
	until, errUntil := timeOf(v, "until")
	if err := cmp.Or(errLimit, errSince, errUntil); err != nil {
		return query.Windows{}, err
	}
	return s.db.Table(v.Get("group")).Windows(ctx, query.WindowFilter{
		Topic: v.Get("topic"), Key: v.Get("key"), From: v.Get("from"), To: v.Get("to"), Since: since, Until: until, After: v.Get("after"), Limit: limit,
	})
}

func timeOf(v url.Values, name string) (time.Time, error) {
	if v.Get(name) == "" {
		return time.Time{}, nil
	}
	at, err := catalog.ParseTime(v.Get(name))
	if err != nil {
		return at, fmt.Errorf("%w: %s: %w", query.ErrInvalid, name, err)
	}
	return at, nil
}

func (s *Server) status(context.Context, url.Values) (Status, error) {
	status := s.monitor.status()
	status.Now, status.Repairs, status.Brokers = time.Now().UTC(), s.repairs, strings.Join(s.address.Brokers, ",")
	if freshness, err := s.db.Freshness(); err == nil {
		status.Freshness, status.Problem = &freshness, cmp.Or(status.Problem, freshness.Problem)
	} else {
		status.Problem = cmp.Or(status.Problem, err.Error())
	}
	return status, nil
}
