package payloads

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/orderly/orderly/pipeline/fault"
)

const (
	// askAgainAfter is how long a failure to reach the registry stands, so that a backlog does not flood it.
	askAgainAfter = time.Second
	// unknownFor is how long a refusal of an id stands.
	unknownFor = 10 * time.Second
	// replicaLag is how long a registry's replica gets to learn of a new schema, before its refusal is believed.
	replicaLag = 2 * time.Second
	// mostRefusals bounds the memory for ids that are no schema's.
	mostRefusals = 10_000
	// mostImports bounds the schemas that one may refer to.
	mostImports = 1000
)

// registry fetches each schema once. The schema of an id never changes.
type registry struct {
	// clients has one for each address.
	clients []*sr.Client
	// schemas maps a schemaID to its *schema. recent spares most records that look-up.
	schemas sync.Map
	recent  [256]atomic.Pointer[schema]

	// mu lets one fetch run at a time.
	mu       sync.Mutex
	down     failure
	refusals map[schemaID]failure
	// waited is when a fetch last waited for a replica.
	waited time.Time
}

// failure is an answer that stands for a time.
type failure struct {
	err   error
	until time.Time
}

func (f failure) stands() bool { return time.Now().Before(f.until) }

func newRegistry(urls []string, client *http.Client) (*registry, error) {
	r := &registry{refusals: map[schemaID]failure{}}
	for _, url := range urls {
		c, err := sr.NewClient(sr.URLs(url), sr.HTTPClient(client), sr.UserAgent("orderly"))
		if err != nil {
			return nil, err
		}
		r.clients = append(r.clients, c)
	}
	return r, nil
}

func (r *registry) cached(id schemaID) *schema {
	recent := &r.recent[byte(id.number)^id.guid[0]]
	if s := recent.Load(); s != nil && s.id == id {
		return s
	}
	found, ok := r.schemas.Load(id)
	if !ok {
		return nil
	}
	recent.Store(found.(*schema))
	return found.(*schema)
}

func (r *registry) schema(id schemaID) (*schema, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.cached(id); s != nil {
		return s, nil
	} else if refusal := r.refusals[id]; refusal.stands() {
		return nil, refusal.err
	} else if r.down.stands() {
		return nil, r.down.err
	}
	s, err := r.load(id)
	_, refusedBefore := r.refusals[id]
	// A run of records with made-up ids waits only now and then.
	if reason, _ := fault.Reason(err); reason == ReasonUnknown && !refusedBefore && time.Since(r.waited) > unknownFor {
		time.Sleep(replicaLag)
		r.waited = time.Now()
		s, err = r.load(id)
	}
	if _, permanent := fault.Reason(err); err != nil && !permanent {
		err = fault.RetryAfter(askAgainAfter, err)
	}
	r.remember(id, s, err)
	return s, err
}

func (r *registry) remember(id schemaID, s *schema, err error) {
	_, permanent := fault.Reason(err)
	switch {
	case permanent:
		if len(r.refusals) >= mostRefusals {
			clear(r.refusals)
		}
		r.refusals[id] = failure{err, time.Now().Add(unknownFor)}
	case err != nil:
		r.down = failure{err, time.Now().Add(askAgainAfter)}
	default:
		s.id = id
		r.schemas.Store(id, s)
	}
}

// load asks each address in turn. An id is unknown only if all of them say so.
func (r *registry) load(id schemaID) (*schema, error) {
	var failed error
	for _, client := range r.clients {
		definition, err := fetch(client, id)
		if err == nil {
			s, err := definition.compile(fmt.Sprintf("schema %v", id))
			if err != nil {
				return nil, fault.Permanent(ReasonInvalid, fmt.Errorf("schema %v of the registry cannot be used: %w", id, err))
			}
			return s, nil
		}
		if _, permanent := fault.Reason(err); !permanent || failed == nil {
			failed = err
		}
	}
	return nil, failed
}

func fetch(client *sr.Client, id schemaID) (Definition, error) {
	// Records outlive the deletion of their subject.
	ctx := sr.WithParams(context.Background(), sr.ShowDeleted)
	var found sr.SubjectSchema
	var err error
	if id.number != 0 {
		found.Schema, err = client.SchemaByID(ctx, int(id.number))
	} else {
		found, err = client.SchemaByGUID(ctx, id.guid.String())
	}
	if notFound(err) {
		return Definition{}, fault.Permanent(ReasonUnknown, fmt.Errorf("the registry has no schema %v; check that --schema-registry is the one that the producer uses", id))
	} else if err == nil && found.Schema.Schema == "" {
		err = errors.New("its answer has no schema; check the address")
	}
	d := Definition{Type: found.Type, Text: found.Schema.Schema}
	if err == nil && d.Type != sr.TypeJSON {
		err = d.fetchImports(ctx, client, found.References, map[sr.SchemaReference]bool{})
	}
	if _, permanent := fault.Reason(err); err != nil && !permanent {
		err = fmt.Errorf("the schema registry did not give schema %v: %w", id, explain(err))
	}
	return d, err
}

func (d *Definition) fetchImports(ctx context.Context, client *sr.Client, references []sr.SchemaReference, seen map[sr.SchemaReference]bool) error {
	for _, reference := range references {
		if seen[reference] {
			continue
		}
		seen[reference] = true
		if len(seen) > mostImports {
			return fault.Permanent(ReasonInvalid, fmt.Errorf("the schema refers to over %d others", mostImports))
		}
		found, err := client.SchemaByVersion(ctx, reference.Subject, reference.Version)
		if notFound(err) {
			return fault.Permanent(ReasonUnknown, fmt.Errorf("the schema refers to version %d of subject %q, which the registry does not have", reference.Version, reference.Subject))
		} else if err != nil {
			return err
		}
		if err := d.fetchImports(ctx, client, found.References, seen); err != nil {
			return err
		}
		d.Imports = append(d.Imports, Import{reference.Name, found.Schema.Schema})
	}
	return nil
}

// notFound is true only of a registry's own word. A bare 404 may come from a proxy or a wrong path.
func notFound(err error) bool {
	answer, ok := errors.AsType[*sr.ResponseError](err)
	return ok && answer.ErrorCode >= sr.ErrSubjectNotFound.Code && answer.ErrorCode <= sr.ErrSchemaNotFound.Code
}

// explain leaves the answer's body out, since some servers echo the request's credentials.
func explain(err error) error {
	answer, ok := errors.AsType[*sr.ResponseError](err)
	if !ok {
		return err
	}
	advice := ""
	switch status := answer.StatusCode; {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		advice = "; give --schema-registry with --schema-registry-user or --schema-registry-token-file, for an account that may read schemas"
	case status < http.StatusInternalServerError && status != http.StatusTooManyRequests:
		advice = "; check the address in --schema-registry"
	}
	return fmt.Errorf("%s answered HTTP %d%s", answer.URL, answer.StatusCode, advice)
}
