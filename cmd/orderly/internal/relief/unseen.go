package relief

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
)

// searchTime is how long each topic is searched for a tenant.
const searchTime = 3 * time.Second

var errAllSeen = errors.New("every tenant has been seen")

// tenantSearch looks for tenants in the table of orders and in the source.
type tenantSearch struct {
	// unseen has, for each tenant that is still looked for, one that differs only in case or spaces, if any was seen.
	unseen map[string]string
	// partial is true if a topic was too large to read in time.
	partial bool
}

// warnOfUnseen says which tenants the pipeline has no sign of, since a quota on a misspelt one limits nothing.
func warnOfUnseen(ctx context.Context, w io.Writer, records *topology.Catalog, tenants []string) {
	s := tenantSearch{unseen: map[string]string{}}
	for _, tenant := range tenants {
		s.unseen[tenant] = ""
	}
	if err := s.run(ctx, records); err != nil && !errors.Is(err, errAllSeen) {
		fmt.Fprintf(w, "Warning: the quota is set, but its tenant could not be looked up: %s\n", cli.Text(err.Error()))
		return
	}
	for _, tenant := range slices.Sorted(maps.Keys(s.unseen)) {
		finding, advice := "has never been seen in this pipeline's orders or source", "check its spelling"
		if s.partial {
			finding = "was not seen in the part of the orders and the source that could be read in a few seconds"
		}
		if alike := s.unseen[tenant]; alike != "" {
			advice = fmt.Sprintf("there is a tenant %q", alike)
		}
		fmt.Fprintf(w, "Warning: tenant %q %s; %s. The quota is set all the same.\n", tenant, finding, advice)
	}
}

func (s *tenantSearch) run(ctx context.Context, records *topology.Catalog) error {
	source, err := records.RequireSource()
	if err != nil {
		return err
	}
	parser, err := source.Schema.Parser()
	if err != nil {
		return err
	}
	group := topology.SequenceGroup(records.Name)
	if source.InPlace != "" {
		group = source.Group(records.Name)
	}
	err = s.read(ctx, records.Cluster, catalog.TableTopic(group), func(r *codecs.Record) []byte {
		key := r.Key
		if of, _, side := formats.SplitSideKey(key); side {
			key = of // an expired order has only a side row
		}
		_, tenant, _ := orderkey.Split(key)
		return tenant
	})
	for _, topic := range source.Topics() {
		if err == nil {
			err = s.read(ctx, records.Cluster, topic, func(r *codecs.Record) []byte {
				_, tenant := parser.Identify(r)
				return tenant
			})
		}
	}
	return err
}

func (s *tenantSearch) read(ctx context.Context, cluster *kafka.Cluster, topic string, tenantOf func(*codecs.Record) []byte) error {
	found, err := cluster.Find(ctx, topic)
	if len(found) == 0 {
		return err
	}
	brief, cancel := context.WithTimeout(ctx, searchTime)
	defer cancel()
	err = cluster.ReadAll(brief, topic, func(r *codecs.Record) error {
		seen := string(tenantOf(r))
		delete(s.unseen, seen)
		if len(s.unseen) == 0 {
			return errAllSeen
		}
		for tenant := range s.unseen {
			if strings.EqualFold(strings.TrimSpace(tenant), strings.TrimSpace(seen)) {
				s.unseen[tenant] = seen
			}
		}
		return nil
	})
	if err != nil && brief.Err() != nil && ctx.Err() == nil {
		s.partial = true
		return nil
	}
	return err
}
